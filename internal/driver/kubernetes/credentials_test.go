package kubernetes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/time/rate"
)

func TestCredentialsAreReplacedOnlyOnceRefusedAndOnlyByThoseForTheSameServer(t *testing.T) {
	sent := make(chan string, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent <- r.Header.Get("Authorization")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "config")
	write := func(address, token string) {
		config := fmt.Appendf(nil, `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
			"clusters": [{"name": "c", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
			"users": [{"name": "u", "user": {"token": %q}}]}`, address, token)
		if err := os.WriteFile(path, config, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(server.URL, "first")
	d, err := New(Config{Kubeconfig: path}, rate.NewLimiter(rate.Inf, 1))
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ address, token, want string }{
		{server.URL, "early", "first"},
		{server.URL + "/other", "foreign", "first"},
		{server.URL, "second", "second"},
	} {
		write(step.address, step.token)
		d.client.credentials.renew()
		_, _ = d.Find(t.Context(), "n1")
		if len(sent) == 0 {
			t.Fatalf("with %q in the kubeconfig, no request was sent", step.token)
		}
		if got := <-sent; got != "Bearer "+step.want {
			t.Errorf("with %q in the kubeconfig, %q was sent", step.token, got)
		}
	}
}

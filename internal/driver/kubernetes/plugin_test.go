package kubernetes

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pluginServer plays client-go's wrapper around a credential plugin, and the API server behind it.
type pluginServer struct {
	// The plugin's nth run gives the token n, and the server takes those from valid on.
	runs, validUTF8 int
	broken          bool
	bodies          []string
}

func (s *pluginServer) RoundTrip(r *http.Request) (*http.Response, error) {
	wrapped := r.Header.Get("Authorization") == ""
	if wrapped && (s.runs == 0 || s.broken) {
		if s.runs++; s.broken {
			return nil, errors.New("the plugin failed")
		}
	}
	if wrapped {
		r.Header.Set("Authorization", fmt.Sprint(s.runs))
	}
	response := &http.Response{StatusCode: http.StatusOK, Request: r, Body: http.NoBody}
	if r.Body != nil {
		body, _ := io.ReadAll(r.Body)
		s.bodies = append(s.bodies, string(body))
	}
	if r.Header.Get("Authorization") < fmt.Sprint(s.validUTF8) {
		if response.StatusCode = http.StatusUnauthorized; wrapped {
			s.runs++
		}
	}
	return response, nil
}

func post(t *testing.T, p *plugin, server *pluginServer) error {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://cluster/", strings.NewReader("body"))
	response, err := p.roundTrip(server, request)
	if err != nil {
		return err
	}
	if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
		return fmt.Errorf("the answer is %d", response.StatusCode)
	}
	return nil
}

func TestARequestWithAnExpiredTokenIsSentAgainWithTheNextOne(t *testing.T) {
	p, server := &plugin{checkURL: "https://cluster/version"}, &pluginServer{}
	for _, server.validUTF8 = range []int{1, 1, 2, 2} {
		if err := post(t, p, server); err != nil || server.runs != server.validUTF8 {
			t.Errorf("with token %d, got %v after %d runs", server.validUTF8, err, server.runs)
		}
	}
	if got := strings.Join(server.bodies, " "); got != "body body body body body" {
		t.Errorf("the server got %q", got)
	}
}

func TestAPluginThatFailsIsRunAgainWithBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, server := &plugin{checkURL: "https://cluster/version"}, &pluginServer{broken: true}
		for range 100 {
			if err := post(t, p, server); err == nil || !strings.Contains(err.Error(), "the plugin failed") {
				t.Fatalf("got %v", err)
			}
			time.Sleep(100 * time.Millisecond)
		}
		if server.runs != 3 {
			t.Errorf("it ran %d times in 10s, want at 0s, 2s and 6s", server.runs)
		}
		server.broken = false
		time.Sleep(longestPluginWait)
		if err := post(t, p, server); err != nil {
			t.Error(err)
		}
	})
}

package webhook_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/webhook"
)

var message = webhook.Message{ID: "id-1", Body: []byte(`{"a":1}`)}

func serve(t *testing.T, handle http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server
}

func at(url string) webhook.Target { return webhook.Target{URL: webhook.Value{Text: url}} }

func write(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAPostIsSignedWithTheSecretOfTheMoment(t *testing.T) {
	requests := make(chan http.Header, 1)
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) { requests <- r.Header })
	path := filepath.Join(t.TempDir(), "secret")
	t.Setenv("HOOK_URL", server.URL)
	t.Setenv("HOOK_TOKEN", "token-1")
	target := webhook.Target{URL: webhook.Value{Env: "HOOK_URL"}, BearerToken: webhook.Value{Env: "HOOK_TOKEN"}, SigningSecret: webhook.Value{File: path}}
	if reply := target.Post(t.Context(), message); reply.Outcome() != webhook.AskAgain || !strings.Contains(reply.String(), path) {
		t.Fatalf("without the secret's file: %v", reply)
	}
	for _, key := range []string{"the first key", "the second key"} {
		write(t, path, "\uFEFFwhsec_"+base64.StdEncoding.EncodeToString([]byte(key))+"\r\n")
		if reply := target.Post(t.Context(), message); reply.Outcome() != webhook.Done {
			t.Fatal(reply)
		}
		header, mac := <-requests, hmac.New(sha256.New, []byte(key))
		_, _ = fmt.Fprintf(mac, "id-1.%s.%s", header.Get("Webhook-Timestamp"), message.Body)
		for name, want := range map[string]string{
			"Webhook-Signature": "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)),
			"Webhook-Id":        "id-1", "Idempotency-Key": "id-1", "Authorization": "Bearer token-1", "Content-Type": "application/json",
		} {
			if got := header.Get(name); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
	}
}

func TestWhatAReplyMeans(t *testing.T) {
	for _, c := range []struct {
		status     int
		retryAfter string
		outcome    webhook.Outcome
		wait       time.Duration
	}{
		{202, "", webhook.Done, 0},
		{307, "", webhook.Refused, 0},
		{404, "", webhook.Refused, 0},
		{429, "7", webhook.AskAgain, 7 * time.Second},
		{429, "99999999999999999999", webhook.AskAgain, time.Hour},
		{500, "-3", webhook.AskAgain, 0},
		{503, "Mon, 01 Jan 2001 00:01:30 GMT", webhook.AskAgain, 90 * time.Second},
	} {
		server := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/elsewhere" {
				t.Error("the redirect was followed")
			}
			w.Header().Set("Location", "/elsewhere")
			w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, "not\n\x1b[1myet "+strings.Repeat("x", 1<<20))
		})
		reply := at(server.URL).Post(t.Context(), message)
		if reply.Outcome() != c.outcome || reply.RetryAfter != c.wait || !strings.HasPrefix(reply.Text, `not \x1b[1myet x`) || len(reply.Text) > 600 {
			t.Errorf("%+v: got %+v", c, reply)
		}
	}
}

func TestNoReplyOrErrorShowsASecret(t *testing.T) {
	echo := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		http.Error(w, fmt.Sprint("cannot POST ", r.RequestURI, password, r.Header["X-Key"]), http.StatusNotFound)
	})
	silent := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	rude := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	t.Setenv("KEY", "Key SECRET4")
	for host, want := range map[string]string{
		echo.Listener.Addr().String(): "404 Not Found: cannot POST [hidden]", silent.Listener.Addr().String(): "in time",
		rude.Listener.Addr().String(): "no answer from 127.0.0.1", "127.0.0.1:port": "is not a valid URL",
	} {
		target := at("http://user:SECRET1@" + host + "/hooks/SECRET2?key=SECRET3")
		target.Headers = map[string]webhook.Value{"X-Key": {Env: "KEY"}}
		timeout := time.Minute
		if want == "in time" {
			timeout = 50 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		if got := fmt.Sprint(target.Post(ctx, message), target); strings.Contains(got, "SECRET") || !strings.Contains(got, want) {
			t.Errorf("got %q, want %q and no secret", got, want)
		}
		cancel()
	}
}

func TestTheClientCallsBelowTheURLAndTrustsTheCAFile(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.RequestURI, " ", r.Header.Get("X-Scope"))
	}))
	defer server.Close()
	target := at(server.URL + "/prometheus/?tenant=a")
	target.Headers = map[string]webhook.Value{"X-Scope": {Text: "db"}}
	if reply := target.Post(t.Context(), message); !strings.Contains(reply.String(), "certificate") {
		t.Errorf("without the CA file: %v", reply)
	}
	target.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	write(t, target.CAFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, webhook.BaseURL+"/api/v1/query?query=up", nil)
	response, err := target.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if got, _ := io.ReadAll(response.Body); string(got) != "/prometheus/api/v1/query?tenant=a&query=up db" {
		t.Errorf("the server saw %s", got)
	}
}

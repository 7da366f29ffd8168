package health

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
)

func want(t *testing.T, handler http.Handler, path string, status int, body string) {
	t.Helper()
	got := httptest.NewRecorder()
	handler.ServeHTTP(got, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	if got.Code != status || got.Body.String() != body {
		t.Errorf("%s answers %d %q, want %d %q", path, got.Code, got.Body, status, body)
	}
}

func TestAProcessIsReadyOnlyWhileEveryServiceIs(t *testing.T) {
	var board Board
	handler := board.Handler()
	coordinator, bridge := board.Add("coordinator"), board.Add("bridge")
	want(t, handler, "/readyz", 503, "bridge: starting\ncoordinator: starting\n")
	coordinator(nil)
	want(t, handler, "/readyz", 503, "bridge: starting\ncoordinator: ready\n")
	bridge(nil)
	want(t, handler, "/readyz", 200, "bridge: ready\ncoordinator: ready\n")

	lost := errors.New("cannot reach Nomad")
	bridge(lost)
	want(t, handler, "/readyz", 503, "bridge: cannot reach Nomad\ncoordinator: ready\n")
	want(t, handler, "/healthz", 200, "ok\n")
	if !errors.Is(board.Problem("bridge"), lost) || board.Problem("coordinator") != nil {
		t.Errorf("the problems are %v and %v", board.Problem("bridge"), board.Problem("coordinator"))
	}
}

func TestAProblemTakesOneLineWhateverItSays(t *testing.T) {
	var board Board
	board.Add("bridge")(errors.New("500\ncoordinator: ready"))
	want(t, board.Handler(), "/readyz", 503, `bridge: 500\ncoordinator: ready`+"\n")
}

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testenv"
)

// stepServer is the server of a policy's HTTP steps. Each call waits until the test answers it.
type stepServer struct {
	testing.TB
	url   string
	calls chan *stepCall
}

// stepCall has the documented fields of a call.
type stepCall struct {
	Key      string `json:"idempotency_key"`
	Step     string
	Node     struct{ Name string }
	Request  struct{ ID string }
	Workload struct {
		Name    string
		AllocID string `json:"alloc_id"`
	}

	header http.Header
	answer func(status int, text string)
}

func newStepServer(tb testing.TB) *stepServer {
	s := &stepServer{TB: tb, calls: make(chan *stepCall, 100)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replies := make(chan func(), 1)
		call := &stepCall{header: r.Header, answer: func(status int, text string) { replies <- func() { http.Error(w, text, status) } }}
		if body, _ := io.ReadAll(r.Body); json.Unmarshal(body, call) != nil {
			tb.Errorf("a call has the body %q", body)
		}
		s.calls <- call
		select {
		case reply := <-replies:
			reply()
		case <-tb.Context().Done():
		}
	}))
	tb.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// receive waits for the next call.
func (s *stepServer) receive() *stepCall {
	s.Helper()
	select {
	case call := <-s.calls:
		return call
	case <-time.After(testenv.Timeout):
		s.Fatal("gave up waiting for the call of a step")
		return nil
	}
}

// next waits for the next call, which must be that of this step and node.
func (s *stepServer) next(step, node string) *stepCall {
	s.Helper()
	call := s.receive()
	if call.Step != step || call.Node.Name != node || call.Key == "" || call.Key != call.header.Get("Idempotency-Key") {
		s.Fatalf("got the call %+v, want that of %s on %s", call, step, node)
	}
	return call
}

// newStepStack is like newClusterStack, with a policy and a step runner.
func newStepStack(tb testing.TB, c testenv.Cluster, policy string) *clusterStack {
	tb.Helper()
	s := newStack(tb, "nodewatcher", "jobwatcher", "deadline")
	s.writePolicy(policy)
	s.start("coordinator --config policy.yaml", stepRunner)
	if bridge := c.StartBridge(s.Ebb); bridge != nil {
		s.services["bridge"] = bridge
	}
	return s.ready().on(c)
}

const stepRunner = "steprunner --config policy.yaml --log-level debug"

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// hook is a target of notices. While it is down, it closes each connection without an answer.
type hook struct {
	tb   testing.TB
	url  string
	down atomic.Bool

	mu sync.Mutex
	// taken has each CloudEvent as its type and subject, and each Slack message as its text. Duplicates are left out.
	taken []string
	ids   map[string]bool
}

func newHook(tb testing.TB) *hook {
	h := &hook{tb: tb, ids: map[string]bool{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var notice struct{ Type, Subject, Text string }
		if h.down.Load() || json.NewDecoder(r.Body).Decode(&notice) != nil {
			panic(http.ErrAbortHandler)
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		if id := r.Header.Get("Webhook-Id"); !h.ids[id] {
			h.ids[id], h.taken = true, append(h.taken, strings.TrimSpace(notice.Type+" "+notice.Subject+notice.Text))
		}
	}))
	tb.Cleanup(server.Close)
	h.url = server.URL + "/SECRET"
	return h
}

func (h *hook) notices() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Join(h.taken, "\n")
}

func TestACommandWithNothingDeployedSendsItsNoticesBeforeItExits(t *testing.T) {
	t.Parallel()
	s, h := bareStack(t), newHook(t)
	s.writePolicy(fmt.Sprintf("notify: {name: chat, url: %q, events: drain.complete}", h.url))
	const flags = " --cluster sim --sim-start-delay 10ms --data state --config policy.yaml"
	h.down.Store(true)
	s.ebb("drain node-1"+flags).Exits(0).Says("the notify target chat has been failing", "notices for chat are left")
	h.down.Store(false)
	s.ebb("drain node-2" + flags).Exits(0)
	equal(t, "the notices", h.notices(), "ebb.drain.complete node-1\nebb.drain.complete node-2")
}

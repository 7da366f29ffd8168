package page

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
)

const (
	interval = time.Second
	// maxViewers and maxFilter limit the load that browsers can put on the coordinator.
	maxViewers = 32
	maxFilter  = 256
)

// feed streams overviews to browsers. Viewers with the same session and filter share one query to the coordinator per interval.
type feed struct {
	logins  *weblogin.Pool
	viewers chan struct{}

	mu      sync.Mutex
	answers map[query]func() []byte
	since   time.Time
}

type query struct {
	session *weblogin.Session
	filter  string
}

func newFeed(logins *weblogin.Pool) *feed {
	return &feed{logins: logins, viewers: make(chan struct{}, maxViewers)}
}

func (f *feed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case f.viewers <- struct{}{}:
		defer func() { <-f.viewers }()
	default:
		http.Error(w, fmt.Sprintf("the page has %d viewers, which is the limit", maxViewers), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	filter, control, tick := words.Clip(r.URL.Query().Get("node"), maxFilter), http.NewResponseController(w), time.NewTicker(interval)
	defer tick.Stop()
	for {
		data, refused := f.next(r, filter)
		_ = control.SetWriteDeadline(time.Now().Add(10 * interval))
		if _, err := fmt.Fprintf(w, "data: %s\n\n", data); err != nil || control.Flush() != nil || refused {
			return
		}
		select {
		case <-tick.C:
		case <-r.Context().Done():
			return
		}
	}
}

// next returns the data of a viewer's next event, and whether the viewer's login is no longer valid.
func (f *feed) next(r *http.Request, filter string) (data []byte, refused bool) {
	session, err := f.logins.Open(r)
	if err != nil {
		refusal, ok := errors.AsType[*weblogin.Error](err)
		return problem(err), ok && refusal.Status == http.StatusUnauthorized
	}
	defer f.logins.Release(session)
	return f.latest(query{session, filter})(), false
}

func (f *feed) latest(q query) func() []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.since) >= interval*9/10 {
		f.answers, f.since = map[query]func() []byte{}, time.Now()
	}
	if f.answers[q] == nil {
		f.answers[q] = sync.OnceValue(q.ask)
	}
	return f.answers[q]
}

// ask gets an encoded overview from the coordinator, with the viewer's own login.
func (q query) ask() []byte {
	ctx, done := q.session.Call(context.Background(), wire.Overview)
	defer done()
	limited, cancel := context.WithTimeout(ctx, 2*interval)
	defer cancel()
	reply, err := q.session.NATS.RequestWithContext(limited, wire.Overview, []byte(q.filter))
	switch {
	case err == nil:
		return reply.Data
	case errors.Is(context.Cause(ctx), nats.ErrPermissionViolation):
		return problem(errors.New("NATS does not let this login ask " + wire.Overview + "; a NATS of your own needs the accounts.conf of this release"))
	default:
		return problem(cmp.Or(context.Cause(ctx), bus.ErrNoCoordinator))
	}
}

func problem(err error) []byte {
	data, _ := json.Marshal(map[string]string{"problem": err.Error()})
	return data
}

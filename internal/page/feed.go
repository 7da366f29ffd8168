package page

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/ebb/ebb/internal/words"
)

const (
	interval = time.Second
	// maxViewers and maxFilter limit the load that browsers can put on the coordinator.
	maxViewers = 32
	maxFilter  = 256
)

// Ask gets an encoded overview from the coordinator.
type Ask func(ctx context.Context, filter string) ([]byte, error)

// feed streams overviews to browsers. Viewers with the same filter share one query to the coordinator per interval.
type feed struct {
	ask     Ask
	viewers chan struct{}

	mu      sync.Mutex
	answers map[string]func() []byte
	since   time.Time
}

func newFeed(ask Ask) *feed { return &feed{ask: ask, viewers: make(chan struct{}, maxViewers)} }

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
		data := f.latest(filter)()
		_ = control.SetWriteDeadline(time.Now().Add(10 * interval))
		if _, err := fmt.Fprintf(w, "data: %s\n\n", data); err != nil || control.Flush() != nil {
			return
		}
		select {
		case <-tick.C:
		case <-r.Context().Done():
			return
		}
	}
}

func (f *feed) latest(filter string) func() []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.since) >= interval*9/10 {
		f.answers, f.since = map[string]func() []byte{}, time.Now()
	}
	if f.answers[filter] == nil {
		f.answers[filter] = sync.OnceValue(func() []byte {
			ctx, cancel := context.WithTimeout(context.Background(), 2*interval)
			defer cancel()
			data, err := f.ask(ctx, filter)
			if err != nil {
				data, _ = json.Marshal(map[string]string{"problem": err.Error()})
			}
			return data
		})
	}
	return f.answers[filter]
}

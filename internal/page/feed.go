package page

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/words"
)

const maxStreams = 32

// feed streams overviews as server-sent events, for the page of an earlier release and for programs that read its route.
type feed struct {
	logins  *weblogin.Pool
	answers *answers
	streams chan struct{}
}

func newFeed(logins *weblogin.Pool, answers *answers) *feed {
	return &feed{logins, answers, make(chan struct{}, maxStreams)}
}

func (f *feed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case f.streams <- struct{}{}:
		defer func() { <-f.streams }()
	default:
		http.Error(w, fmt.Sprintf("this route has %d streams open, which is the limit", maxStreams), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	filter, control, tick := words.Clip(r.URL.Query().Get("node"), maxParameter), http.NewResponseController(w), time.NewTicker(interval)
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
	return f.answers.latest(query{session, view{find: filter}}), false
}

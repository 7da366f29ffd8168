package kubernetes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebb/ebb/internal/driver"
)

// busyServer is an empty cluster that permits everything, and answers a watch on pods with 429 while it is busy.
type busyServer struct {
	busy     atomic.Bool
	podLists atomic.Int32
}

func (s *busyServer) RoundTrip(r *http.Request) (*http.Response, error) {
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Request: r}
	body, pods := "{}", strings.HasSuffix(r.URL.Path, "/pods")
	switch watching := r.URL.Query().Has("watch"); {
	case r.Method == http.MethodPost:
		body = `{"status": {"allowed": true}}`
	case watching && pods && s.busy.Load():
		response.StatusCode, response.Header = http.StatusTooManyRequests, http.Header{"Retry-After": {"1"}}
	case watching:
		events, writer := io.Pipe()
		context.AfterFunc(r.Context(), func() { _ = writer.Close() })
		response.Body = events
		return response, nil
	case pods:
		s.podLists.Add(1)
	}
	response.Body = io.NopCloser(strings.NewReader(body))
	return response, nil
}

func TestAWatchThatGetsA429IsRetriedAloneAndNothingIsReportedMeanwhile(t *testing.T) {
	d, _ := driverFor(t, "", 0, "")
	synctest.Test(t, func(t *testing.T) {
		server := &busyServer{}
		server.busy.Store(true)
		d.client.credentials.transport.Store(new(http.RoundTripper(server)))
		ctx, stop := context.WithCancel(t.Context())
		var reports atomic.Int32
		ended := make(chan error)
		go func() { ended <- d.Watch(ctx, func(driver.Report) { reports.Add(1) }) }()
		during := func(span time.Duration) int32 {
			before := reports.Load()
			time.Sleep(span)
			return reports.Load() - before
		}

		during(time.Second / 2)
		if n := during(time.Minute); n > 0 {
			t.Errorf("there were %d reports while pods were not watched", n)
		}
		server.busy.Store(false)
		if n := during(time.Minute); n == 0 || server.podLists.Load() != 1 {
			t.Errorf("afterwards there were %d reports, and pods were listed %d times", n, server.podLists.Load())
		}
		stop()
		if err := <-ended; fmt.Sprint(err) != context.Canceled.Error() {
			t.Errorf("the watch ended with %v", err)
		}
	})
}

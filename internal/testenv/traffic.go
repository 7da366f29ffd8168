//go:build realcluster && realkubelet

package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

const (
	// requestInterval is the time between the starts of two requests, however long each takes.
	requestInterval = 100 * time.Millisecond
	requestTimeout  = 10 * time.Second
)

// Response is the outcome of one request.
type Response struct {
	Sent time.Time
	Took time.Duration
	// Pod is the name of the pod that answered, unless there is an error.
	Pod string
	Err error
}

// Traffic is a steady flow of HTTP requests. Each has a new connection, and none is tried again.
type Traffic struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	responses []Response
}

// StartTraffic sends requests to each URL in turn.
func StartTraffic(tb testing.TB, urls ...string) *Traffic {
	return StartBalancedTraffic(tb, func() []string { return urls })
}

// StartBalancedTraffic sends each request to one of the URLs that backends returns at that moment, as a load balancer would.
func StartBalancedTraffic(tb testing.TB, backends func() []string) *Traffic {
	ctx, stop := context.WithCancel(tb.Context())
	t := &Traffic{stop: stop}
	tb.Cleanup(t.running.Wait)
	t.running.Go(func() {
		tick := time.NewTicker(requestInterval)
		defer tick.Stop()
		for i := 0; ; i++ {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
				if urls := backends(); len(urls) == 0 {
					t.add(Response{Sent: time.Now(), Err: errors.New("there is no backend")})
				} else {
					t.running.Go(func() { t.add(Fetch(tb.Context(), urls[i%len(urls)])) })
				}
			}
		}
	})
	return t
}

func (t *Traffic) add(r Response) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.responses = append(t.responses, r)
}

// Responses is the outcomes so far, in the order in which they came.
func (t *Traffic) Responses() []Response {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.responses)
}

// Stop waits for the requests in progress, and returns every outcome.
func (t *Traffic) Stop() []Response {
	t.stop()
	t.running.Wait()
	return t.Responses()
}

// Fetch sends one request to a pod of WebTemplate, or to a Service of such pods.
func Fetch(ctx context.Context, url string) Response {
	sent := time.Now()
	pod, err := fetchBody(ctx, url)
	return Response{Sent: sent, Took: time.Since(sent), Pod: pod, Err: err}
}

var trafficClient = &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

func fetchBody(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := trafficClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("get %s: %s", url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

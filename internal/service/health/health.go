// Package health serves /healthz and /readyz for the services of one process.
package health

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebb/ebb/internal/words"
)

// ErrStarting is the state of a service that has not reported yet.
var ErrStarting = errors.New("starting")

// Board records the readiness of each service. The zero Board is empty.
type Board struct {
	mu       sync.Mutex
	problems map[string]error
}

// Add registers a service as not ready. It returns a function that the service calls with its problem, or with nil when it is ready.
func (b *Board) Add(service string) func(error) {
	report := func(problem error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.problems == nil {
			b.problems = map[string]error{}
		}
		b.problems[service] = problem
	}
	report(ErrStarting)
	return report
}

// Problem returns why a service is not ready, or nil.
func (b *Board) Problem(service string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.problems[service]
}

var readyDesc = prometheus.NewDesc("ebb_ready", "1 if the service can act or stands by.", []string{"service"}, nil)

// Describe implements prometheus.Collector.
func (*Board) Describe(descs chan<- *prometheus.Desc) { descs <- readyDesc }

// Collect implements prometheus.Collector.
func (b *Board) Collect(metrics chan<- prometheus.Metric) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for service, problem := range b.problems {
		ready := 0.0
		if problem == nil {
			ready = 1
		}
		metrics <- prometheus.MustNewConstMetric(readyDesc, prometheus.GaugeValue, ready, service)
	}
}

// Handler serves /healthz, which is always 200, and /readyz, which has a line for each service.
// The status of /readyz is 200 if every service is ready, and otherwise 503.
func (b *Board) Handler() http.Handler {
	// http.Error writes one plain-text body with a final newline, whatever the status.
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "ok", http.StatusOK) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		b.mu.Lock()
		problems := maps.Clone(b.problems)
		b.mu.Unlock()
		status, body := http.StatusOK, ""
		for _, service := range slices.Sorted(maps.Keys(problems)) {
			state := "ready"
			if problem := problems[service]; problem != nil {
				status, state = http.StatusServiceUnavailable, words.Printable(problem.Error())
			}
			body += fmt.Sprintf("%s: %s\n", service, state)
		}
		http.Error(w, strings.TrimSuffix(body, "\n"), status)
	})
	return mux
}

package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// monitor reads the health checks and metrics of a stack's services, as a monitoring system would.
type monitor struct {
	testing.TB
	services map[string]*testenv.Service
}

// reportsNotReady waits until a process's /readyz and its metrics both say that a service is not ready.
func (m monitor) reportsNotReady(service, why string) {
	m.Helper()
	m.notReady(service, why)
	m.metricsSay(service, `ebb_ready{service="`+service+`"} 0`)
}

func (m monitor) notReady(service, why string) {
	m.Helper()
	m.services[service].Await("a /readyz that says "+why, func() bool {
		status, body := m.services[service].Get("/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(body, why)
	})
	status, _ := m.services[service].Get("/healthz")
	equal(m, "/healthz", status, http.StatusOK)
}

func (m monitor) metricsSay(service string, samples ...string) (page string) {
	m.Helper()
	for _, sample := range samples {
		testenv.Await(m, "the metric "+sample, func() bool {
			_, page = m.services[service].Get("/metrics")
			return strings.Contains(page, "\n"+sample+"\n")
		})
	}
	return page
}

func (m monitor) metric(service, name string) float64 {
	m.Helper()
	_, page := m.services[service].Get("/metrics")
	value, err := sampleValue(page, name)
	if err != nil {
		m.Fatalf("%s has no metric %s", service, name)
	}
	return value
}

func sampleValue(page, name string) (float64, error) {
	_, rest, _ := strings.Cut(page, "\n"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseFloat(value, 64)
}

// mirrorAgeExceeds waits until the metric behind the stale mirror alert exceeds a value.
func (m monitor) mirrorAgeExceeds(seconds float64) {
	m.Helper()
	testenv.Await(m, "the mirror to age", func() bool {
		_, page := m.services["coordinator"].Get("/metrics")
		age, _ := sampleValue(page, `ebb_mirror_age_seconds{service="coordinator"}`)
		return age > seconds
	})
}

//go:build realcluster

package testenv

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

// Prometheus is a real Prometheus on loopback, which evaluates rules and scrapes nothing.
type Prometheus struct {
	*Process
	URL string

	tb           testing.TB
	dir, address string
}

// NewPrometheus starts a server with these rules, given as a list in YAML. At least one of them must be an alert that fires.
func NewPrometheus(tb testing.TB, rules string) *Prometheus {
	tb.Helper()
	p := &Prometheus{tb: tb, dir: tb.TempDir(), address: loopback(FreePort(tb))}
	p.URL = "http://" + p.address
	writeFile(tb, filepath.Join(p.dir, "prometheus.yml"), "{global: {evaluation_interval: 100ms}, rule_files: [rules.yml]}")
	p.writeRules(rules)
	p.Start()
	return p
}

// Start starts the server on the data that it has, and waits until it has recorded an alert.
func (p *Prometheus) Start() {
	p.tb.Helper()
	query := fmt.Sprintf("timestamp(ALERTS) > %d / 1000", time.Now().UnixMilli())
	p.Process = Start(p.tb, p.dir, nil, "prometheus", "--web.listen-address", p.address)
	client, err := api.NewClient(api.Config{Address: p.URL})
	Check(p.tb, err)
	p.Await("an alert", func() bool {
		value, _, _, _ := v1.NewAPI(client).Query(p.tb.Context(), query, time.Time{})
		series, _ := value.(model.Vector)
		return len(series) > 0
	})
}

// SetRules replaces the rules, and does not wait.
func (p *Prometheus) SetRules(rules string) {
	p.tb.Helper()
	p.writeRules(rules)
	p.Signal(syscall.SIGHUP)
}

func (p *Prometheus) writeRules(rules string) {
	writeFile(p.tb, filepath.Join(p.dir, "rules.yml"), "groups: [{name: test, rules: "+rules+"}]")
}

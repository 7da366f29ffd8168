// Package metrics has ebb's Prometheus metrics. No label grows with the cluster.
// Where a registerer is nil, nothing is registered.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ebb/ebb/internal/state"
)

var sizeBuckets = []float64{1, 2, 5, 10, 25, 50, 100, 250, 500, 1000}

func of(service string) prometheus.Labels { return prometheus.Labels{"service": service} }

// MirrorAge is how old a reader's view is. It goes on growing while the reader hears nothing.
type MirrorAge struct{ verifiedAt atomic.Int64 }

// NewMirrorAge counts from now until the first head.
func NewMirrorAge(r prometheus.Registerer, service string) *MirrorAge {
	age := &MirrorAge{}
	age.verifiedAt.Store(time.Now().UnixNano())
	promauto.With(r).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "ebb_mirror_age_seconds", Help: "Time since the bridge verified what this service knows of the cluster.", ConstLabels: of(service),
	}, func() float64 { return max(time.Since(time.Unix(0, age.verifiedAt.Load())).Seconds(), 0) })
	return age
}

// See takes in an update of the mirror.
func (a *MirrorAge) See(u state.MirrorUpdate) {
	if n := len(u.Records); n > 0 && u.Records[n-1].GetHead().GetVerifiedAt() != nil {
		a.verifiedAt.Store(u.Records[n-1].GetHead().VerifiedAt.AsTime().UnixNano())
	}
}

// NewClockJumps registers the count of a service's clock jumps.
func NewClockJumps(r prometheus.Registerer, service string) prometheus.Counter {
	return promauto.With(r).NewCounter(prometheus.CounterOpts{
		Name: "ebb_clock_jumps_total", Help: "Times that this service has seen its wall clock jump.", ConstLabels: of(service),
	})
}

// writer is the metrics of a service that has a leader.
type writer struct {
	leader  prometheus.Gauge
	commits prometheus.Histogram
}

func newWriter(r prometheus.Registerer, service string) writer {
	return writer{
		leader: promauto.With(r).NewGauge(prometheus.GaugeOpts{Name: "ebb_leader", Help: "1 if this process leads the service.", ConstLabels: of(service)}),
		commits: promauto.With(r).NewHistogram(prometheus.HistogramOpts{
			Name: "ebb_commit_messages", Help: "Records and events in each commit that has any.", ConstLabels: of(service), Buckets: sizeBuckets,
		}),
	}
}

// Lead notes the start of a term, and returns what notes its end.
func (w writer) Lead() (end func()) {
	w.leader.Set(1)
	return func() { w.leader.Set(0) }
}

// Committed notes a commit with this many messages besides its head.
func (w writer) Committed(messages int) {
	if messages > 0 {
		w.commits.Observe(float64(messages))
	}
}

// Bridge is the bridge's metrics.
type Bridge struct {
	writer
	calls *prometheus.CounterVec
}

// NewBridge registers them.
func NewBridge(r prometheus.Registerer) *Bridge {
	return &Bridge{newWriter(r, "bridge"), promauto.With(r).NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_cluster_calls_total", Help: "Calls on the cluster, by action and result.",
	}, []string{"call", "result"})}
}

// Called notes a call on the cluster.
func (b *Bridge) Called(call string, err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	b.calls.WithLabelValues(call, result).Inc()
}

// Package metrics defines ebb's Prometheus metrics. The number of label values does not grow with the cluster.
// A constructor that is given a nil registerer registers nothing.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ebb/ebb/internal/state"
)

var sizeBuckets = []float64{1, 2, 5, 10, 25, 50, 100, 250, 500, 1000}

func serviceLabel(service string) prometheus.Labels { return prometheus.Labels{"service": service} }

// MirrorAge reports the age of a service's copy of the mirror. The age keeps growing while no update arrives.
type MirrorAge struct{ verifiedAt atomic.Int64 }

// NewMirrorAge registers the gauge. Until the first update, the age is counted from now.
func NewMirrorAge(r prometheus.Registerer, service string) *MirrorAge {
	age := &MirrorAge{}
	age.verifiedAt.Store(time.Now().UnixNano())
	promauto.With(r).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "ebb_mirror_age_seconds", Help: "Time since the bridge verified what this service knows of the cluster.", ConstLabels: serviceLabel(service),
	}, func() float64 { return max(time.Since(time.Unix(0, age.verifiedAt.Load())).Seconds(), 0) })
	return age
}

// See records when the bridge last verified the mirror, if the update says so.
func (a *MirrorAge) See(u state.MirrorUpdate) {
	if n := len(u.Records); n > 0 && u.Records[n-1].GetHead().GetVerifiedAt() != nil {
		a.verifiedAt.Store(u.Records[n-1].GetHead().VerifiedAt.AsTime().UnixNano())
	}
}

// NewClockJumps registers the count of a service's clock jumps.
func NewClockJumps(r prometheus.Registerer, service string) prometheus.Counter {
	return promauto.With(r).NewCounter(prometheus.CounterOpts{
		Name: "ebb_clock_jumps_total", Help: "Times that this service has seen its wall clock jump.", ConstLabels: serviceLabel(service),
	})
}

// leaderMetrics are the metrics of a service that elects a leader.
type leaderMetrics struct {
	leader  prometheus.Gauge
	commits prometheus.Histogram
}

func newLeaderMetrics(r prometheus.Registerer, service string) leaderMetrics {
	return leaderMetrics{
		leader: promauto.With(r).NewGauge(prometheus.GaugeOpts{Name: "ebb_leader", Help: "1 if this process leads the service.", ConstLabels: serviceLabel(service)}),
		commits: promauto.With(r).NewHistogram(prometheus.HistogramOpts{
			Name: "ebb_commit_messages", Help: "Records and events in each commit that has any.", ConstLabels: serviceLabel(service), Buckets: sizeBuckets,
		}),
	}
}

// Lead records that this process has become the leader. Call end when it stops being the leader.
func (w leaderMetrics) Lead() (end func()) {
	w.leader.Set(1)
	return func() { w.leader.Set(0) }
}

// Committed records a commit with this many messages, not counting its head record.
func (w leaderMetrics) Committed(messages int) {
	if messages > 0 {
		w.commits.Observe(float64(messages))
	}
}

// Bridge holds the bridge's metrics.
type Bridge struct {
	leaderMetrics
	calls *prometheus.CounterVec
}

// NewBridge registers the bridge's metrics.
func NewBridge(r prometheus.Registerer) *Bridge {
	return &Bridge{newLeaderMetrics(r, "bridge"), promauto.With(r).NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_cluster_calls_total", Help: "Calls on the cluster, by action and result.",
	}, []string{"call", "result"})}
}

// Called counts a call to the cluster's API.
func (b *Bridge) Called(call string, err error) {
	result := "ok"
	if err != nil {
		result = "error"
	}
	b.calls.WithLabelValues(call, result).Inc()
}

package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Notifier holds the notifier's metrics. Each has the name of a target as a label.
type Notifier struct {
	attempts         *prometheus.CounterVec
	failing, waiting *prometheus.GaugeVec
}

// NewNotifier registers the notifier's metrics.
func NewNotifier(r prometheus.Registerer) *Notifier {
	gauge := func(name, help string) *prometheus.GaugeVec {
		return promauto.With(r).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"target"})
	}
	return &Notifier{
		attempts: promauto.With(r).NewCounterVec(prometheus.CounterOpts{
			Name: "ebb_notices_total", Help: "Attempts to deliver a notice, by target and result.",
		}, []string{"target", "result"}),
		failing: gauge("ebb_notify_target_failing", "1 while this process cannot deliver to the target."),
		waiting: gauge("ebb_notices_waiting", "Notices that wait for the target, while this process delivers to it."),
	}
}

// Attempted counts n attempts. An n of 0 makes the counter appear, so that its first increase can be seen.
func (m *Notifier) Attempted(target, result string, n int) {
	m.attempts.WithLabelValues(target, result).Add(float64(n))
}

// Target records the state of a target.
func (m *Notifier) Target(target string, failing bool, waiting uint64) {
	m.waiting.WithLabelValues(target).Set(float64(waiting))
	if gauge := m.failing.WithLabelValues(target); failing {
		gauge.Set(1)
	} else {
		gauge.Set(0)
	}
}

// Forget removes the metrics of a target that has left the policy.
func (m *Notifier) Forget(target string) {
	m.attempts.DeletePartialMatch(prometheus.Labels{"target": target})
	m.failing.DeleteLabelValues(target)
	m.waiting.DeleteLabelValues(target)
}

package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// StepRunner holds the step runner's metrics. The policy limits the number of steps.
type StepRunner struct {
	running  prometheus.Gauge
	runs     *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
	problems *prometheus.GaugeVec
}

// NewStepRunner registers the step runner's metrics.
func NewStepRunner(r prometheus.Registerer) *StepRunner {
	with := promauto.With(r)
	return &StepRunner{
		running: with.NewGauge(prometheus.GaugeOpts{Name: "ebb_steps_running", Help: "Runs of the policy's steps that are under way in this process."}),
		runs:    with.NewCounterVec(prometheus.CounterOpts{Name: "ebb_step_runs_total", Help: "Runs of the policy's steps, by step and outcome."}, []string{"step", "outcome"}),
		seconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "ebb_step_run_seconds", Help: "The time that one run of a step took.", Buckets: []float64{0.1, 1, 10, 60, 600},
		}, []string{"step"}),
		problems: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ebb_steprunner_problems", Help: "1 if the step runner has refused its policy file; and how many steps lack a secret or a shell.",
		}, []string{"kind"}),
	}
}

// Started records the start of a run. Call ended when it has ended.
func (m *StepRunner) Started(step string) (ended func(ebbv1.StepOutcome)) {
	start := time.Now()
	m.running.Inc()
	return func(outcome ebbv1.StepOutcome) {
		m.running.Dec()
		m.runs.WithLabelValues(step, words.Enum(outcome)).Inc()
		m.seconds.WithLabelValues(step).Observe(time.Since(start).Seconds())
	}
}

// PolicyFile records whether the present contents of the policy file are refused.
func (m *StepRunner) PolicyFile(refused bool) {
	value := 0.0
	if refused {
		value = 1
	}
	m.problems.WithLabelValues("refused_file").Set(value)
}

// Unusable records how many steps cannot run in this process.
func (m *StepRunner) Unusable(steps int) {
	m.problems.WithLabelValues("unusable_step").Set(float64(steps))
}

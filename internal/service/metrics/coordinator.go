package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Coordinator holds the coordinator's metrics. A standby reports 0, so that the values can be summed across processes.
type Coordinator struct {
	leaderMetrics
	*MirrorAge
	drains, blocked, lag, policy *prometheus.GaugeVec
	answers, ended               *prometheus.CounterVec
	moved, forced                prometheus.Counter
	duration                     *prometheus.HistogramVec
	halted                       prometheus.Gauge
	batch                        prometheus.Histogram
}

// NewCoordinator registers the coordinator's metrics.
func NewCoordinator(r prometheus.Registerer) *Coordinator {
	auto := promauto.With(r)
	gauge := func(name, help, label string) *prometheus.GaugeVec {
		return auto.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{label})
	}
	c := &Coordinator{
		leaderMetrics: newLeaderMetrics(r, "coordinator"), MirrorAge: NewMirrorAge(r, "coordinator"),
		drains:  gauge("ebb_drains", "Drains that have not ended, by phase.", "phase"),
		blocked: gauge("ebb_drains_blocked", "Drains that stand still, by each reason that they have.", "reason"),
		lag:     gauge("ebb_input_lag_messages", "Messages that wait for the coordinator.", "stream"),
		policy:  gauge("ebb_policy_problems", "Reasons for which this coordinator's policy is not in force as written, by kind.", "kind"),
		halted:  auto.NewGauge(prometheus.GaugeOpts{Name: "ebb_rolls_halted", Help: "Rolls that wait for a person because of their failures."}),
		answers: auto.NewCounterVec(prometheus.CounterOpts{Name: "ebb_requests_total", Help: "Requests, by their answer."}, []string{"answer"}),
		ended:   auto.NewCounterVec(prometheus.CounterOpts{Name: "ebb_drains_ended_total", Help: "Drains that have ended, by result."}, []string{"result"}),
		moved:   auto.NewCounter(prometheus.CounterOpts{Name: "ebb_allocs_moved_total", Help: "Stops that have been decided."}),
		forced:  auto.NewCounter(prometheus.CounterOpts{Name: "ebb_allocs_forced_total", Help: "Allocs that were forced, counted when their drain ends."}),
		duration: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: "ebb_drain_duration_seconds", Help: "Time from a drain's start to its end, by result.",
			Buckets: []float64{1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 14400},
		}, []string{"result"}),
		batch: auto.NewHistogram(prometheus.HistogramOpts{Name: "ebb_transition_allocs", Help: "Allocs in each alloc.transition.", Buckets: sizeBuckets}),
	}
	// Each series is created at 0, because Prometheus sees no increase in a counter that first appears at 1.
	for phase := ebbv1.Phase_PHASE_COMPLETE; phase <= ebbv1.Phase_PHASE_CANCELLED; phase++ {
		c.ended.WithLabelValues(words.Enum(phase))
		c.duration.WithLabelValues(words.Enum(phase))
	}
	c.answers.WithLabelValues("accepted")
	c.answers.WithLabelValues("rejected")
	c.PolicyFile(false)
	c.resetGauges()
	return c
}

func (c *Coordinator) resetGauges() {
	c.Tally(nil, nil, 0)
	c.StoredPolicy(false, 0)
	for _, stream := range []wire.Stream{wire.Requests, wire.Allocs, wire.Nodes} {
		c.Lag(stream, 0)
	}
}

// Lead records that this process has become the leader. Call end when it stops being the leader.
func (c *Coordinator) Lead() (end func()) {
	endLeadership := c.leaderMetrics.Lead()
	return func() {
		endLeadership()
		c.resetGauges()
	}
}

// Tally sets the counts of open drains and halted rolls.
func (c *Coordinator) Tally(phases map[ebbv1.Phase]int, blocked map[ebbv1.BlockReason]int, haltedRolls int) {
	c.halted.Set(float64(haltedRolls))
	for phase := ebbv1.Phase_PHASE_SCHEDULED; phase < ebbv1.Phase_PHASE_COMPLETE; phase++ {
		c.drains.WithLabelValues(words.Enum(phase)).Set(float64(phases[phase]))
	}
	for number := range ebbv1.BlockReason_name {
		if reason := ebbv1.BlockReason(number); number != 0 {
			c.blocked.WithLabelValues(words.Enum(reason)).Set(float64(blocked[reason]))
		}
	}
}

// PolicyFile sets whether this process has refused the present contents of its policy file. A standby reports that too.
func (c *Coordinator) PolicyFile(refused bool) {
	c.policy.WithLabelValues("refused_file").Set(oneIf(refused))
}

// StoredPolicy sets whether the leader's own policy is older than the stored one, and how many triggers cannot fire on this kind of cluster.
func (c *Coordinator) StoredPolicy(outdated bool, inapplicable int) {
	c.policy.WithLabelValues("outdated_file").Set(oneIf(outdated))
	c.policy.WithLabelValues("inapplicable_trigger").Set(float64(inapplicable))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// Lag sets how many messages of a stream are waiting.
func (c *Coordinator) Lag(stream wire.Stream, messages uint64) {
	c.lag.WithLabelValues(string(stream)).Set(float64(messages))
}

// Stored counts an event.
func (c *Coordinator) Stored(event proto.Message) {
	switch m := event.(type) {
	case *ebbv1.Accepted:
		c.answers.WithLabelValues("accepted").Inc()
	case *ebbv1.Rejected:
		c.answers.WithLabelValues("rejected").Inc()
	case *ebbv1.AllocTransition:
		moves := 0
		for _, job := range m.Jobs {
			moves += len(job.Moves)
		}
		c.moved.Add(float64(moves))
		c.batch.Observe(float64(moves))
	case *ebbv1.DrainEnded:
		// The drain that a request has left is counted when it ends itself.
		if m.SharedDrainId != "" {
			return
		}
		c.ended.WithLabelValues(words.Enum(m.Phase)).Inc()
		c.forced.Add(float64(len(m.Forced)))
		if m.StartedAt != nil {
			c.duration.WithLabelValues(words.Enum(m.Phase)).Observe(m.EndedAt.AsTime().Sub(m.StartedAt.AsTime()).Seconds())
		}
	}
}

// Package agent is the I/O of 'ebb agent'. It checks the sentinel, sends reports on agent.report, and runs the steps of its node's reboot.
// It stores nothing, and calls no cluster.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/command"
	"github.com/ebb/ebb/internal/core/agent"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// idleInterval is the time between the reports of an agent that has nothing to ask. They matter only if ebb's state was restored from a backup.
	idleInterval = 10 * time.Minute
	// After a report has failed, the next comes after firstRetry, and then after twice as long each time, up to longestRetry.
	firstRetry   = 250 * time.Millisecond
	longestRetry = 8 * time.Second
	// leaveTimeout is how long an agent that is stopping tries to have its last result stored.
	leaveTimeout = 3 * time.Second
)

// Config is what an agent needs. Only Node, Hostname, Retries, Metrics, ShuttingDown and the booleans may be zero.
type Config struct {
	NATS *nats.Conn
	Log  zerolog.Logger
	// Ready is called with nil while the agent can ask for a reboot, and otherwise with the reason why not.
	Ready   func(error)
	Metrics prometheus.Registerer

	// Node may be empty if the login is that of a node.
	Node, BootID string
	// Hostname is empty if this process may not have the machine's.
	Hostname string
	Sentinel Sentinel
	// Period is the time between two checks of the sentinel.
	Period time.Duration
	// Steps are the node's commands, in order.
	Steps        []command.Step
	Retries      uint32
	StepTimeout  time.Duration
	IgnoreSystem bool
	// RestoreAtStart has the agent restore its node if a self-drain before this boot has left it cordoned.
	RestoreAtStart bool
	// ShuttingDown, if it is set, reports whether the machine is going down. The agent then waits for no step.
	ShuttingDown func() bool
}

// End is how an agent's run has ended.
type End struct {
	// Node is the agent's node, as far as it is known.
	Node string
	// Rebooting is set if the agent has started a reboot, for which the node is drained already.
	Rebooting bool
}

type shell struct {
	Config
	core     *agent.Agent
	bus      *bus.Bus
	required prometheus.Gauge
	changes  changeLog
	// node is nil until the coordinator has answered, and identified is closed then.
	node       *ebbv1.NodeRef
	identified chan struct{}

	// ended gets the result of the step that is running, and kill ends that step.
	ended chan outcome
	kill  context.CancelFunc
	// next fires when a report is due. retry is the wait after the last report, if that failed.
	next  *time.Timer
	retry time.Duration
	// These say why the agent is not ready.
	reportProblem, sentinelProblem error
}

// outcome is the end of a step. The sentinel step also has what it found, unless it could not tell.
type outcome struct {
	result   *ebbv1.StepResult
	sentinel *string
}

// Run runs the agent until ctx ends, and then lets a running step finish. It keeps trying while ebb or NATS is away.
func Run(ctx context.Context, c Config) End {
	report := &ebbv1.AgentReport{
		Node: c.Node, BootId: c.BootID, Hostname: c.Hostname, IgnoreSystem: c.IgnoreSystem, Steps: []*ebbv1.StepSpec{agent.SentinelStep},
		Runner: &ebbv1.RunnerReport{RunnerId: rand.Text(), Retries: c.Retries, StepTimeout: durationpb.New(c.StepTimeout)},
	}
	for _, step := range c.Steps {
		report.Steps = append(report.Steps, step.Spec)
	}
	s := &shell{Config: c, core: agent.New(report), changes: changeLog{log: c.Log}, identified: make(chan struct{}), ended: make(chan outcome), next: time.NewTimer(0)}
	s.required = promauto.With(c.Metrics).NewGauge(prometheus.GaugeOpts{Name: "ebb_reboot_required", Help: "1 if this node's sentinel asks for a reboot."})
	var background sync.WaitGroup
	if c.RestoreAtStart {
		background.Go(func() { s.restore(ctx) })
	}
	s.run(ctx)
	background.Wait()
	s.leave(context.WithoutCancel(ctx))
	return End{Node: cmp.Or(s.node.GetId(), c.Node), Rebooting: s.core.Rebooting()}
}

func (s *shell) run(ctx context.Context) {
	// The first report after a reboot has to say whether the sentinel is still there.
	s.check(ctx)
	for period := time.Tick(s.Period); ctx.Err() == nil; {
		select {
		case <-period:
			// A slow check must not delay the reports of a node that is under way.
			if !s.core.UnderWay() || s.sentinelProblem != nil && s.core.Idle() {
				s.check(ctx)
			}
			// An idle agent would otherwise not find out for minutes that its login is refused.
			if s.retry == 0 && !s.NATS.IsConnected() {
				s.next.Reset(0)
			}
		case o := <-s.ended:
			s.finished(o)
		case <-s.next.C:
			s.report(ctx)
		case <-ctx.Done():
		}
		s.noteReadiness()
	}
}

// leave tells the coordinator that the agent claims no more steps, and gives it the result of the one that is running.
func (s *shell) leave(ctx context.Context) {
	if s.core.Leave(); s.core.Running() > 0 && !s.core.Rebooting() && s.ShuttingDown != nil && s.ShuttingDown() {
		s.kill()
	}
	for s.next.Reset(0); s.core.Running() > 0; {
		select {
		case o := <-s.ended:
			s.finished(o)
		case <-s.next.C:
			s.report(ctx)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	for s.report(ctx); !s.core.Idle(); s.report(ctx) {
		select {
		case <-s.next.C:
		case <-ctx.Done():
			return
		}
	}
}

func (s *shell) noteReadiness() {
	if s.NATS.IsConnected() {
		s.Ready(cmp.Or(s.reportProblem, s.sentinelProblem))
	} else {
		s.Ready(service.Unreachable(s.NATS))
	}
}

func (s *shell) check(ctx context.Context) {
	sentinel, err := s.Sentinel(ctx)
	if s.sentinelProblem = nil; err == nil {
		s.setSentinel(sentinel)
	} else if ctx.Err() == nil {
		s.sentinelProblem = fmt.Errorf("check the sentinel: %w", err)
	}
	s.changes.checked(s.sentinelProblem)
}

func (s *shell) setSentinel(sentinel string) {
	if s.core.SetSentinel(sentinel) {
		s.required.Set(float64(min(len(sentinel), 1)))
		s.changes.sentinel(sentinel)
		s.next.Reset(0)
	}
}

// report sends one report, starts the step that the reply grants, and sets the time of the next report.
func (s *shell) report(ctx context.Context) {
	reply, err := s.send(ctx)
	if ctx.Err() != nil {
		return
	}
	if s.reportProblem = err; err != nil {
		s.retry = min(max(2*s.retry, firstRetry), longestRetry)
		s.changes.failed(err, s.retry >= longestRetry/4)
		s.next.Reset(jitter(s.retry))
		return
	}
	s.retry = 0
	if reply.Node != nil && s.node == nil {
		s.node = reply.Node
		close(s.identified)
	}
	s.changes.replied(reply)
	out := s.core.Handle(reply)
	if len(out.Kill) > 0 {
		s.kill()
	}
	for _, grant := range out.Start {
		s.start(ctx, grant)
	}
	if out.Report {
		s.next.Reset(0)
	} else {
		s.next.Reset(jitter(cmp.Or(reply.ReportIn.AsDuration(), idleInterval)))
	}
}

// jitter shortens a wait by up to half, so that agents which began together do not report together.
func jitter(d time.Duration) time.Duration { return d - mathrand.N(d/2+1) }

func (s *shell) send(ctx context.Context) (_ *ebbv1.AgentReply, err error) {
	if !s.NATS.IsConnected() {
		return nil, service.Unreachable(s.NATS)
	}
	if s.bus == nil {
		opening, cancel := context.WithTimeout(ctx, longestRetry)
		defer cancel()
		if s.bus, err = bus.Open(opening, s.NATS); err != nil {
			return nil, err
		}
	}
	reply, err := s.bus.ReportAgent(ctx, s.core.Report())
	if reply.GetError() != "" {
		return nil, errors.New(reply.Error)
	}
	return reply, err
}

// start runs a step. It is not ended with ctx, since a reboot ends the agent too.
func (s *shell) start(ctx context.Context, grant *ebbv1.StepGrant) {
	ctx, s.kill = context.WithCancel(context.WithoutCancel(ctx))
	go func() { s.ended <- s.runStep(ctx, grant) }()
}

func (s *shell) runStep(ctx context.Context, grant *ebbv1.StepGrant) outcome {
	if i := slices.IndexFunc(s.Steps, func(step command.Step) bool { return step.Spec.Name == grant.Run.Step }); i >= 0 {
		log := s.Log.With().Str("step", grant.Run.Step).Logger()
		log.Info().Msg("running a step")
		return outcome{result: s.Steps[i].Run(ctx, state.AgentRollID, grant, func(line string) { log.Info().Str("line", line).Msg("output") })}
	}
	sentinel, err := s.Sentinel(ctx)
	if err != nil {
		return outcome{result: sentinelResult(grant.Run, "", err)}
	}
	return outcome{sentinelResult(grant.Run, sentinel, nil), &sentinel}
}

func (s *shell) finished(o outcome) {
	if s.kill(); o.sentinel != nil {
		s.setSentinel(*o.sentinel)
	}
	s.core.Finished(o.result)
	s.next.Reset(0)
}

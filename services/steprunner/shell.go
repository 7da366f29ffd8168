package steprunner

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/runner"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/step"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// These are the times between reports: while a claim or a result waits for its commit, while a step may become due, and otherwise.
	commitInterval = 25 * time.Millisecond
	busyInterval   = 200 * time.Millisecond
	idleInterval   = time.Second
	// replyTimeout is needed because a coordinator that has frozen is still subscribed. It covers the slowest links that ebb works on.
	replyTimeout = 2 * time.Second
	// unreadyAfter is how long reports fail before the service is not ready. A standby coordinator takes over sooner.
	unreadyAfter = 5 * time.Second
)

// shell sends the runner's reports, and runs the steps that the replies grant.
type shell struct {
	nc      *nats.Conn
	log     zerolog.Logger
	meters  *metrics.StepRunner
	core    *runner.Runner
	steps   []step.Step
	changes <-chan []step.Step
	results chan *ebbv1.StepResult
	// interrupt ends the run of a gate, by the gate's id.
	interrupt map[string]context.CancelFunc
}

func newShell(c Config, changes <-chan []step.Step, meters *metrics.StepRunner) *shell {
	host, _ := os.Hostname()
	sh := &shell{
		nc: c.NATS, log: c.Log, meters: meters, changes: changes, results: make(chan *ebbv1.StepResult), interrupt: map[string]context.CancelFunc{},
		core: runner.NewForPolicy(&ebbv1.RunnerReport{RunnerId: rand.Text(), RunnerName: fmt.Sprintf("%s/%d", host, os.Getpid())}),
	}
	sh.setSteps(<-changes)
	return sh
}

func (sh *shell) setSteps(steps []step.Step) {
	var specs []*ebbv1.StepSpec
	for _, s := range steps {
		specs = append(specs, s.Spec())
	}
	sh.steps = steps
	sh.core.SetSteps(specs)
}

func (sh *shell) hasWork() bool { return len(sh.steps) > 0 || !sh.core.Idle() }

// run is one session.
func (sh *shell) run(ctx context.Context, s *service.Session) error {
	for workedAt := time.Now(); ; {
		var next <-chan time.Time
		var err error
		if sh.hasWork() {
			var wait time.Duration
			wait, err = sh.exchange(ctx)
			next = time.After(wait)
		}
		if err == nil {
			workedAt = time.Now()
		}
		if ctx.Err() == nil && (err == nil || time.Since(workedAt) >= unreadyAfter) {
			s.Report(err)
		}
		select {
		case <-next:
		case steps := <-sh.changes:
			sh.setSteps(steps)
		case result := <-sh.results:
			sh.finished(result)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// exchange sends one report, and acts on the reply. It returns the time until the next report.
func (sh *shell) exchange(ctx context.Context) (time.Duration, error) {
	reply, err := sh.ask(ctx, sh.core.GateReport())
	if err != nil {
		return busyInterval, err
	}
	out := sh.core.Handle(reply)
	for _, run := range out.Kill {
		sh.interrupt[run.GateId]()
	}
	for _, grant := range out.Start {
		sh.start(ctx, grant)
	}
	switch next := sh.core.Report(); {
	case out.Report:
		return 0, nil
	case len(next.Claims)+len(next.Results) > 0:
		return commitInterval, nil
	case reply.Busy || sh.core.Running() > 0:
		return busyInterval, nil
	}
	return idleInterval, nil
}

func (sh *shell) ask(ctx context.Context, report *ebbv1.GateReport) (*ebbv1.GateReply, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	data, err := proto.Marshal(report)
	if err != nil {
		return nil, fmt.Errorf("encode the report: %w", err)
	}
	msg, err := sh.nc.RequestWithContext(ctx, wire.GateRunner, data)
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) {
		return nil, bus.ErrNoCoordinator
	} else if err != nil {
		return nil, fmt.Errorf("ask %s: %w", wire.GateRunner, err)
	}
	reply := &ebbv1.GateReply{}
	if err := proto.Unmarshal(msg.Data, reply); err != nil {
		return nil, fmt.Errorf("decode the reply on %s: %w", wire.GateRunner, err)
	} else if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return reply, nil
}

// start runs a step, as it is defined now. The run does not end with ctx.
func (sh *shell) start(ctx context.Context, grant *ebbv1.StepGrant) {
	s := sh.steps[slices.IndexFunc(sh.steps, func(s step.Step) bool { return s.Name == grant.Run.Step })]
	ctx, sh.interrupt[grant.Run.GateId] = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		ended := sh.meters.Started(s.Name)
		result := s.Run(ctx, grant)
		ended(result.Outcome)
		sh.logResult(grant, result)
		sh.results <- result
	}()
}

// logResult leaves out a command's output, and logs only the first "not yet" of a gate at the usual level.
func (sh *shell) logResult(grant *ebbv1.StepGrant, result *ebbv1.StepResult) {
	level := zerolog.WarnLevel
	switch waits := result.Outcome == ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET; {
	case waits && grant.Run.Number > 1:
		level = zerolog.DebugLevel
	case waits || result.Outcome == ebbv1.StepOutcome_STEP_OUTCOME_DONE:
		level = zerolog.InfoLevel
	}
	sh.log.WithLevel(level).Str("step", grant.Run.Step).Str("node", grant.NodeName).Str("gate", grant.Run.GateId).
		Str("outcome", words.Enum(result.Outcome)).Str("result", cmp.Or(result.Message, "passed")).Msg("ran a step")
}

// finished takes in a result, and any others that are waiting, so that one report has them all.
func (sh *shell) finished(result *ebbv1.StepResult) {
	for {
		sh.interrupt[result.Run.GateId]()
		delete(sh.interrupt, result.Run.GateId)
		sh.core.Finished(result)
		select {
		case result = <-sh.results:
		default:
			return
		}
	}
}

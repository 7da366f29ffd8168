package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newRoll() *cobra.Command {
	f := &rollFlags{}
	cmd := &cobra.Command{
		Use:   "roll NODE... | -l SELECTOR | --all",
		Short: "Drain, patch, reboot and restore nodes, a few at a time",
		Long: `Take each node through these steps: --only-if, --before, its drain, --exec, --reboot, the wait for its
restart, --verify, and its restore. Each command is optional, and runs in this process with /bin/sh.
It gets EBB_NODE, EBB_NODE_ID, EBB_NODE_ADDRESS and EBB_REQUEST in its environment, so put it in single quotes.
Exit code 0 means done, 75 means "not yet, ask again", and any other is a failure.

A node whose step fails stays cordoned, and by default no other node starts. If this process is killed,
the same command with the same --id carries on, and may have other flags for the drains, such as --stop-batch.
Ctrl-C lets the running commands finish first. A second Ctrl-C kills them, and their nodes then need --retry-failed.`,
		Example: `  ebb roll --all --id december --concurrency 3 --one-at-a-time-by topology.kubernetes.io/zone \
    --only-if 'ssh "$EBB_NODE" needs-patch' \
    --exec    'ssh "$EBB_NODE" sudo apt-get -y upgrade' \
    --reboot  'ssh "$EBB_NODE" sudo systemctl reboot' \
    --verify  'ssh "$EBB_NODE" systemctl is-system-running --wait'
  ebb roll --cluster nomad -l pool=web --concurrency auto --dry-run
  ebb roll node-3 --id december --update --stop-batch`,
		RunE: action(func(cmd *cobra.Command, nodes []string) error {
			if f.r.Update && !givesSteps(cmd) {
				return f.update(cmd, nodes)
			}
			job, err := f.job(cmd, nodes)
			switch {
			case err != nil:
				return err
			case f.dryRun:
				return f.showPlan(cmd, job.request, func(ctx context.Context, c *connection) (*ebbv1.PlanReply, error) {
					if used, err := c.answerOfRoll(ctx, job.request.Id); err != nil {
						return nil, err
					} else if used != nil {
						c.note("warning: an earlier request has had the id %s; this plan is that of a new roll", job.request.Id)
					}
					return c.ebb.PlanRoll(ctx, job.request)
				})
			default:
				return f.run(cmd, job)
			}
		}),
	}
	f.addTo(cmd)
	return cmd
}

// rollJob is a roll, with what only its runner knows.
type rollJob struct {
	request *ebbv1.RollRequest
	retries uint32
	timeout time.Duration
	// run runs one step. show is nil unless its output is to be shown.
	run                     func(ctx context.Context, grant *ebbv1.StepGrant, show func(line string)) *ebbv1.StepResult
	showOutput, retryFailed bool
	// mustExist is set if the command may only carry on, and not start a roll.
	mustExist bool
	// started is called when the runner starts. From then on, the end of stop no longer ends the command at once.
	started func()
}

// run runs the roll. A signal or the timeout ends the command at once only until a step may be running.
func (f *rollFlags) run(cmd *cobra.Command, job *rollJob) error {
	stop := cmd.Context()
	if f.timeout > 0 {
		var cancel context.CancelFunc
		stop, cancel = context.WithTimeoutCause(stop, f.timeout, fmt.Errorf("%w after %s", errTimeout, words.Duration(f.timeout)))
		defer cancel()
		f.timeout = 0
	}
	whole, end := context.WithCancelCause(context.WithoutCancel(stop))
	defer end(nil)
	detach := context.AfterFunc(stop, func() { end(context.Cause(stop)) })
	job.started, f.hosts = func() { detach() }, true
	cmd.SetContext(whole)
	return f.use(cmd, func(ctx context.Context, c *connection) error {
		c.json = f.json
		defer c.dieAtSecondSignal(job.request.Id)()
		return c.local.deferToDeployed(ctx, f.ignoreDeployed, func(unpaused context.Context) error {
			stopping, cancel := context.WithCancelCause(unpaused)
			defer cancel(nil)
			defer context.AfterFunc(stop, func() { cancel(context.Cause(stop)) })()
			return c.roll(ctx, stopping, job)
		})
	})
}

// dieAtSecondSignal says what a second signal has cost, and then ends the process, with which the steps' commands die. It does so until it is stopped.
func (c *connection) dieAtSecondSignal(id string) (stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	c.background.Go(func() {
		<-signals
		if second, ok := (<-signals).(syscall.Signal); ok {
			c.show(nil)
			c.note("interrupted again, which kills the running commands. Run this command again with %s, which reports their nodes as failed, "+
				"and then with --retry-failed too", words.Command("--id", id))
			// Returning to main would wait for the commands.
			os.Exit(exitSignalled + int(second))
		}
	})
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

// roll submits a roll, unless an earlier run of the command has, and runs its steps until it has ended or halted.
// When stop ends, no other step starts, and roll returns once the running ones have ended.
func (c *connection) roll(ctx, stop context.Context, job *rollJob) error {
	r := job.request
	if err := c.local.prepare(ctx, rules.RollDrain(r)); err != nil {
		return err
	}
	earlier, err := c.earlierRoll(ctx, r)
	if err != nil {
		return err
	}
	before, err := retry.Do(ctx, c.bus.Sequence)
	if err != nil {
		return err
	}
	if earlier != nil {
		if err := c.adoptOptions(ctx, r); err != nil {
			return err
		}
	}
	switch {
	case earlier == nil && job.mustExist:
		return exitf(exitUsage, "no roll has the id %s; give the --id of the roll to update, or leave out --update to start one", words.Printable(r.Id))
	case earlier == nil:
		answer, err := submit(ctx, c, c.ebb.Roll, r, nil)
		if err != nil {
			return err
		}
		c.note("roll %s: %s; if this command is killed, run it again with %s", r.Id, words.Count(answer.Total, "node"), words.Command("--id", r.Id))
	case job.retryFailed:
		if _, err := submit(ctx, c, c.ebb.Resume, &ebbv1.ResumeRequest{Id: newRequestID(), RequestId: r.Id, RetryFailed: true}, nil); err != nil {
			return err
		}
		fallthrough
	default:
		c.note("roll %s was accepted %s ago, and is not sent again", r.Id, words.Duration(time.Since(earlier.At.AsTime())))
	}
	// The services that move allocs end with stop. The others are needed to store the last results.
	if err := cmp.Or(c.local.start(ctx, nodewatcherProcess), c.local.start(stop, jobwatcherProcess, deadlineProcess, steprunnerProcess)); err != nil {
		return err
	}
	job.started()
	view := c.newRollView(ctx, r.Id, before, earlier != nil)
	last, err := (&stepRunner{connection: c, job: job, view: view}).runUntilOver(ctx, stop)
	if view.close(last); err != nil {
		return err
	}
	if !rollOver(last) {
		return c.rollStopped(stop, r.Id)
	}
	c.local.finish(ctx, &ebbv1.StatusQuery{RequestId: r.Id})
	return c.rollResult(last)
}

// answerOfRoll returns the answer that accepted a request with this id, or nil. It fails if the deployed ebb is too old to have rolls.
func (c *connection) answerOfRoll(ctx context.Context, id string) (*ebbv1.Accepted, error) {
	reply, err := c.status(ctx, &ebbv1.StatusQuery{RequestId: id, AnswerOnly: true})
	if err == nil && reply.Format == 0 {
		return nil, tooOld("has no rolls")
	}
	return reply.GetAccepted(), err
}

// earlierRoll returns the answer that r got when it was sent before, or nil if its id is unused.
func (c *connection) earlierRoll(ctx context.Context, r *ebbv1.RollRequest) (*ebbv1.Accepted, error) {
	if answer, err := c.answerOfRoll(ctx, r.Id); answer == nil || answer.Kind == ebbv1.RequestKind_REQUEST_KIND_ROLL && answer.Digest == wire.RollDigest(r) {
		return answer, err
	}
	return nil, exitf(exitUsage, "an earlier request has had the id %s, with other nodes, limits or steps. To carry on, give the same nodes, the same set of commands, and the same "+
		"--concurrency, --spacing, --one-at-a-time-by, --max-failures, --return-timeout and --no-steering. To change those, end it with %s, and "+
		"start a roll with another id, which takes the nodes that are done again unless you leave them out", r.Id, words.InSentence(invocation(words.Command("ebb", "cancel", "--request", r.Id))+c.targetFlags))
}

func (c *connection) rollStopped(stop context.Context, id string) error {
	cancel := words.InSentence(invocation(words.Command("ebb", "cancel", "--request", id)) + c.targetFlags)
	return gaveUp(stop, fmt.Sprintf("none of its commands is running, and no other node starts. Run this command again with %s to carry on, or end the roll with %s",
		words.Command("--id", id), cancel))
}

// rollOver reports whether a roll has ended, or waits for a person because of its failures.
func rollOver(s *ebbv1.RollStatus) bool {
	halted := s.GetState() == ebbv1.RollState_ROLL_STATE_HALTED && s.Blocker.GetReason() == ebbv1.BlockReason_BLOCK_REASON_FAILURES && s.UnderWay == 0
	return halted || s.GetEndedAt() != nil
}

// rollResult prints how a roll has ended, and returns its exit code.
func (c *connection) rollResult(s *ebbv1.RollStatus) error {
	c.results(c.rollLines(s, time.Now()))
	if s.State != ebbv1.RollState_ROLL_STATE_COMPLETE {
		c.note("For the details, run: %s", commandWithID("report", s.Request.Id, c.targetFlags))
	}
	return rollExit(s)
}

func rollExit(s *ebbv1.RollStatus) error {
	switch s.State {
	case ebbv1.RollState_ROLL_STATE_COMPLETE:
		return nil
	case ebbv1.RollState_ROLL_STATE_RUNNING:
		return &exitError{code: exitNoAnswer}
	default:
		return &exitError{code: exitFailed}
	}
}

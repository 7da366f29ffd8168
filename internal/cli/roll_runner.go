package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"

	"github.com/ebb/ebb/internal/core/runner"
)

const (
	// reportInterval is the longest time between a runner's reports. An event of its roll brings the next one forward.
	reportInterval = 400 * time.Millisecond
	// leaveTimeout is how long a runner that has nothing left to run waits for its results to be stored, and for the steering to end.
	leaveTimeout = 20 * time.Second
)

// stepRunner is the shell around a runner: it sends its reports, and runs its steps.
type stepRunner struct {
	*connection
	job  *rollJob
	view *rollView

	core    *runner.Runner
	results chan *ebbv1.StepResult
	// kill ends the running step of a node, by node id.
	kill map[string]context.CancelFunc
	// failingSince is when reports began to fail, or zero.
	failingSince time.Time
}

// runUntilOver runs steps until the roll is over or stop has ended, and returns the roll's last status. It lets the running steps finish.
func (r *stepRunner) runUntilOver(ctx, stop context.Context) (last *ebbv1.RollStatus, _ error) {
	r.core = runner.New(&ebbv1.RunnerReport{
		RequestId: r.job.request.Id, RunnerId: rand.Text(), RunnerName: whoAmI(), Retries: r.job.retries, StepTimeout: durationpb.New(r.job.timeout),
	}, r.job.request.Steps)
	r.results, r.kill = make(chan *ebbv1.StepResult), map[string]context.CancelFunc{}
	defer r.awaitSteps()
	var leftAt time.Time
	leave := func() {
		if r.core.Leave(); leftAt.IsZero() && r.core.Running() > 0 {
			r.note("waiting for %s to finish; Ctrl-C now would kill them", words.Count(r.core.Running(), "running command"))
		}
		leftAt = time.Now()
	}
	for stopped := stop.Done(); ; {
		reply, again, err := r.exchange(ctx)
		if err != nil {
			return last, err
		}
		if reply != nil {
			// A roll that was halted when this command began may be about to go on, so one reply is not enough.
			if leftAt.IsZero() && rollOver(reply.Roll) && (rollOver(last) || reply.Roll.EndedAt != nil) {
				leave()
				again = true
			} else if !leftAt.IsZero() && r.core.Idle() && reply.Roll.Steered == 0 {
				return reply.Roll, nil
			}
			last = reply.Roll
		}
		if r.core.Running() == 0 && !leftAt.IsZero() && time.Since(leftAt) > leaveTimeout {
			r.warnOfLeftovers(last)
			return last, nil
		}
		if again {
			continue
		}
		select {
		case result := <-r.results:
			if r.finished(result); !leftAt.IsZero() {
				leftAt = time.Now()
			}
		case <-stopped:
			stopped = nil
			leave()
		case <-r.view.news:
		case <-time.After(reportInterval):
		case <-ctx.Done():
			return last, gaveUp(ctx, "")
		}
	}
}

// exchange sends one report, and starts the steps that the reply grants. The reply is nil if none came. again is set if the next report has news.
func (r *stepRunner) exchange(ctx context.Context) (reply *ebbv1.RollReply, again bool, err error) {
	err = r.try(ctx, func(ctx context.Context) (err error) {
		reply, err = r.bus.ReportRunner(ctx, r.core.Report())
		return err
	})
	switch {
	case retry.IsPermanent(err):
		return nil, false, err
	case err != nil:
		if r.failingSince = cmp.Or(r.failingSince, time.Now()); time.Since(r.failingSince) >= quietTime && ctx.Err() == nil {
			r.wait(err.Error())
		}
		return nil, false, nil
	case reply.Error != "":
		return nil, false, errors.New(reply.Error)
	}
	r.failingSince = time.Time{}
	out := r.core.Handle(reply)
	for _, run := range out.Kill {
		r.kill[run.NodeId]()
	}
	for _, grant := range out.Start {
		r.start(ctx, grant)
	}
	r.view.update(reply)
	return reply, out.Report, nil
}

// start runs a step. It is not ended with ctx, since a command such as a package upgrade must not be cut short.
func (r *stepRunner) start(ctx context.Context, grant *ebbv1.StepGrant) {
	var show func(string)
	if r.job.showOutput {
		show = func(line string) { r.note("%s: %s| %s", grant.NodeName, grant.Run.Step, expandTabs(line)) }
	}
	ctx, r.kill[grant.Run.NodeId] = context.WithCancel(context.WithoutCancel(ctx))
	r.background.Go(func() { r.results <- r.job.run(ctx, grant, show) })
}

func (r *stepRunner) finished(result *ebbv1.StepResult) {
	r.kill[result.Run.NodeId]()
	delete(r.kill, result.Run.NodeId)
	r.core.Finished(result)
}

// awaitSteps waits for the steps that are still running after an error, whose results can no longer be stored.
func (r *stepRunner) awaitSteps() {
	if r.core.Running() > 0 {
		r.note("waiting for %s to finish, although ebb cannot store the results", words.Count(r.core.Running(), "running command"))
	}
	for r.core.Running() > 0 {
		r.finished(<-r.results)
	}
}

func (r *stepRunner) warnOfLeftovers(last *ebbv1.RollStatus) {
	if !r.core.Idle() {
		r.note("warning: ebb has not stored the results of the last commands, and will take them for interrupted")
	}
	if last.GetSteered() > 0 {
		r.note("warning: the roll's taint or cordon is still on %s whose turn has not come; ebb removes it as soon as it can run", words.Count(last.Steered, "node"))
	}
}

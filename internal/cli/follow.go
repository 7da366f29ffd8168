package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// endingWait is how long to wait for the events of a request that has ended on all its nodes. They may have expired or been lost.
const endingWait = time.Minute

var followed = []bus.Subject{bus.DrainStarted, bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled}

// follow shows a request's drains until all have ended. It reads endings from the events after the sequence number
// before, so it misses none. It polls the status for progress, and so may skip intermediate steps.
// counts is set for a request that was sent earlier. It says whether a completion counts as a success.
func (c *connection) follow(ctx context.Context, answer *ebbv1.Accepted, before uint64, counts func(*ebbv1.DrainEnded) bool) error {
	defer c.show(nil)
	subjects, filter := followed, newEventFilter(answer.RequestId)
	if c.json {
		subjects = nil
	}
	var events <-chan bus.Event
	var failure <-chan error
	if c.isNode() {
		events, failure = c.polledEnding(ctx, answer)
	} else {
		events = c.events(ctx, before, subjects...)
	}
	statuses, progress := c.poll(ctx, answer.RequestId), &progress{screen: c.screen}
	var open []*ebbv1.DrainStatus
	ended, complete := map[string]bool{}, 0
	var withSteps []*ebbv1.DrainEnded
	// heardAt is when there last was an event, or a drain of the request was open.
	heardAt := time.Now()
	for len(ended) < int(answer.Total) {
		select {
		case event := <-events:
			if heardAt = time.Now(); c.json && filter.concerns(event) {
				_ = c.printEventJSON(event)
			}
			switch m := event.Message.(type) {
			case *ebbv1.DrainStarted:
				// The event has the drain's deadline, which is the request's only if it is alone.
				if len(m.Requests) == 1 && m.Requests[0].Id == answer.RequestId && counts == nil && !c.terminal {
					c.note("%s: %s", m.Node.Name, startedWords(m))
				}
			case *ebbv1.DrainEnded:
				if state.HasRequest(m.Requests, answer.RequestId) && !ended[m.Node.Id] {
					ended[m.Node.Id] = true
					c.show(nil)
					c.results(endingLines(m))
					if m.Phase == ebbv1.Phase_PHASE_COMPLETE && (counts == nil || counts(m)) {
						if complete++; len(m.EmptySteps) > 0 {
							withSteps = append(withSteps, m)
						}
					}
				}
			}
		case reply := <-statuses:
			open = slices.DeleteFunc(reply.Drains, func(d *ebbv1.DrainStatus) bool { return ended[d.Node.Id] })
			if progress.update(open, time.Now()); len(open) > 0 {
				heardAt = time.Now()
			} else if time.Since(heardAt) > endingWait {
				return exitf(exitFailed, "%d of %d nodes drained, and ebb no longer has the endings of %d; see 'ebb check'", complete, answer.Total, int(answer.Total)-len(ended))
			}
			if len(open) > 0 && len(open)+len(ended) == int(answer.Total) && !slices.ContainsFunc(open, canProceed) {
				c.show(nil)
				return exitf(exitFailed, "%d of %d nodes drained, and %d wait: %s", complete, answer.Total, len(open), open[0].Blockers[0].Message)
			}
		case err := <-failure:
			return err
		case <-ctx.Done():
			return c.stoppedFollowing(ctx, answer, open)
		}
	}
	for _, ending := range withSteps {
		if passed, err := c.awaitEmptySteps(ctx, ending); err != nil {
			return err
		} else if !passed {
			complete--
		}
	}
	if answer.Total > 1 {
		c.result("%d of %d nodes drained", complete, answer.Total)
	}
	if complete < int(answer.Total) {
		return &exitError{code: exitFailed}
	}
	return nil
}

// awaitEmptySteps waits for the policy's steps on a node that has been emptied, since the caller may switch it off next. It reports whether they passed.
func (c *connection) awaitEmptySteps(ctx context.Context, ending *ebbv1.DrainEnded) (passed bool, err error) {
	for start, name := time.Now(), ending.Node.Name; ; {
		reply, err := c.ebb.Check(ctx, ending.Node.Id, ending.DrainId)
		switch {
		case err != nil:
			return false, err
		case reply.Stale || reply.AwaitsStep != "":
		case reply.GetSafe() || reply.Node == nil:
			// The last step may have deleted the node.
			c.result("%s: has passed %s", name, words.List(ending.EmptySteps))
			return true, nil
		default:
			c.results(append([]string{name + " is not safe to switch off: " + reply.Reason}, blockerLines(reply.Blockers, time.Now())...))
			return false, nil
		}
		problem := name + ": " + cmp.Or(cmp.Or(reply.Blockers...).GetMessage(), reply.Reason)
		if time.Since(start) >= quietTime {
			c.wait(problem)
		}
		if !retry.Sleep(ctx, pollInterval) {
			return false, gaveUp(ctx, "the drain is complete, and its steps have not passed; "+problem)
		}
	}
}

// canProceed reports whether a drain is not paused by the --max-failures of its request.
func canProceed(d *ebbv1.DrainStatus) bool {
	return d.Blockers[0].Reason != ebbv1.BlockReason_BLOCK_REASON_FAILURES
}

// poll sends the status of a request's open drains at intervals, until ctx ends.
func (c *connection) poll(ctx context.Context, requestID string) <-chan *ebbv1.StatusReply {
	statuses := make(chan *ebbv1.StatusReply)
	c.background.Go(func() {
		for {
			start := time.Now()
			reply, err := c.status(ctx, &ebbv1.StatusQuery{RequestId: requestID, OpenOnly: true})
			// A request for thousands of nodes takes the coordinator a while to report on, so it is asked less often.
			rest := min(max(pollInterval, 10*time.Since(start)), 25*pollInterval)
			if err != nil || store.Send(ctx, statuses, reply) != nil || !retry.Sleep(ctx, rest) {
				return
			}
		}
	})
	return statuses
}

func (c *connection) stoppedFollowing(ctx context.Context, answer *ebbv1.Accepted, open []*ebbv1.DrainStatus) error {
	c.show(nil)
	for _, d := range open {
		if d.Phase != ebbv1.Phase_PHASE_SCHEDULED || len(open) == 1 {
			c.note("%s still %s: %s", d.Node.Name, phaseWords(d), d.Blockers[0].Message)
		}
	}
	cancel := words.InSentence(invocation(words.Command("ebb", "cancel", "--request", answer.RequestId)))
	if c.local == nil {
		return gaveUp(ctx, fmt.Sprintf(asInvoked("no longer following, but the drain goes on. See 'ebb status' or %s, or end it with %s"),
			words.InSentence(waitCommand(answer.RequestId)), cancel))
	}
	// An earlier run of the command has left a request of its own on the drain.
	if slices.ContainsFunc(answer.Nodes, (*ebbv1.AcceptedNode).GetAlreadyScheduled) {
		cancel = asInvoked("'ebb cancel NODE'")
	}
	return gaveUp(ctx, fmt.Sprintf("the drain is suspended, with its cordon in place and its deadline running. "+
		"Run this command again to resume it, or end it with %s and the same --cluster and --data", cancel))
}

func acceptedLine(node *ebbv1.AcceptedNode, answer *ebbv1.Accepted) string {
	what := "scheduled as drain"
	if node.AlreadyScheduled {
		what = "already scheduled; joined drain"
	}
	line := fmt.Sprintf("%s: %s %s (request %s)", node.Node.Name, what, node.DrainId, answer.RequestId)
	if start := node.ExpectedStart; start != nil && start.AsTime().After(answer.At.AsTime()) {
		line += ", to start at " + words.Time(start.AsTime().Local())
	}
	return line
}

func startedWords(m *ebbv1.DrainStarted) string {
	if m.Deadline == nil {
		return "started, with no deadline"
	} else if m.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE && !m.Deadline.AsTime().After(m.At.AsTime()) {
		return "started; will force at once"
	}
	return fmt.Sprintf("started; will %s in %s", words.Enum(m.OnDeadline), words.Duration(m.Deadline.AsTime().Sub(m.At.AsTime())))
}

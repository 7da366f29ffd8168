package cli

import (
	"context"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// lastEventWait is how long a roll that is over waits for its last events.
const lastEventWait = 3 * time.Second

// rollView shows a roll as it goes: each node's result as a line, and the rest as a live block on a terminal, or else as lines.
// It works in its own goroutine, so that output which nobody reads does not hold up the runner.
type rollView struct {
	*connection
	id string
	// news is signalled at each event of the roll.
	news    chan struct{}
	replies chan *ebbv1.RollReply
	// ended receives the last status from close, which then waits for closed.
	ended  chan *ebbv1.RollStatus
	closed chan struct{}

	progress *progress
	reply    *ebbv1.RollReply
	drains   []*ebbv1.DrainStatus
	// said has the last line about each node, and under "" the roll's last blocker.
	said map[string]string
	// waits has, by node id, what each node was last seen to wait for.
	waits map[string]*nodeWait
	// atEnd is set while the latest event of the roll is its ending or its halt. wasRunning is set once a reply has shown it running.
	atEnd, wasRunning bool
}

type nodeWait struct {
	message string
	since   time.Time
	said    bool
}

// newRollView starts to show a roll's events after the sequence before. With --json, a roll that was sent earlier is shown from its start.
func (c *connection) newRollView(ctx context.Context, id string, before uint64, earlier bool) *rollView {
	v := &rollView{
		connection: c, id: id, news: make(chan struct{}, 1), replies: make(chan *ebbv1.RollReply, 1), ended: make(chan *ebbv1.RollStatus, 1), closed: make(chan struct{}),
		progress: &progress{screen: c.screen}, said: map[string]string{}, waits: map[string]*nodeWait{}, wasRunning: !earlier || c.json,
	}
	subjects := []bus.Subject{bus.RollNode, bus.RollHalted, bus.RollEnded}
	if c.json {
		if subjects = nil; earlier {
			before = 0
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	events, statuses := c.events(ctx, before, subjects...), c.poll(ctx, id)
	c.background.Go(func() {
		defer close(v.closed)
		defer cancel()
		defer c.show(nil)
		v.run(ctx, events, statuses)
	})
	return v
}

// update gives the view the roll's latest status, in place of any that it has yet to show.
func (v *rollView) update(reply *ebbv1.RollReply) {
	select {
	case <-v.replies:
	default:
	}
	v.replies <- reply
}

// close returns once the view has shown the roll's last events. last may be nil.
func (v *rollView) close(last *ebbv1.RollStatus) {
	v.ended <- last
	<-v.closed
}

func (v *rollView) run(ctx context.Context, events <-chan bus.Event, statuses <-chan *ebbv1.StatusReply) {
	var giveUp <-chan time.Time
	for filter := newEventFilter(v.id); giveUp == nil || !v.atEnd; v.draw(time.Now()) {
		select {
		case event := <-events:
			if filter.concerns(event) {
				v.event(event)
			}
		case v.reply = <-v.replies:
			v.wasRunning = v.wasRunning || !rollOver(v.reply.Roll)
		case status := <-statuses:
			v.drains = status.Drains
		case last := <-v.ended:
			if giveUp = time.After(pollInterval); rollOver(last) && v.wasRunning {
				giveUp = time.After(lastEventWait)
			}
		case <-giveUp:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (v *rollView) event(event bus.Event) {
	select {
	case v.news <- struct{}{}:
	default:
	}
	if v.json {
		_ = v.printEventJSON(event)
	}
	switch m := event.Message.(type) {
	case *ebbv1.RollStatus:
		v.atEnd = true
	case *ebbv1.RollNode:
		v.atEnd = false
		line, step := rollNodeWords(m), state.CurrentStep(m)
		// A step that is run again, or whose command ended badly, is worth a line on a terminal too.
		notable := step.GetFailures() > 0 || m.Phase == ebbv1.RollPhase_ROLL_PHASE_REBOOTING && step.Message != "" && !explain.ConnectionClosed(step)
		switch {
		case line == v.said[m.Node.Id] || betweenSteps(m):
		case state.RollNodeEnded(m):
			v.results(append([]string{m.Node.Name + ": " + line}, outputLines("  | ", step, shownLines)...))
		case notable || !v.terminal:
			v.note("%s: %s", m.Node.Name, line)
		}
		v.said[m.Node.Id] = line
	}
}

// betweenSteps reports whether a node has just finished something, and its next event is about to say what it does now.
func betweenSteps(n *ebbv1.RollNode) bool {
	hasSteps := slices.Contains([]ebbv1.RollPhase{ebbv1.RollPhase_ROLL_PHASE_STARTING, ebbv1.RollPhase_ROLL_PHASE_WORKING, ebbv1.RollPhase_ROLL_PHASE_VERIFYING}, n.Phase)
	return hasSteps && (rules.StepInPhase(n) == nil || rules.StepInPhase(n).State == ebbv1.StepState_STEP_STATE_DUE)
}

func (v *rollView) draw(now time.Time) {
	if v.reply == nil || v.atEnd || rollOver(v.reply.Roll) {
		v.show(nil)
		return
	}
	if !v.terminal {
		v.progress.writeBlockers(v.drains, now)
		v.writeWaits(now)
		return
	}
	var rows [][]string
	var blockers []string
	for _, n := range v.reply.Nodes {
		what := rollNodeWords(n)
		if i := slices.IndexFunc(v.drains, func(d *ebbv1.DrainStatus) bool { return d.DrainId == n.DrainId }); i >= 0 && n.Phase == ebbv1.RollPhase_ROLL_PHASE_DRAINING {
			what += movedWords(v.drains[i])
			blockers = append(blockers, stuckLines(v.drains[i], now)...)
		}
		if advice := restartAdvice(n, now); advice != "" {
			blockers = append(blockers, n.Node.Name+": "+advice)
		}
		rows = append(rows, []string{n.Node.Name, words.Duration(now.Sub(n.StartedAt.AsTime()).Truncate(time.Second)), what})
	}
	lines := v.rollLines(v.reply.Roll, now)
	v.show(slices.Concat(lines[:1], table("  ", rows), lines[1:], blockers))
}

// writeWaits prints, once each, what the roll and its nodes have been waiting for.
func (v *rollView) writeWaits(now time.Time) {
	if b := v.reply.Roll.Blocker; b.GetMessage() != v.said[""] && b.GetReason() != ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE &&
		b.GetReason() != ebbv1.BlockReason_BLOCK_REASON_FAILURES {
		if v.said[""] = b.GetMessage(); b != nil {
			v.note("no other node starts: %s", b.Message)
		}
	}
	for _, n := range v.reply.Nodes {
		w, line := v.waits[n.Node.Id], n.Message
		if w == nil || w.message != n.Message {
			w = &nodeWait{message: n.Message, since: now}
			v.waits[n.Node.Id] = w
		}
		if n.Phase == ebbv1.RollPhase_ROLL_PHASE_REBOOTING {
			line = restartAdvice(n, now)
		}
		if line != "" && !w.said && now.Sub(w.since) > 2*quietTime {
			w.said = true
			v.note("%s: %s", n.Node.Name, line)
		}
	}
}

// watchRoll follows a roll that another process runs, until it has ended or halted.
func (c *connection) watchRoll(ctx context.Context, id string) error {
	before, err := retry.Do(ctx, c.bus.Sequence)
	if err != nil {
		return err
	}
	view := c.newRollView(ctx, id, before, true)
	for {
		reply, err := retry.Do(ctx, func(ctx context.Context) (*ebbv1.RollReply, error) {
			return c.bus.RollStatus(ctx, &ebbv1.RollQuery{RequestId: id, UnderWayOnly: true})
		})
		switch {
		case err != nil:
		case reply.Error != "":
			err = exitf(exitUsage, "%s", reply.Error)
		case rollOver(reply.Roll):
			view.close(reply.Roll)
			return c.rollResult(reply.Roll)
		case c.local != nil:
			err = exitf(exitUsage, "roll %s is suspended, and only runs while its 'ebb roll' command does; run that command again with the same --id", id)
		default:
			if view.update(reply); retry.Sleep(ctx, pollInterval) {
				continue
			}
			err = gaveUp(ctx, "no longer following the roll")
		}
		view.close(nil)
		return err
	}
}

package simulation

import (
	"errors"
	"time"

	"github.com/ebb/ebb/internal/explain"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const batchInterval = 20 * ms

// coordinatorShell plays the loop of services/coordinator.
type coordinatorShell struct {
	*process
	view                     *state.Mirror
	log                      *state.State
	fromMirror, fromLog      *lane
	requests, reports, timer *lane

	core     *coordinator.Coordinator
	writer   *lease.Writer
	nextStep time.Duration
}

func ignore(string, string) {}

func (c *coordinatorShell) begin() {
	*c = coordinatorShell{process: c.process, view: state.NewMirror(), log: state.New()}
	c.fromMirror = c.mirror.follow(c.process, func(sequence uint64, messages []message) {
		u := state.MirrorUpdate{Sequence: sequence, Records: recordsOf[*ebbv1.MirrorRecord](messages)}
		if c.core == nil {
			c.view.Apply(u, c.wall(), ignore)
			return
		}
		c.core.ApplyMirror(u, c.wall())
		c.prompt()
	})
	c.fromLog = c.world.log.follow(c.process, func(sequence uint64, messages []message) {
		records := recordsOf[*ebbv1.LogRecord](messages)
		// It alone changes records in place.
		for i, r := range records {
			if r.GetHead() == nil {
				records[i] = proto.CloneOf(r)
			}
		}
		c.log.Apply(state.LogUpdate{Sequence: sequence, Records: records}, ignore)
		c.standby.Saw(sequence, c.log.Head.GetLease(), c.now())
	})
	c.tick(func() {
		switch {
		case c.core != nil && c.writer.RenewalDue(c.now()):
			c.store([]state.LogCommit{c.core.Idle()}, c.now(), c.prompt)
		case c.core != nil:
			c.prompt()
		case c.standby.Due(c.now()) && !c.fromLog.ready():
			c.takeOver()
		}
	})
}

func (c *coordinatorShell) takeOver() {
	c.view.Await(c.mirror.last)
	cursor := c.log.Head.GetRequestCursor()
	core := coordinator.New(c.view, c.log, uint64(len(c.world.requests)), c.wall())
	core.SetCommitSize(c.commitSize)
	c.writer = c.standby.Writer(c.now(), c.wall())
	c.commit(c.writer, c.writer.Log(core.Idle(), c.now()), c.now(), func(err error) {
		if errors.Is(err, lease.ErrDeposed) {
			return
		} else if err != nil {
			c.restart()
			return
		}
		c.note("%s leads", c.name)
		c.fromLog.close()
		c.core, c.requests, c.reports, c.timer = core, c.lane(), c.lane(), c.lane()
		for _, r := range c.world.requests[cursor:] {
			c.request(r)
		}
		core.SetPolicy(c.policy)
		shift := core.Shift(c.writer.Skew(), c.wall())
		c.writer.Shift(len(shift))
		c.store(shift, c.now(), c.prompt)
	})
}

func (c *coordinatorShell) leads() bool { return c.core != nil && !c.timer.closed }

func (c *coordinatorShell) request(r coordinator.Request) {
	c.requests.post(c.hop(), func() {
		c.core.Request(r)
		c.prompt()
	})
}

// report is called when a watcher's message is read, which may be long before it is taken in.
func (c *coordinatorShell) report(m proto.Message) {
	report := coordinator.Report{Message: m, At: c.wall()}
	for _, r := range c.world.requests {
		if r.Subject == wire.DrainCancel || r.Subject == wire.DrainPause {
			report.LastCancel = r.Sequence
		}
	}
	c.reports.post(0, func() {
		c.core.Report(report)
		c.prompt()
	})
}

func (c *coordinatorShell) prompt() {
	if len(c.timer.steps) == 0 {
		c.timer.post(c.nextStep-c.elapsed, c.step)
	}
}

func (c *coordinatorShell) step() {
	for _, id := range c.core.Wanted() {
		archived, _ := c.world.log.kept[wire.AnswerSubject(id)].Body.(*ebbv1.Accepted)
		c.core.Recall(id, archived)
	}
	if c.fromMirror.takeAll(); !c.writer.Valid(c.now()) {
		return
	}
	if commits := c.core.Step(c.wall()); len(commits) > 0 {
		c.store(commits, c.now(), func() {
			c.nextStep = c.elapsed + batchInterval
			c.prompt()
			c.after(0, c.ask)
		})
	}
}

func (c *coordinatorShell) store(commits []state.LogCommit, decidedAt time.Time, then func()) {
	if len(commits) == 0 {
		then()
		return
	}
	c.commit(c.writer, c.writer.Log(commits[0], c.now()), decidedAt, func(err error) {
		if err != nil {
			c.restart()
			return
		}
		c.store(commits[1:], decidedAt, then)
	})
}

func (c *coordinatorShell) resign(done func()) {
	if !c.leads() {
		done()
		return
	}
	c.writer.Resign()
	c.store([]state.LogCommit{c.core.Idle()}, c.now(), done)
}

// answers reports whether it would answer a query at this instant.
func (c *coordinatorShell) answers() bool {
	if !c.leads() || c.frozen || c.busy || !c.writer.Valid(c.now()) {
		return false
	}
	c.fromMirror.takeAll()
	return true
}

func (c *coordinatorShell) status() *ebbv1.StatusReply {
	return c.core.Status(&ebbv1.StatusQuery{}, c.wall())
}

func (c *coordinatorShell) check(node string) *ebbv1.CheckReply {
	return explain.Check(state.Snapshot{Mirror: c.view, State: c.log, Now: c.wall()}, &ebbv1.CheckQuery{Node: node})
}

// leaders is the coordinators that take themselves for the leader.
func (w *world) leaders() (leaders []*coordinatorShell) {
	for _, p := range w.processes {
		if c, ok := p.service.(*coordinatorShell); ok && c.leads() {
			leaders = append(leaders, c)
		}
	}
	return leaders
}

package chaos

import (
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/decide"
	"github.com/ebb/ebb/internal/drain"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const batchInterval = 20 * ms

// coordinator plays the loop of services/coordinator.
type coordinator struct {
	*process
	view                     *cluster.View
	log                      *drain.Log
	fromMirror, fromLog      *lane
	requests, reports, timer *lane

	core     *decide.Coordinator
	writer   *store.Writer
	nextStep time.Duration
}

func ignore(string, string) {}

func (c *coordinator) begin() {
	*c = coordinator{process: c.process, view: cluster.NewView(), log: drain.NewLog()}
	c.fromMirror = c.mirror.follow(c.process, func(sequence uint64, messages []message) {
		u := cluster.Update{Sequence: sequence, Records: recordsOf[*ebbv1.MirrorRecord](messages)}
		if c.core == nil {
			c.view.Apply(u, c.wall(), ignore)
			return
		}
		c.core.Mirror(u, c.wall())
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
		c.log.Apply(drain.Update{Sequence: sequence, Records: records}, ignore)
		c.standby.Saw(sequence, c.log.Head.GetLease(), c.now())
	})
	c.tick(func() {
		switch {
		case c.core != nil && c.writer.RenewalDue(c.now()):
			c.store([]decide.Commit{c.core.Idle()}, c.now(), c.prompt)
		case c.core != nil:
			c.prompt()
		case c.standby.Due(c.now()) && !c.fromLog.ready():
			c.takeOver()
		}
	})
}

func (c *coordinator) takeOver() {
	c.view.Await(c.mirror.last)
	cursor := c.log.Head.GetRequestCursor()
	core := decide.New(c.view, c.log, uint64(len(c.world.requests)), c.wall())
	core.SetCommitSize(c.commitSize)
	c.writer = c.standby.Writer(c.now(), c.wall())
	c.commit(c.writer, c.writer.Log(core.Idle(), c.now()), c.now(), func(err error) {
		if errors.Is(err, store.ErrDeposed) {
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
		shift := core.Shift(c.writer.Lead(), c.wall())
		c.writer.Shift(len(shift))
		c.store(shift, c.now(), c.prompt)
	})
}

func (c *coordinator) leads() bool { return c.core != nil && !c.timer.closed }

func (c *coordinator) request(r decide.Request) {
	c.requests.post(c.hop(), func() {
		c.core.Request(r)
		c.prompt()
	})
}

// report is called when a watcher's message is read, which may be long before it is taken in.
func (c *coordinator) report(m proto.Message) {
	report := decide.Report{Message: m, At: c.wall()}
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

func (c *coordinator) prompt() {
	if len(c.timer.steps) == 0 {
		c.timer.post(c.nextStep-c.elapsed, c.step)
	}
}

func (c *coordinator) step() {
	for _, id := range c.core.Wanted() {
		archived, _ := c.world.log.kept[wire.AnswerSubject(id)].Body.(*ebbv1.Accepted)
		c.core.Recall(id, archived)
	}
	if c.fromMirror.takeAll(); !c.writer.Sure(c.now()) {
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

func (c *coordinator) store(commits []decide.Commit, decidedAt time.Time, then func()) {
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

func (c *coordinator) resign(done func()) {
	if !c.leads() {
		done()
		return
	}
	c.writer.Resign()
	c.store([]decide.Commit{c.core.Idle()}, c.now(), done)
}

// answers reports whether it would answer a query at this instant.
func (c *coordinator) answers() bool {
	if !c.leads() || c.frozen || c.busy || !c.writer.Sure(c.now()) {
		return false
	}
	c.fromMirror.takeAll()
	return true
}

func (c *coordinator) status() *ebbv1.StatusReply {
	return c.core.Status(&ebbv1.StatusQuery{}, c.wall())
}

func (c *coordinator) check(node string) *ebbv1.CheckReply {
	return drain.World{View: c.view, Log: c.log, Now: c.wall()}.Check(&ebbv1.CheckQuery{Node: node})
}

// leaders is the coordinators that take themselves for the leader.
func (w *world) leaders() (leaders []*coordinator) {
	for _, p := range w.processes {
		if c, ok := p.service.(*coordinator); ok && c.leads() {
			leaders = append(leaders, c)
		}
	}
	return leaders
}

package simulation

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// coordinatorShell runs the real coordinator loop, with simulated streams and timers in place of those of services/coordinator.
type coordinatorShell struct {
	*process
	loop                     *coordinator.Loop
	fromMirror, fromLog      *lane
	requests, reports, timer *lane
	// decidedAt is when the step was decided whose commits are being stored. It is zero at other times.
	decidedAt time.Time
	// beganAt is when the session began.
	beganAt time.Time
}

func (c *coordinatorShell) begin() {
	config := coordinator.Config{BatchInterval: 20 * ms, CommitSize: c.commitSize}
	*c = coordinatorShell{process: c.process, loop: coordinator.NewLoop(config, &c.standby, c.clock()), beganAt: c.now()}
	c.recoverLog(c.follow)
}

func (c *coordinatorShell) follow() {
	c.fromMirror = c.followMirror(everyRecord, func(u state.MirrorUpdate) { c.handle(coordinator.MirrorRead(u)) })
	c.fromLog = c.followLog(func(u state.LogUpdate) {
		// The coordinator changes records in place, so it needs its own copies.
		for i, r := range u.Records {
			if r.GetHead() == nil {
				u.Records[i] = proto.CloneOf(r)
			}
		}
		c.handle(coordinator.LogRead(u))
	})
	c.tick(func() {
		c.handle(c.ownPolicy())
		c.handle(coordinator.Tick{LogWaiting: c.fromLog.ready()})
	})
}

func (c *coordinatorShell) handle(e coordinator.Event) {
	out := c.loop.Handle(e, c.clock())
	if out.Lead != nil {
		c.note("%s leads", c.name)
		c.fromLog.close()
		c.requests, c.reports, c.timer = c.lane(), c.lane(), c.lane()
		for _, r := range c.world.requests.stored {
			if r.Sequence > out.Lead.RequestCursor {
				c.request(r.Request)
			}
		}
	}
	for _, commit := range out.Committed {
		c.purge(commit.Head.RequestCursor)
	}
	c.scheduleStep(out)
	switch _, stepped := e.(coordinator.CaughtUp); {
	case out.OpenInputs:
		c.handle(coordinator.InputsOpened{MirrorEnd: c.mirror.last, Requests: c.inspectRequests(c.loop.Head().GetRequestCursor())})
	case out.CatchUp:
		archived := map[string]*ebbv1.Accepted{}
		for _, id := range out.Lookup {
			archived[id], _ = c.log.kept[wire.AnswerSubject(id)].Body.(*ebbv1.Accepted)
		}
		c.fromMirror.takeAll()
		c.handle(coordinator.CaughtUp{Archived: archived})
	case out.Commit != nil:
		if stepped {
			c.decidedAt = c.now()
		}
		c.commit(*out.Commit, c.decidedAt, func(head uint64, err error) { c.handle(coordinator.Stored{Sequence: head, Err: err}) })
	case out.Exit:
		c.restart()
	case !c.decidedAt.IsZero():
		// Queries are most likely to show a fault just after a step.
		c.decidedAt = time.Time{}
		c.after(0, c.ask)
	}
}

func (c *coordinatorShell) scheduleStep(out coordinator.Effects) {
	if out.StepAt != nil && len(c.timer.steps) == 0 {
		c.timer.post(out.StepAt.Sub(c.now()), func() { c.handle(coordinator.StepDue{}) })
	}
}

func (c *coordinatorShell) leads() bool { return c.timer != nil && !c.timer.closed }

func (c *coordinatorShell) request(r intake.Request) {
	c.requests.post(c.latency(), func() { c.handle(coordinator.RequestRead(r)) })
}

// report is called when a watcher's message is read, which may be long before the loop gets it.
func (c *coordinatorShell) report(m proto.Message) {
	report := coordinator.Report{Message: m, At: c.wall()}
	for _, r := range c.world.requests.stored {
		if r.Subject == wire.DrainCancel || r.Subject == wire.DrainPause {
			report.LastCancel = r.Sequence
		}
	}
	c.reports.post(0, func() { c.handle(report) })
}

func (c *coordinatorShell) stop() {
	if c.leads() {
		c.handle(coordinator.Stop{})
	} else {
		c.restart()
	}
}

// answers reports whether the coordinator would answer a query at this instant.
func (c *coordinatorShell) answers() bool {
	if !c.leads() || c.frozen || c.busy || !c.loop.MayAct(c.clock()) {
		return false
	}
	c.fromMirror.takeAll()
	return true
}

func (c *coordinatorShell) status() *ebbv1.StatusReply {
	return c.loop.Core().Reporter.Status(&ebbv1.StatusQuery{}, c.wall())
}

func (c *coordinatorShell) check(node string) *ebbv1.CheckReply {
	return c.loop.Core().Reporter.Check(&ebbv1.CheckQuery{Node: node}, c.wall())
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

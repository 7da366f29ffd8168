// Package coordinator is the coordinator without its I/O. [Loop] is the whole process: it stands by, takes the lead,
// and then runs a [Coordinator], whose parts are the subpackages.
package coordinator

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/admission"
	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/core/coordinator/gates"
	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/core/coordinator/lifecycle"
	"github.com/ebb/ebb/internal/core/coordinator/roll"
	"github.com/ebb/ebb/internal/core/coordinator/status"
	"github.com/ebb/ebb/internal/core/coordinator/surge"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// mirrorWait is how long requests and deadlines wait for a stale mirror to recover, as it does soon after a restart.
	mirrorWait = 10 * time.Second
	// Watchers repeat their reports, so one that cannot be handled within reportLife is dropped.
	reportLife = 2 * time.Second
	maxReports = 10_000

	sweepInterval = time.Second
)

// Coordinator makes a leader's decisions, by calling its parts in order.
type Coordinator struct {
	*txn.Txn
	Inbox    *intake.Inbox
	Handler  *intake.Handler
	Reporter *status.Reporter
	Rolls    *roll.Rolls
	Gates    *gates.Gates
	queues   *admission.Queues
	drains   *lifecycle.Drains
	cordons  *lifecycle.Cordons
	moves    *lifecycle.Moves
	surges   *surge.Surges

	// backlog is the sequence of the last request that was waiting when this leader began, or 0.
	backlog uint64
	reports []Report
	resync  state.ResyncCursor
	policy  policyState

	freshAt, sweptAt, expiredAt time.Time
}

// Report is a message from a watcher.
type Report struct {
	Message proto.Message
	// At is when the message was read.
	At time.Time
	// LastCancel is set for a NodesDue. It is the sequence of the last cancel or pause that was stored by then.
	LastCancel uint64
}

// New returns a coordinator for a state that is up to date.
func New(mirror *state.Mirror, stored *state.State, backlog uint64, now time.Time) *Coordinator {
	t := txn.New(state.Snapshot{Mirror: mirror, State: stored, Now: now})
	c := &Coordinator{Txn: t, Gates: gates.New(t), surges: surge.New(t), backlog: backlog, freshAt: now, sweptAt: now}
	c.queues = admission.New(t, c.Gates)
	c.drains, c.cordons, c.moves = lifecycle.New(t, c.surges, c.Gates, c.queues)
	c.queues.Load(c.drains, c.cordons)
	c.Rolls = roll.New(t, c.queues, c.drains, c.cordons, c.Gates)
	c.Inbox, c.Handler = intake.New(t, c.queues, c.drains, c.cordons, c.Rolls, c.Gates)
	c.Reporter = status.New(t, c.Inbox, c.queues, c.Rolls, c.Gates)
	c.Reporter.PolicyNotes = c.PolicyNotes
	return c
}

// ApplyMirror applies an update to the mirror, and tells each part what it has to look at again.
func (c *Coordinator) ApplyMirror(u state.MirrorUpdate, now time.Time) {
	c.Mirror.Apply(u, now, func(nodeID, jobID string) {
		c.drains.MirrorChanged(nodeID, jobID)
		if d := c.State.Drain(nodeID); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED {
			c.drains.Touch(nodeID)
			c.queues.Wake(d.ScheduleId)
		}
		if c.State.Surges.Of(jobID) != nil {
			c.surges.Touch(jobID)
		}
	})
	for _, r := range u.Records {
		c.moves.Touch(cmp.Or(r.GetAlloc().GetId(), r.GetResult().GetAllocId()))
	}
}

// Step decides what can be decided at now, as far as each part's quota allows. The commits are to be stored in order, and each leaves the log consistent.
func (c *Coordinator) Step(now time.Time) []state.LogCommit {
	c.SetTime(now)
	c.Unfinished = false
	fresh := c.Mirror.Fresh(now)
	if fresh {
		c.freshAt = now
	}
	awaitMirror := !fresh && now.Sub(c.freshAt) < mirrorWait
	damage.Settle(c.Txn, c.drains, c.Rolls, c.Gates)
	// The requests that came while nobody led, such as a cancel or a later deadline, are answered before anything else happens.
	if c.Inbox.Answer(awaitMirror); c.Head.RequestCursor < c.backlog {
		return c.Take()
	}
	c.reports = slices.DeleteFunc(c.reports, func(r Report) bool { return now.Sub(r.At) > reportLife })
	if c.drains.Touch(c.Gates.TakeResults()...); fresh {
		c.moves.Retire()
		takeReports(c, c.nodesChanged)
		takeReports(c, c.moves.NoteExits)
		c.drains.Advance()
	}
	quota := c.NewQuota()
	c.reports = slices.DeleteFunc(c.reports, func(r Report) bool {
		m, ok := r.Message.(*ebbv1.NodesDue)
		if ok = ok && !awaitMirror && c.Head.RequestCursor >= r.LastCancel && quota.Take(); ok {
			c.drains.Due(m, r.At)
		}
		return ok
	})
	if fresh {
		c.drains.Advance()
		c.drains.Touch(c.surges.Advance()...)
		takeReports(c, c.moves.Propose)
		c.drains.Advance()
		c.Gates.Grant(c.cordons)
	}
	if c.Rolls.Advance(fresh); fresh {
		c.queues.Admit()
		c.Rolls.Admit()
	}
	c.sweep()
	return c.Take()
}

// takeReports handles and removes the reports of one type. A report waits until the mirror has reached what its watcher saw.
func takeReports[M interface{ GetMirrorSequence() uint64 }](c *Coordinator, handle func(M)) {
	quota := c.NewQuota()
	c.reports = slices.DeleteFunc(c.reports, func(r Report) bool {
		m, ok := r.Message.(M)
		if ok = ok && m.GetMirrorSequence() <= c.Mirror.Sequence && quota.Take(); ok {
			handle(m)
		}
		return ok
	})
}

// nodesChanged acts on the changes that the nodewatcher has reported, if they still hold.
func (c *Coordinator) nodesChanged(m *ebbv1.NodesChanged) {
	for _, node := range m.Nodes {
		if node.Change == rules.NodeChange(c.Snapshot, node.NodeId) {
			c.drains.NodeChanged(node.NodeId, node.Change)
		} else if alert := rules.AlertFor(c.Snapshot, node.NodeId); node.Change == alert.Change {
			c.Handler.Alert(node.NodeId, alert)
		}
		c.Checkpoint()
	}
}

// sweep does the work that no input causes: it looks for what time alone has changed, announces blocked drains, and removes old records.
func (c *Coordinator) sweep() {
	due := c.Now.Sub(c.sweptAt) >= sweepInterval && !c.DryRun
	if due {
		c.resync.Begin(c.State, c.Now)
	}
	// A job's health can also change on nodes that a drain is not told about.
	nodeIDs := c.resync.Due(c.State, c.Now)
	c.drains.Touch(nodeIDs...)
	if c.Reporter.Announce(nodeIDs); !due {
		return
	}
	c.sweptAt = c.Now
	c.Reporter.AnnounceNewStalls()
	c.surges.Touch(c.State.Surges.JobIDs()...)
	if c.Mirror.Fresh(c.Now) {
		c.queues.AwaitReturns()
	}
	for _, scheduleID := range c.queues.Waiting() {
		// Limits change with the size of the cluster, and windows with the time of day.
		c.queues.Wake(scheduleID)
		c.Reporter.AnnounceQueued(c.queues.Next(scheduleID))
	}
	c.Reporter.AnnounceStarting()
	c.noteTagWaits()
	c.Reporter.Count()
	c.Inbox.RetireRequests()
	if c.Now.Sub(c.expiredAt) >= expireInterval {
		c.expiredAt = c.Now
		c.expire()
	}
}

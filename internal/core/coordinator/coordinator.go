// Package coordinator is the coordinator without its I/O: inputs and the time go in, commits come out.
package coordinator

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// patience is how long requests and deadlines wait for a stale mirror to recover,
// as it does soon after a restart, before they are judged by what there is.
const patience = 10 * time.Second

// Coordinator is one term of a leading coordinator. Its log runs ahead of the stored
// one by the commits that Step has returned, so if one fails, the term is over.
type Coordinator struct {
	state.Snapshot
	// Tally is as of the last sweep.
	Tally Tally
	out   outbox

	requests []waitingRequest
	// recalled has, by request id, what the archive has: nil for nothing.
	recalled map[string]*ebbv1.Accepted
	// backlog is the last request that was stored when the term began.
	backlog uint64
	reports []Report

	queues  map[string][]string // schedule id: its scheduled nodes, in order
	running map[string]int      // schedule id: its started drains
	// holding is the schedules that have nodes away, and cordoning has those nodes of each that may lack their early cordon.
	holding   state.IDs
	cordoning map[string][]string
	memo      memo
	// admitAt is when time alone may next let a drain start.
	admitAt time.Time
	// settling has, for a job, the nodes that may be waiting for its replacements.
	settling map[string]state.IDs
	// stalled has each node whose drain stood still when the rota last came to it.
	stalled map[string]stall
	rota    state.ResyncCursor

	dirtyNodes, dirtyMoves, dirtySurges, dirtyQueues, urgent state.IDs

	began, freshAt, sweptAt, expiredAt time.Time
}

// New begins a term on a log that is up to date. backlog is the sequence of the
// last request that awaits an answer, or 0.
func New(view *state.Mirror, log *state.State, backlog uint64, now time.Time) *Coordinator {
	c := &Coordinator{
		Snapshot: state.Snapshot{Mirror: view, State: log, Now: now},
		out:      newOutbox(log.Head, now),
		backlog:  backlog,
		queues:   map[string][]string{}, running: map[string]int{}, settling: map[string]state.IDs{},
		dirtyNodes: state.IDs{}, dirtyMoves: state.IDs{}, dirtyQueues: state.IDs{}, urgent: state.IDs{},
		holding: state.IDs{}, cordoning: map[string][]string{}, recalled: map[string]*ebbv1.Accepted{},
		stalled: map[string]stall{}, dirtySurges: state.IDs{},
		began: now, freshAt: now, sweptAt: now,
	}
	c.rebuildQueues()
	c.dirtyNodes.Add(log.HeldNodes()...)
	for node := range view.Nodes() {
		if node.LateCordon {
			c.dirtyNodes.Add(node.Id)
		}
	}
	c.dirtySurges.Add(log.Surges.JobIDs()...)
	for _, move := range log.Moves() {
		c.dirtyMoves.Add(move.AllocId)
	}
	return c
}

// SetPolicy makes this the policy, with the next commit. It must be one that compiles.
func (c *Coordinator) SetPolicy(policy *ebbv1.Policy) {
	if policy = cmp.Or(policy, &ebbv1.Policy{}); !proto.Equal(policy, cmp.Or(c.State.Policy.Policy, &ebbv1.Policy{})) {
		c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Policy{Policy: policy}})
	}
}

// ApplyMirror takes in an update of the mirror.
func (c *Coordinator) ApplyMirror(u state.MirrorUpdate, now time.Time) {
	c.Mirror.Apply(u, now, func(nodeID, jobID string) {
		if c.State.Hold(nodeID) != nil || c.Mirror.Node(nodeID).GetLateCordon() {
			c.dirtyNodes.Add(nodeID)
		}
		if d := c.State.Drain(nodeID); d.GetPhase() == ebbv1.Phase_PHASE_SCHEDULED {
			c.dirtyNodes.Add(nodeID)
			c.dirtyQueues.Add(d.ScheduleId)
		}
		for waiting := range c.settling[jobID] {
			c.dirtyNodes.Add(waiting)
		}
		if c.State.Surges.Of(jobID) != nil {
			c.dirtySurges.Add(jobID)
		}
	})
	for _, r := range u.Records {
		for _, allocID := range []string{r.GetAlloc().GetId(), r.GetResult().GetAllocId()} {
			if c.State.InFlight(allocID) {
				c.dirtyMoves.Add(allocID)
			}
		}
	}
}

// Step decides all that can be decided at now. The commits are to be stored in order.
// Each leaves the log consistent, and the last brings it level with this coordinator.
func (c *Coordinator) Step(now time.Time) []state.LogCommit {
	c.Now, c.memo = now, memo{}
	fresh := c.Mirror.Fresh(now)
	if fresh {
		c.freshAt = now
	}
	c.answerRequests()
	// What was asked while nobody led, such as a cancel or a later deadline, comes first.
	if c.out.head.RequestCursor < c.backlog {
		return c.out.take()
	}
	if fresh {
		c.retireMoves()
		c.takeReports(c.nodesChanged, c.allocsMigrated)
		c.advanceDirty()
	}
	c.takeReports(c.nodesDue)
	if fresh {
		c.advanceDirty()
		c.advanceSurges()
		c.takeReports(c.allocsProposed)
		c.advanceDirty()
		c.admit()
	}
	c.sweep()
	return c.out.take()
}

// Idle is a commit that changes nothing, with which to renew the lease.
func (c *Coordinator) Idle() state.LogCommit { return state.LogCommit{Head: c.out.snapshotHead()} }

// waitingForMirror reports whether the mirror is stale, and not for long yet.
func (c *Coordinator) waitingForMirror() bool {
	return !c.Mirror.Fresh(c.Now) && c.Now.Sub(c.freshAt) < patience
}

func (c *Coordinator) stamp() *timestamppb.Timestamp { return timestamppb.New(c.Now) }

// write makes r part of the log and of the next commit. What r points to may go on
// changing until that commit is sealed.
func (c *Coordinator) write(r *ebbv1.LogRecord) {
	c.State.Put(r)
	c.out.write(r)
}

// saveDrain also keeps the due time in step with whatever has changed.
func (c *Coordinator) saveDrain(d *ebbv1.Drain) {
	d.DueAt = c.due(d)
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: d}})
}

func (c *Coordinator) due(d *ebbv1.Drain) *timestamppb.Timestamp {
	if !state.Started(d) {
		return nil
	}
	if due := rules.DueAt(c.Snapshot, d); !due.IsZero() {
		return timestamppb.New(due)
	}
	return nil
}

// progress saves a drain that has got somewhere, and has it looked at again.
func (c *Coordinator) progress(d *ebbv1.Drain) {
	d.AdvancedAt = c.stamp()
	c.saveDrain(d)
	c.dirtyNodes.Add(d.Node.Id)
}

// Package bridge is the bridge without its I/O. [Loop] is the whole process: it stands by, takes the lead, and then runs
// a [Bridge], which turns the cluster's reports into commits to the mirror, and the log's transitions into calls on the cluster.
package bridge

import (
	"cmp"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Bridge makes a leader's decisions. Each kind of call on the cluster has a worker that owns its own tasks.
type Bridge struct {
	*mirrorWriter
	observer   *observer
	steps      *steps
	exclusions *exclusions
	moves      *moves
	surges     *surges
	conditions *conditions
	refresh    *refresh
	steering   *steering
	statuses   *statuses
	events     *clusterEvents
	// workers is in order of priority. A refresh and node steps go first, since they are few and a whole request or drain waits for each.
	workers []worker
	// sweptAt is when the workers last had a tick.
	sweptAt time.Time
}

// sweepTimePerTask spaces the workers' ticks when there are thousands of tasks. Each tick looks at all of them, which takes about 2µs each.
const sweepTimePerTask = 50 * time.Microsecond

type worker interface {
	// next returns a call that is allowed now, or nil.
	next() *Call
	// tick has the calls that failed or had to wait considered again.
	tick()
}

// newBridge begins to lead, on a mirror and a state that are up to date. With adopt, it accepts a mirror of another cluster.
func newBridge(mirror *state.Mirror, stored *state.State, adopt bool, now time.Time) *Bridge {
	w := newMirrorWriter(state.Snapshot{Mirror: mirror, State: stored, Now: now})
	b := &Bridge{
		mirrorWriter: w,
		exclusions:   &exclusions{mirrorWriter: w, tasks: map[string]*attempt{}},
		moves:        &moves{mirrorWriter: w, tasks: map[string]*attempt{}, refused: map[string]refusal{}, stopping: map[string]bool{}},
		conditions:   &conditions{mirrorWriter: w, serials: map[string]uint64{}, running: map[string]bool{}, retryAt: map[string]time.Time{}},
	}
	b.events = &clusterEvents{mirrorWriter: w}
	b.moves.events = b.events
	b.moves.capacity = &capacity{mirrorWriter: w, moves: b.moves}
	b.steps = &steps{mirrorWriter: w, moves: b.moves, exclusions: b.exclusions, tasks: map[string]*stepTask{}}
	b.surges = &surges{mirrorWriter: w, capacity: b.moves.capacity, tasks: map[string]*surgeTask{}}
	b.refresh = &refresh{mirrorWriter: w}
	b.steering = &steering{mirrorWriter: w, tasks: map[string]*markTask{}}
	b.statuses = &statuses{mirrorWriter: w, tasks: map[string]*statusTask{}}
	b.workers = []worker{b.refresh, b.steps, b.exclusions, b.moves, b.surges, b.conditions, b.steering, b.statuses, b.moves.capacity, b.events}
	b.observer = &observer{
		mirrorWriter: w, steps: b.steps, exclusions: b.exclusions, moves: b.moves, surges: b.surges, steering: b.steering, statuses: b.statuses,
		adopt: adopt, vanished: map[string]bool{}, deleted: map[string]bool{},
	}
	for _, a := range mirror.Unhealthy() {
		if a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED {
			b.observer.vanished[a.Id] = true
		}
	}
	b.inherit()
	return b
}

// tick does the work that only time causes: retries, and removing allocs that vanished long enough ago.
func (b *Bridge) tick(now time.Time) {
	b.lagging, b.resuming = max(b.lagging-1, 0), max(b.resuming-1, 0)
	b.advance(now)
	b.Mirror.Repack(now)
	b.observer.forgetVanished()
	if now.Sub(b.sweptAt).Abs() < time.Duration(len(b.steps.tasks)+len(b.moves.tasks))*sweepTimePerTask {
		return
	}
	b.sweptAt = now
	for _, w := range b.workers {
		w.tick()
	}
}

// next returns the next call that the rules allow at now, or nil.
func (b *Bridge) next(now time.Time) *Call {
	if b.advance(now); b.Problem(now) != "" {
		return nil
	}
	for _, w := range b.workers {
		if call := w.next(); call != nil {
			return call
		}
	}
	return nil
}

// finish takes in what a call returned.
func (b *Bridge) finish(call *Call, err error, now time.Time) {
	b.advance(now)
	call.done(err)
}

// finalCommit returns a leader's last commit. Its head tells the next leader whether any call may still take effect.
func (b *Bridge) finalCommit() state.MirrorCommit {
	head := b.head("the bridge has shut down")
	head.Quiet = b.steps.quiet() && b.surges.quiet()
	return state.MirrorCommit{Head: head}
}

// applyLog takes in an update of the log.
func (b *Bridge) applyLog(u state.LogUpdate) {
	b.State.Apply(u, nil)
	b.refresh.track()
	for _, r := range u.Records {
		if hold := r.GetHold(); hold != nil {
			b.steps.track(hold.NodeId)
			b.statuses.track(hold.NodeId)
		} else if g := r.GetGate(); g != nil {
			b.steps.reconsider(g.Node.GetId())
			b.statuses.track(g.Node.GetId())
		} else if move := r.GetMove(); move != nil {
			b.moves.track(move.AllocId)
		} else if surge := r.GetSurge(); surge != nil {
			b.surges.track(surge.JobId)
		} else if d := r.GetDrain(); d != nil {
			b.conditions.track(d.Node.GetId())
			b.events.track(d.Node.GetId())
			b.exclusions.track(d.Node.GetId())
			b.statuses.track(d.Node.GetId())
		} else if n := r.GetRollNode(); n != nil {
			b.steering.track(n.Node.GetId())
		} else if roll := r.GetRoll(); roll != nil {
			b.steering.trackRoll(roll.Request.GetId())
		} else if alarm := r.GetAlarm(); alarm != nil {
			b.statuses.track(alarm.NodeId)
		} else if r.GetPolicy() != nil {
			for _, nodeID := range b.Mirror.NodeIDs() {
				b.exclusions.track(nodeID)
				b.statuses.track(nodeID)
			}
		}
	}
}

// inherit tracks the transitions that the log has when this leader begins. An earlier leader may have been making any of their calls.
func (b *Bridge) inherit() {
	b.refresh.track()
	wanted := map[uint64]bool{b.State.Refresh.GetSerial(): true}
	for _, move := range b.State.Moves() {
		b.moves.inherit(move.AllocId)
		wanted[move.Serial] = true
	}
	for _, nodeID := range b.State.HeldNodes() {
		b.steps.inherit(b.State.Hold(nodeID))
		wanted[b.State.Hold(nodeID).Step.GetSerial()] = true
	}
	for _, jobID := range b.State.Surges.JobIDs() {
		b.surges.inherit(jobID)
		wanted[b.State.Surges.Of(jobID).Serial] = true
	}
	for _, nodeID := range b.Mirror.NodeIDs() {
		b.exclusions.track(nodeID)
		b.steering.track(nodeID)
		b.statuses.track(nodeID)
	}
	for _, a := range b.Mirror.Unplaceable() {
		b.moves.capacity.queue.push(a.Id)
	}
	for _, d := range b.State.Drains() {
		b.conditions.track(d.Node.Id)
		b.events.track(d.Node.Id)
		wanted[d.Notice] = true
	}
	bySerial := func(a, b *ebbv1.Result) int { return cmp.Compare(a.Serial, b.Serial) }
	for _, result := range slices.SortedFunc(b.Mirror.Results(), bySerial) {
		if !wanted[result.Serial] {
			b.clearResult(result.Serial)
		}
	}
}

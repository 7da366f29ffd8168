package bridge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// CallTimeout bounds one call on the cluster.
	CallTimeout = 10 * time.Second
	// doubtWindow is how long after it was made a call that gave no answer may yet take effect.
	doubtWindow = time.Minute
	// retryDelay follows a call that failed, and repeatDelay one that worked and has no visible effect.
	retryDelay  = time.Second
	repeatDelay = 5 * time.Second
	maxDetail   = 1000
)

// Call is a call on the cluster that has been cleared, and is to be made at once.
type Call struct {
	// What is the action, for logs.
	What            string
	NodeID, AllocID string

	do   func(context.Context, driver.Driver) error
	done func(error)
}

// Do makes the call. It touches nothing of the bridge's, so it may run alongside it.
func (c Call) Do(ctx context.Context, drv driver.Driver) error { return c.do(ctx, drv) }

// Next clears the next call against all that is known at now. Node steps go first:
// they are few, and each has a whole drain waiting for it. Notices and second looks for room go last.
func (b *Bridge) Next(now time.Time) (Call, bool) {
	b.advance(now)
	if b.Problem(now) != "" {
		return Call{}, false
	}
	for nodeID, ok := b.stepQueue.pop(); ok; nodeID, ok = b.stepQueue.pop() {
		if call := b.considerStep(nodeID); call != nil {
			return *call, true
		}
	}
	for nodeID, ok := b.exclusionQueue.pop(); ok; nodeID, ok = b.exclusionQueue.pop() {
		if call := b.considerExclusion(nodeID); call != nil {
			return *call, true
		}
	}
	for allocID, ok := b.moveQueue.pop(); ok; allocID, ok = b.moveQueue.pop() {
		if call := b.considerMove(allocID); call != nil {
			return *call, true
		}
	}
	for jobID, ok := b.surgeQueue.pop(); ok; jobID, ok = b.surgeQueue.pop() {
		if call := b.considerSurge(jobID); call != nil {
			return *call, true
		}
	}
	if call, ok := b.nextNotice(); ok {
		return call, true
	}
	return b.nextLookForRoom()
}

// Finish takes in what a call's Do returned.
func (b *Bridge) Finish(call Call, err error, now time.Time) {
	b.advance(now)
	call.done(err)
}

// ApplyLog takes in an update of the log.
func (b *Bridge) ApplyLog(u state.LogUpdate) {
	b.State.Apply(u, func(string, string) {})
	for _, r := range u.Records {
		if hold := r.GetHold(); hold != nil {
			b.trackStep(hold.NodeId)
		} else if move := r.GetMove(); move != nil {
			b.trackMove(move.AllocId)
		} else if surge := r.GetSurge(); surge != nil {
			b.trackSurge(surge.JobId)
		} else if d := r.GetDrain(); d != nil {
			b.trackNotice(d.Node.GetId())
			b.trackExclusion(d.Node.GetId())
		}
	}
}

// inherit takes up the transitions that the log has at the start of a term.
// An earlier bridge may have been making any of their calls.
func (b *Bridge) inherit() {
	wanted := map[uint64]bool{}
	for _, move := range b.State.Moves() {
		b.trackMove(move.AllocId)
		b.moves[move.AllocId].doubtUntil = b.Now.Add(doubtWindow)
		wanted[move.Serial] = true
	}
	for _, nodeID := range b.State.HeldNodes() {
		b.inheritStep(b.State.Hold(nodeID))
		wanted[b.State.Hold(nodeID).Step.GetSerial()] = true
	}
	for _, jobID := range b.State.Surges.JobIDs() {
		b.inheritSurge(jobID)
		wanted[b.State.Surges.Of(jobID).Serial] = true
	}
	for _, nodeID := range b.Mirror.NodeIDs() {
		b.trackExclusion(nodeID)
	}
	for _, a := range b.Mirror.Unplaceable() {
		b.cramped.push(a.Id)
	}
	for _, d := range b.State.Drains() {
		b.trackNotice(d.Node.Id)
		wanted[d.Notice] = true
	}
	bySerial := func(a, b *ebbv1.Result) int { return cmp.Compare(a.Serial, b.Serial) }
	for _, result := range slices.SortedFunc(b.Mirror.Results(), bySerial) {
		if !wanted[result.Serial] {
			b.clearResult(result.Serial)
		}
	}
}

// attempt is the calls made for one transition.
type attempt struct {
	serial    uint64
	running   bool
	notBefore time.Time
	// doubtUntil is how long a change that was asked for may yet show in the cluster.
	doubtUntil time.Time
}

func (a *attempt) ready(now time.Time) bool { return !a.running && !now.Before(a.notBefore) }

// start notes a call, and returns what is to be told how it went. A call that changes
// the cluster leaves doubt, unless it certainly had no effect.
func (b *Bridge) start(a *attempt, changes bool) (finish func(error)) {
	doubt := a.doubtUntil
	a.running = true
	if changes {
		a.doubtUntil = b.Now.Add(CallTimeout + doubtWindow)
	}
	return func(err error) {
		a.running, a.notBefore = false, b.Now.Add(retryDelay)
		if err == nil {
			a.notBefore = b.Now.Add(repeatDelay)
		} else if void(err) {
			a.doubtUntil = doubt
		}
		if later, ok := errors.AsType[driver.LaterError](err); ok {
			a.notBefore = b.Now.Add(backOff(1, false, later.After))
		}
	}
}

// void reports whether a call that failed so certainly had no effect.
func void(err error) bool {
	kinds := []error{driver.ErrRefused, driver.ErrUnreachable, driver.ErrHeld, driver.ErrNoCapacity, driver.ErrJobChanged}
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// report writes a result, unless it says the same as the last. That a node was deleted empty is the last word.
func (b *Bridge) report(result *ebbv1.Result) {
	result.Detail = words.Clip(result.Detail, maxDetail)
	old := b.Mirror.Result(result.Serial)
	if old.GetDeletedEmpty() || old.GetOutcome() == result.Outcome && old.Detail == result.Detail && !result.DeletedEmpty {
		return
	}
	result.Since = cmp.Or(old.GetSince(), timestamppb.New(b.Now))
	b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Result{Result: result}})
}

func (b *Bridge) clearResult(serial uint64) {
	if old := b.Mirror.Result(serial); old != nil {
		b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Result{Result: &ebbv1.Result{Serial: serial}}, Removed: true})
	}
}

func outcomeOf(err error) ebbv1.Outcome {
	if errors.Is(err, driver.ErrRefused) {
		return ebbv1.Outcome_OUTCOME_REFUSED
	}
	return ebbv1.Outcome_OUTCOME_RETRYING
}

// queue is ids in the order in which they came, each at most once.
type queue struct {
	ids    []string
	queued state.IDs
}

func (q *queue) push(id string) {
	if q.queued == nil {
		q.queued = state.IDs{}
	}
	if !q.queued.Has(id) {
		q.queued.Add(id)
		q.ids = append(q.ids, id)
	}
}

func (q *queue) pop() (id string, ok bool) {
	if len(q.ids) == 0 {
		return "", false
	}
	id, q.ids = q.ids[0], q.ids[1:]
	delete(q.queued, id)
	return id, true
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

package coordinator

import (
	"math"
	"time"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// DryRun is a leading Loop whose commits are never stored. It has no lease and does not sweep, so its time may pass in large steps.
type DryRun struct {
	*Coordinator
	loop *Loop
}

// NewDryRun takes over a mirror and a state that nothing else uses.
func NewDryRun(mirror *state.Mirror, stored *state.State, now time.Time) DryRun {
	c := New(mirror, stored, 0, now)
	c.CommitSize, c.DryRun = math.MaxInt, true
	return DryRun{c, &Loop{core: c}}
}

// Handle takes in an event at the dry run's present time, and returns what that has committed.
func (r DryRun) Handle(e Event) []state.LogCommit {
	return r.loop.Handle(e, lease.Now{Monotonic: r.Now, Wall: r.Now}).Committed
}

// NextAdmissions returns when time alone may next let a drain start, and a node of a roll. Either may be zero.
func (r DryRun) NextAdmissions() []time.Time {
	return []time.Time{r.queues.NextAdmission(), r.Rolls.NextWake()}
}

// BlockersAt returns what an open drain waits for at some time.
func (r DryRun) BlockersAt(d *ebbv1.Drain, at time.Time) []*ebbv1.Blocker {
	defer r.SetTime(r.Now)
	r.SetTime(at)
	return r.Reporter.Blockers(d)
}

// Restore puts a node back in service, if its cordon is ebb's.
func (r DryRun) Restore(nodeID string) {
	if hold := r.State.Hold(nodeID); hold.GetOwned() {
		r.cordons.Restore(hold, "")
	}
}

// Abandon ends a drain that would never end by itself, and leaves its cordon.
func (r DryRun) Abandon(d *ebbv1.Drain) { r.drains.Cancel(d, "", true) }

package coordinator

import (
	"math"
	"time"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Chosen is the nodes of a request in the order in which they would start, or the cause for which it would be rejected.
func (c *Coordinator) Chosen(r *ebbv1.DrainRequest, now time.Time) ([]*ebbv1.Node, error) {
	c.Now = now
	if err := rules.CheckFeatures(c.Snapshot, r); err != nil {
		return nil, err
	}
	return c.choose(r, &ebbv1.Accepted{})
}

// DryRun is a coordinator whose decisions are only tried out. Its commits share memory with
// its log and have no events, and it never sweeps, so time may pass in leaps.
type DryRun struct{ *Coordinator }

// NewDryRun takes over a view and a log that nothing else uses.
func NewDryRun(view *state.Mirror, log *state.State, now time.Time) DryRun {
	c := New(view, log, 0, now)
	c.out.limit, c.out.unstored = math.MaxInt, true
	return DryRun{c}
}

// Accept carries out a request.
func (u DryRun) Accept(r *ebbv1.DrainRequest) (*ebbv1.Accepted, error) {
	answer := &ebbv1.Accepted{RequestId: r.Id}
	return answer, u.schedule(r, answer)
}

// NextAdmission is when time alone may next let a drain start, or zero.
func (u DryRun) NextAdmission() time.Time { return u.admitAt }

// Holding is what an open drain waits for at some time.
func (u DryRun) Holding(d *ebbv1.Drain, at time.Time) []*ebbv1.Blocker {
	defer func(now time.Time) { u.Now = now }(u.Now)
	u.Now = at
	return u.blockers(d)
}

// Restore puts a node back in service, if its cordon is ebb's.
func (u DryRun) Restore(nodeID string) {
	if hold := u.State.Hold(nodeID); hold.GetOwned() {
		u.putBack(hold, "")
	}
}

// Abandon ends a drain that would never end by itself, and leaves its cordon.
func (u DryRun) Abandon(d *ebbv1.Drain) { u.cancelDrain(d, "", true) }

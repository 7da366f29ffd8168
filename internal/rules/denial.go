package rules

// Denial is the set of reasons why an alloc may not be stopped now. The zero Denial allows the stop.
type Denial uint

// The reasons. A budget is consulted only when no reason above OverBudget applies.
const (
	// AlreadyStopping: the alloc is terminating, or its move is in flight.
	AlreadyStopping Denial = 1 << iota
	// NotItsTurn: its drain stops nothing now, or does not stop this alloc, or has to stop others first.
	NotItsTurn
	// BatchMayFinish: it is batch work, which runs until the deadline.
	BatchMayFinish
	// ClusterDraining: the cluster's own drainer is emptying its node.
	ClusterDraining
	// RollingOut: its job is being deployed.
	RollingOut
	// Obstructed: the cluster would refuse the stop, for the cause in the alloc's Obstacle.
	Obstructed
	// NoCapacity: its replacement could not be placed.
	NoCapacity
	// PinnedToNode: its replacement could run on no other node.
	PinnedToNode
	// OwnCopyMoving: it is one of ebb's own copies, and another of those is still moving.
	OwnCopyMoving
	// NodeGated: a step at the point "cordoned" has not passed on its node.
	NodeGated
	// UnknownStep: its job names a move step that the policy does not have.
	UnknownStep
	// StepFailed: its move step has failed.
	StepFailed
	// OutsideWindow: its job's window is closed, or is not valid.
	OutsideWindow
	// OverBudget: its budget has no copy to spare, or it is its owner's last healthy copy.
	OverBudget
	// NoSlotForRunning: it is a bad copy that still runs, and its budget has no free slot.
	NoSlotForRunning
	// AwaitsSurge: its job has to keep its full count, and no extra copy is healthy yet.
	AwaitsSurge
	// AwaitsStep: its move step has not passed. This reason is given only when no other applies.
	AwaitsStep
)

// Has reports whether any of these reasons applies.
func (d Denial) Has(reasons Denial) bool { return d&reasons != 0 }

// unless returns d, or the zero Denial if the stop is allowed.
func (d Denial) unless(allowed bool) Denial {
	if allowed {
		return 0
	}
	return d
}

package rules

import (
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// neededWait is the least time that a drain waits while the cluster still needs a node whose allocs have exited.
// Force cannot speed up a disk's copy or a volume's release, so a deadline ends the wait only after this long.
const neededWait = 15 * time.Minute

// NeededTooLong returns what the cluster still needs d's node for, if d has waited so long that it has to fail. Otherwise it returns "".
func NeededTooLong(snap state.Snapshot, d *ebbv1.Drain) string {
	step := snap.State.Hold(d.Node.Id).GetStep()
	result := snap.Mirror.Result(step.GetSerial())
	if !result.GetNodeNeeded() || d.PausedAt != nil || !snap.Reached(d.Deadline) || snap.Now.Sub(step.At.AsTime()) < neededWait {
		return ""
	}
	return result.Detail
}

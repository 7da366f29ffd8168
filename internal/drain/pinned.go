package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// MaxLandings is how often a job may land on a cordoned node before the drain stops moving it.
const MaxLandings = 3

// maxReturnCauses is how many returning jobs an ending explains in full.
const maxReturnCauses = 3

// pinnedService reports whether a would be replaced, and only on its own node.
func (w World) pinnedService(a *ebbv1.Alloc) bool {
	if a.PinnedBy == "" || Going(a) {
		return false
	}
	job := w.View.Job(a.JobId)
	return job.Class == ebbv1.Class_CLASS_SERVICE && job.Count > 0
}

// Pinned reports whether an alloc stays because its replacement could run on no other node. A bad copy that does not run has nothing to lose.
func (w World) Pinned(a *ebbv1.Alloc) bool {
	return w.pinnedService(a) && w.checksRoomFor(a) && (w.Standing(a) != Bad || a.Running)
}

// Returns returns a test for the allocs that d does not stop, because another would take their place on the node.
// The rest leaves as if they were not there, and then d fails.
func (w World) Returns(d *ebbv1.Drain) func(*ebbv1.Alloc) bool {
	var landed map[string]bool
	for _, departure := range d.Departures {
		if departure.Landing >= MaxLandings && !departure.Left {
			if landed == nil {
				landed = map[string]bool{}
			}
			landed[departure.Alloc.Id] = true
		}
	}
	return func(a *ebbv1.Alloc) bool { return landed[a.Id] && !Going(a) || a.IgnoresCordon && w.pinnedService(a) }
}

// OnlyReturning says why d has to fail, if all that is left of its present stage would come back. Otherwise it is empty.
func (w World) OnlyReturning(d *ebbv1.Drain) string {
	returns := w.Returns(d)
	var returning []*ebbv1.Alloc
	for _, a := range w.Remaining(d) {
		switch {
		case RankOf(w.View.Job(a.JobId)).Stage > d.Stage:
		case !returns(a):
			return ""
		default:
			returning = append(returning, a)
		}
	}
	slices.SortStableFunc(returning, func(a, b *ebbv1.Alloc) int { return strings.Compare(a.JobId, b.JobId) })
	var causes, others []string
	for _, copies := range GroupBy(returning, (*ebbv1.Alloc).GetJobId) {
		if len(causes) < maxReturnCauses {
			causes = append(causes, w.returnWords(copies[0]))
		} else {
			others = append(others, w.View.Job(copies[0].JobId).Name)
		}
	}
	if len(others) > 0 {
		causes = append(causes, "These would come back too: "+words.List(others))
	}
	return strings.Join(causes, ". ")
}

func (w World) returnWords(a *ebbv1.Alloc) string {
	job := w.View.Job(a.JobId)
	if a.IgnoresCordon && w.pinnedService(a) {
		return fmt.Sprintf("%s is pinned to %s by %s, and the cordon does not keep it off, so it would come back; unpin %s, or scale it to 0",
			allocWords(a), w.View.Node(a.NodeId).GetName(), a.PinnedBy, job.Name)
	}
	remedy := "keep it off the node, or stop it"
	if a.IgnoresCordon {
		remedy = "remove its toleration of the cordon, or stop it"
	}
	return fmt.Sprintf("%s has landed on the cordoned node %d times, last as %s; %s", job.Name, MaxLandings, allocWords(a), remedy)
}

func (w World) pinWords(a *ebbv1.Alloc) string {
	return fmt.Sprintf("%s is pinned to %s by %s, so it cannot come back on another node", allocWords(a), w.View.Node(a.NodeId).GetName(), a.PinnedBy)
}

func (w World) returnBlocker(d *ebbv1.Drain, allocs []*ebbv1.Alloc) *ebbv1.Blocker {
	message := w.returnWords(allocs[0]) + ". The drain fails when the rest has left"
	return w.naming(&ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_RETURNS, Since: d.StartedAt, Message: message}, allocs...)
}

func (w World) pinBlocker(d *ebbv1.Drain, allocs []*ebbv1.Alloc) *ebbv1.Blocker {
	message := w.pinWords(allocs[0]) + ". " + cmp.Or(allocs[0].Unpin, "Unpin it") +
		w.withoutRoomCheck(allocs[0], ", or drain with --no-room-check to leave it down until the node is back")
	return w.naming(&ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_PINNED, Since: d.StartedAt, Message: message}, allocs...)
}

// PinWarnings names the pinned allocs on the node of a drain that may not have started yet.
func (w World) PinWarnings(d *ebbv1.Drain) (warnings []string) {
	// Which allocs a selector takes is known only once the node is cordoned.
	if d.PodSelector != "" {
		return nil
	}
	for _, a := range w.View.OnNode(d.Node.Id) {
		if w.pinnedService(a) {
			warnings = append(warnings, w.pinWords(a))
		}
	}
	return warnings
}

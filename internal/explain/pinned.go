package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxReturnCauses is how many returning jobs an ending explains in full.
const maxReturnCauses = 3

func describeReturn(snap state.Snapshot, a *ebbv1.Alloc) string {
	job := snap.Mirror.Job(a.JobId)
	if a.IgnoresCordon && rules.PinnedService(snap, a) {
		return fmt.Sprintf("%s is pinned to %s by %s, and the cordon does not keep it off, so it would come back; unpin %s, or scale it to 0",
			allocName(a), snap.Mirror.Node(a.NodeId).GetName(), a.PinnedBy, snap.JobWords(job.Name))
	}
	remedy := "keep it off the node, or stop it"
	if a.IgnoresCordon {
		remedy = "remove its toleration of the cordon, or stop it"
	}
	return fmt.Sprintf("%s has landed on the cordoned node %d times, last as %s; %s", snap.JobWords(job.Name), rules.MaxLandings, allocName(a), remedy)
}

func describePin(snap state.Snapshot, a *ebbv1.Alloc) string {
	return fmt.Sprintf("%s is pinned to %s by %s, so it cannot come back on another node", allocName(a), snap.Mirror.Node(a.NodeId).GetName(), a.PinnedBy)
}

func returnBlocker(snap state.Snapshot, d *ebbv1.Drain, allocs []*ebbv1.Alloc) *ebbv1.Blocker {
	message := describeReturn(snap, allocs[0]) + ". The drain fails when the rest has left"
	return withAllocs(snap, &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_RETURNS, Since: d.StartedAt, Message: message}, allocs...)
}

func pinBlocker(snap state.Snapshot, d *ebbv1.Drain, allocs []*ebbv1.Alloc) *ebbv1.Blocker {
	message := describePin(snap, allocs[0]) + ". " + cmp.Or(allocs[0].Unpin, "Unpin it") +
		unlessPartOfEbb(snap, allocs[0], ", or drain with --no-room-check to leave it down until the node is back")
	return withAllocs(snap, &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_PINNED, Since: d.StartedAt, Message: message}, allocs...)
}

// PinWarnings names the pinned allocs on the node of a drain that may not have started yet.
func PinWarnings(snap state.Snapshot, d *ebbv1.Drain) (warnings []string) {
	// ebb knows which allocs match a pod selector only once the node is cordoned.
	if len(d.PodSelectors) > 0 {
		return nil
	}
	for _, a := range snap.Mirror.OnNode(d.Node.Id) {
		if rules.PinnedService(snap, a) {
			warnings = append(warnings, describePin(snap, a))
		}
	}
	return warnings
}

// capacityBlocker lists the allocs of one job that have no capacity, and explains the first.
func capacityBlocker(snap state.Snapshot, allocs []*ebbv1.Alloc, since *timestamppb.Timestamp) *ebbv1.Blocker {
	a := allocs[0]
	format := "there is no capacity to replace %s: %s. It moves when there is"
	if a.NotRecreated {
		format = "%s would not be recreated: %s. It moves when that changes"
	}
	format += unlessPartOfEbb(snap, a, ", or with --no-room-check, which leaves it down until then")
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_NO_ROOM, since, fmt.Sprintf(format, allocName(a), a.NoRoom))
	blocker.WaitingHelps = hasCopyInTransition(snap, a.JobId, a.Id)
	return withAllocs(snap, blocker, allocs...)
}

// unlessPartOfEbb returns the advice to skip the capacity check, or nothing if that would stop one of ebb's own pods without a replacement.
func unlessPartOfEbb(snap state.Snapshot, a *ebbv1.Alloc, advice string) string {
	if snap.Mirror.Job(a.JobId).PartOfEbb {
		return ""
	}
	return advice
}

// hasCopyInTransition reports whether a job has a copy, other than the given one, that is starting or stopping. The job's blocker may end when that
// is over.
func hasCopyInTransition(snap state.Snapshot, jobID, except string) bool {
	return slices.ContainsFunc(snap.Mirror.OfJob(jobID), func(a *ebbv1.Alloc) bool {
		starting := a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY && rules.HealthOf(snap, a) == rules.Unproven && a.NoRoom == ""
		return a.Id != except && (starting || rules.HealthOf(snap, a) == rules.Stopping)
	})
}

// OnlyReturning returns the message of a drain that fails because these allocs would come back. See rules.OnlyReturning.
func OnlyReturning(snap state.Snapshot, returning []*ebbv1.Alloc) string {
	slices.SortStableFunc(returning, func(a, b *ebbv1.Alloc) int { return strings.Compare(a.JobId, b.JobId) })
	var causes, others []string
	for _, copies := range state.GroupBy(returning, (*ebbv1.Alloc).GetJobId) {
		if len(causes) < maxReturnCauses {
			causes = append(causes, describeReturn(snap, copies[0]))
		} else {
			others = append(others, snap.JobWords(snap.Mirror.Job(copies[0].JobId).Name))
		}
	}
	if len(others) > 0 {
		causes = append(causes, "These would come back too: "+words.List(others))
	}
	return strings.Join(causes, ". ")
}

package status

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// stallWait is how long a drain may make no progress before drain.blocked says why.
	// A drain that waiting will not help is announced at once.
	stallWait = 5 * time.Second
	// maxNewStalls bounds the work of one AnnounceNewStalls, so that it ends well within the lease.
	maxNewStalls = 1000
	// These bound the blockers that a drain's record keeps for the bridge.
	maxShown      = 5
	maxShownBytes = 400
)

// Announce emits drain.blocked where the blockers have changed, for the drains of these nodes.
func (rp *Reporter) Announce(nodeIDs []string) {
	for _, nodeID := range nodeIDs {
		rp.announce(rp.State.Drain(nodeID))
	}
}

// AnnounceQueued does the same for the head of a queue, unless it only waits its turn.
func (rp *Reporter) AnnounceQueued(d *ebbv1.Drain) {
	if d != nil && rp.Blockers(d)[0].Reason != ebbv1.BlockReason_BLOCK_REASON_QUEUED {
		rp.announce(d)
	}
}

// AnnounceStarting does the same for the drains that wait for their start steps.
func (rp *Reporter) AnnounceStarting() {
	nodeIDs := rp.queues.Starting()
	for _, nodeID := range nodeIDs[:min(len(nodeIDs), maxNewStalls)] {
		rp.announce(rp.State.Drain(nodeID))
	}
}

// Counts has the number of open drains in each phase, of stalled drains for each reason, and of halted rolls.
type Counts struct {
	Phases      map[ebbv1.Phase]int
	Blocked     map[ebbv1.BlockReason]int
	HaltedRolls int
}

// stall is why a drain makes no progress.
type stall struct {
	reasons     []ebbv1.BlockReason
	needsAction bool
}

// ofUnknownLength has the reasons for waits that end by themselves, at a time that the other nodes of a roll say nothing about.
var ofUnknownLength = []ebbv1.BlockReason{
	ebbv1.BlockReason_BLOCK_REASON_BATCH, ebbv1.BlockReason_BLOCK_REASON_GUARDED, ebbv1.BlockReason_BLOCK_REASON_JOB_WINDOW, ebbv1.BlockReason_BLOCK_REASON_ROLLOUT,
	ebbv1.BlockReason_BLOCK_REASON_OPERATOR, ebbv1.BlockReason_BLOCK_REASON_CLUSTER_DRAIN, ebbv1.BlockReason_BLOCK_REASON_RUNNER,
}

// waitsIndefinitely reports whether a node's drain has stalled for a person, or for something of unknown length.
func (rp *Reporter) waitsIndefinitely(nodeID string) bool {
	stall := rp.stalled[nodeID]
	return stall.needsAction || slices.ContainsFunc(stall.reasons, func(reason ebbv1.BlockReason) bool { return slices.Contains(ofUnknownLength, reason) })
}

// Count brings Counts up to date.
func (rp *Reporter) Count() {
	rp.Counts = Counts{Phases: rp.State.OpenPhases(), Blocked: map[ebbv1.BlockReason]int{}, HaltedRolls: rp.rolls.Halted()}
	for _, stall := range rp.stalled {
		for _, reason := range stall.reasons {
			rp.Counts.Blocked[reason]++
		}
	}
}

// AnnounceNewStalls announces the drains that have just stalled, without waiting for the resync to reach them. It gives way to other writes:
// in a mass drain, most drains stall only because they wait for ebb, and announcing them all would make them wait longer.
func (rp *Reporter) AnnounceNewStalls() {
	maps.DeleteFunc(rp.stalled, func(nodeID string, _ stall) bool { return !state.Started(rp.State.Drain(nodeID)) })
	left := maxNewStalls - int(min(rp.Revision-rp.announcedAt, maxNewStalls))
	defer func() { rp.announcedAt = rp.Revision }()
	for _, nodeID := range rp.State.StartedNodes() {
		if _, known := rp.stalled[nodeID]; !known && left > 0 && rp.isStalled(rp.State.Drain(nodeID)) {
			rp.announce(rp.State.Drain(nodeID))
			left--
		}
	}
}

func (rp *Reporter) isStalled(d *ebbv1.Drain) bool {
	return min(rp.Now.Sub(d.AdvancedAt.AsTime()), rp.Now.Sub(rp.began)) >= stallWait
}

func (rp *Reporter) announce(d *ebbv1.Drain) {
	blockers := rp.Blockers(d)
	digest, hopeless, reasons := fnv.New64a(), false, map[ebbv1.BlockReason]bool{}
	for _, b := range blockers {
		_, _ = fmt.Fprintln(digest, b.Reason.Number(), b.Job, b.WaitingHelps)
		hopeless, reasons[b.Reason] = hopeless || !b.WaitingHelps, true
	}
	if !rp.isStalled(d) && !hopeless {
		delete(rp.stalled, d.Node.Id)
		return
	}
	rp.stalled[d.Node.Id] = stall{slices.Collect(maps.Keys(reasons)), hopeless}
	defer rp.announceStuck(d, blockers)
	// A move step is run again every minute while the cluster refuses the stop, and mostly passes at once.
	justBegun := func(g *ebbv1.Gate) bool { return rp.Now.Sub(g.Since.AsTime()) < stallWait }
	if digest.Sum64() == d.BlockedDigest || d.BlockedDigest != 0 && slices.ContainsFunc(rp.State.Gates.OfAllocsOn(d.Node.Id), justBegun) {
		return
	}
	if d.BlockedDigest, d.ShownBlockers = digest.Sum64(), nil; rp.Mirror.Has(ebbv1.Feature_FEATURE_NOTICES) && state.Started(d) {
		for _, b := range blockers[:min(len(blockers), maxShown)] {
			d.ShownBlockers = append(d.ShownBlockers, &ebbv1.Blocker{Message: words.Clip(b.Message, maxShownBytes), Job: b.Job, WaitingHelps: b.WaitingHelps})
		}
	}
	rp.SaveDrain(d)
	rp.Emit(wire.DrainBlocked, &ebbv1.DrainBlocked{DrainId: d.Id, Node: d.Node, At: rp.Stamp(), Blockers: blockers})
	rp.Checkpoint()
}

package rules_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/explain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestAStartedDrainAlwaysSaysTrulyWhatHoldsIt(t *testing.T) {
	forSeeds(t, 3000, func(r trial) {
		s := newScene(r)
		for _, id := range nodeIDs {
			if d := s.drains[id]; d.GetStartedAt() != nil && d.Ending == nil {
				s.checkBlockers(r, d)
			}
		}
	}, "BLOCK_REASON_BUDGET", "BLOCK_REASON_ROLLOUT", "BLOCK_REASON_GUARDED", "BLOCK_REASON_BATCH", "BLOCK_REASON_PAUSED",
		"BLOCK_REASON_ORDER", "BLOCK_REASON_EXIT", "BLOCK_REASON_REPLACEMENT", "BLOCK_REASON_WATCHER", "BLOCK_REASON_CLUSTER_CALL")
}

func (s *scene) checkBlockers(r trial, d *ebbv1.Drain) {
	id, blockers := d.Node.Id, explain.Blockers(s.world, d)
	r.Require(len(blockers) > 0, "%s has no blocker", id)
	for _, b := range blockers {
		r.Meet(b.Reason.String(), true)
		r.Require(b.Reason != 0 && b.Message != "" && !strings.Contains(b.Message, "%!"), "%s has the blocker {%v}", id, b)
		r.Require(b.Since != nil && !b.Since.AsTime().After(now), "%s does not say since when: {%v}", id, b)

		job, allocs := s.jobs[b.Job], s.where(func(a *ebbv1.Alloc) bool { return a.NodeId == id && a.JobId == b.Job })
		free := func(a *ebbv1.Alloc) bool { return s.heldByNode(a) == "" && s.heldByBudget(a) == "" }
		truthful := true
		switch b.Reason {
		case ebbv1.BlockReason_BLOCK_REASON_PAUSED:
			truthful = s.paused[id]
		case ebbv1.BlockReason_BLOCK_REASON_ROLLOUT:
			truthful = job.RollingOut
		case ebbv1.BlockReason_BLOCK_REASON_GUARDED:
			truthful = slices.ContainsFunc(allocs, s.guarded)
		case ebbv1.BlockReason_BLOCK_REASON_BATCH:
			truthful = job.Class == batch && !d.StopBatch
		case ebbv1.BlockReason_BLOCK_REASON_BUDGET:
			truthful = !slices.ContainsFunc(allocs, free)
		case ebbv1.BlockReason_BLOCK_REASON_WATCHER:
			truthful = job == nil || slices.ContainsFunc(allocs, free)
		}
		r.Require(truthful, "%s is not held by {%v}", id, b)
	}
}

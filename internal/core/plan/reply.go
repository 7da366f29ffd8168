package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// detailBytes limits the jobs and blockers in a reply. In JSON they are about three times as large.
	detailBytes = 120 << 10
	maxWarnings = 20
)

func (r *recorder) warn(warning string) {
	if len(r.reply.Warnings) < maxWarnings && !slices.Contains(r.reply.Warnings, warning) {
		r.reply.Warnings = append(r.reply.Warnings, warning)
	}
}

func (r *recorder) close(answer *ebbv1.Accepted) *ebbv1.PlanReply {
	for _, node := range answer.Nodes {
		if e := r.entries[node.Node.Id]; !e.ended && r.roll != nil {
			r.noteNotStarted(e)
		} else if !e.ended {
			r.noteStuck(r.State.Drain(node.Node.Id))
		} else if node.AlreadyScheduled {
			r.warn(node.Node.Name + " has a drain already, which the request would join")
		}
	}
	for _, warning := range answer.Warnings {
		r.warn(warning)
	}
	place := func(node *ebbv1.NodePlan) int { return cmp.Or(r.entries[node.Node.Id].startOrder, math.MaxInt) }
	slices.SortStableFunc(r.reply.Nodes, func(a, b *ebbv1.NodePlan) int { return cmp.Compare(place(a), place(b)) })
	r.warnOfPauses()
	r.warnOfLimit()
	if r.request.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_RESTORED && len(r.reply.Nodes) > int(max(r.request.Concurrency, 1)) {
		r.reply.Unknown = cmp.Or(r.reply.Unknown, "each node keeps its slot until it is restored, and the plan cannot know when that will be")
	}
	if r.reply.Unknown == "" {
		r.reply.Expected = durationpb.New(r.endedAt.Sub(r.began))
	}
	abridge(r.reply.Nodes)
	return r.reply
}

// noteNotStarted records that a roll would not get to a node.
func (r *recorder) noteNotStarted(e *entry) {
	var blockers []*ebbv1.Blocker
	if d := r.State.Drain(e.Node.Id); state.Open(d) {
		blockers = r.BlockersAt(d, r.Now)
	} else if r.reply.Unknown == "" || !r.reply.Blocked {
		blockers = slices.DeleteFunc([]*ebbv1.Blocker{r.Rolls.Status(r.State.Rolls.Get(r.roll.Id)).Blocker}, func(b *ebbv1.Blocker) bool { return b == nil })
	}
	r.block(e, blockers)
	e.Outcome, r.reply.Unknown = ebbv1.Phase_PHASE_SCHEDULED, cmp.Or(r.reply.Unknown, e.Node.Name+" would wait indefinitely")
}

// warnOfLimit says so if the policy allows fewer nodes at a time than the request asks for.
func (r *recorder) warnOfLimit() {
	asked := min(int(r.request.Concurrency), len(r.reply.Nodes))
	if r.roll.GetAutoConcurrency() {
		asked = len(r.reply.Nodes) / 2
	}
	if share := r.State.Policy.GetMaxDraining(); share != nil && !r.request.Now && !rules.IsShutdown(r.request) {
		if allowed := state.ShareOf(share, len(r.Mirror.NodeIDs())); allowed < asked {
			r.warn(fmt.Sprintf("the policy's max_draining allows only %s at a time, and the request asks for up to %d", words.Count(allowed, "node"), asked))
		}
	}
}

// warnOfPauses warns where the request would pause because of its failures. The plan itself continues past that point.
func (r *recorder) warnOfPauses() {
	allowed, failures := *cmp.Or(r.request.MaxFailures, new(uint32(1))), uint32(0)
	for _, node := range r.reply.Nodes[:len(r.reply.Nodes)-1] {
		if node.Outcome != ebbv1.Phase_PHASE_FAILED && node.Forced == 0 || r.request.Now {
			continue
		}
		if failures++; failures == allowed {
			r.warn(fmt.Sprintf("the request would pause after %s, with %s; the plan goes on as if it were resumed", node.Node.Name, words.Count(failures, "failure")))
		}
	}
}

// abridge drops the details that do not fit in the reply. It keeps those of blocked nodes first, and then those with gaps or forced stops.
func abridge(nodes []*ebbv1.NodePlan) {
	concern := func(node *ebbv1.NodePlan) int {
		if node.Blocked {
			return 2
		}
		return int(min(node.Gaps+node.Forced, 1))
	}
	space := detailBytes
	for _, node := range slices.SortedStableFunc(slices.Values(nodes), func(a, b *ebbv1.NodePlan) int { return concern(b) - concern(a) }) {
		slices.SortStableFunc(node.Gates, func(a, b *ebbv1.Blocker) int {
			return cmp.Compare(cmp.Or(a.Point, ebbv1.StepPoint_STEP_POINT_MOVE), cmp.Or(b.Point, ebbv1.StepPoint_STEP_POINT_MOVE))
		})
		if size := proto.Size(node); size > space {
			node.Jobs, node.Blockers, node.Gates, node.Abridged = nil, nil, nil, true
		} else {
			space -= size
			slices.SortStableFunc(node.Jobs, func(a, b *ebbv1.JobPlan) int { return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.Job, b.Job)) })
		}
	}
}

package roll

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/txn"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// reportLife is how long a runner's claims count after its report. A claim that is granted to a runner which has just died is
	// taken for an interrupted step, so this is short.
	reportLife = time.Second
	// presentFor is how long after its last report a runner counts as present.
	presentFor = 5 * time.Second
	// A stored claim lapses when its runner has been silent for handOverAfter and another is present, or else after lapseAfter.
	// The longer time lets a step outlast a break in its runner's link.
	handOverAfter = 10 * time.Second
	lapseAfter    = 2 * time.Minute
	// maxRunners is how many runners of one post are remembered.
	maxRunners = 32
)

// runner is the latest report of one runner. Reports are repeated, so they are not stored.
type runner struct {
	*ebbv1.RunnerReport
	heardAt time.Time
}

// runners knows which runners are present.
type runners struct {
	*txn.Txn
	// began is when this leader began. A runner cannot have been heard before that.
	began  time.Time
	byPost map[post]map[string]*runner
}

// post is the work that some runners share: a whole roll, or one node of the agents' roll.
type post struct{ requestID, nodeID string }

func postOf(n *ebbv1.RollNode) post {
	if n.Agent != nil {
		return post{n.RequestId, n.Node.Id}
	}
	return post{requestID: n.RequestId}
}

func (rn *runners) hear(p post, report *ebbv1.RunnerReport) {
	if rn.byPost[p] == nil {
		rn.byPost[p] = map[string]*runner{}
	}
	rn.byPost[p][report.RunnerId] = &runner{report, rn.Now}
	if all := rn.of(p); len(all) > maxRunners {
		delete(rn.byPost[p], all[len(all)-1].RunnerId)
	}
}

// of returns a post's runners, the most recently heard first.
func (rn *runners) of(p post) []*runner {
	return slices.SortedFunc(maps.Values(rn.byPost[p]), func(a, b *runner) int {
		return cmp.Or(b.heardAt.Compare(a.heardAt), cmp.Compare(a.RunnerId, b.RunnerId))
	})
}

// present returns a runner that is present and is not leaving, or nil.
func (rn *runners) present(p post) *runner {
	for _, r := range rn.of(p) {
		if !r.Leaving && rn.Now.Sub(r.heardAt) <= presentFor {
			return r
		}
	}
	return nil
}

// mayBePresent is like present, but gives the runners time to find a new leader.
func (rn *runners) mayBePresent(p post) bool {
	return rn.present(p) != nil || len(rn.byPost[p]) == 0 && rn.Now.Sub(rn.began) <= presentFor
}

// claimant returns a runner that has just asked for this run, or nil.
func (rn *runners) claimant(p post, run *ebbv1.StepRun) *runner {
	for _, r := range rn.of(p) {
		if rn.Now.Sub(r.heardAt) <= reportLife && slices.ContainsFunc(r.Claims, func(claim *ebbv1.StepRun) bool { return proto.Equal(claim, run) }) {
			return r
		}
	}
	return nil
}

// result returns what a runner has reported of the end of a run, or nil.
func (rn *runners) result(p post, runnerID string, run *ebbv1.StepRun) (*runner, *ebbv1.StepResult) {
	if r := rn.byPost[p][runnerID]; r != nil {
		if i := slices.IndexFunc(r.Results, func(result *ebbv1.StepResult) bool { return proto.Equal(result.Run, run) }); i >= 0 {
			return r, r.Results[i]
		}
	}
	return nil, nil
}

// alive reports whether a runner has reported lately, even if it is leaving.
func (rn *runners) alive(p post, runnerID string) bool {
	r := rn.byPost[p][runnerID]
	return r != nil && rn.Now.Sub(r.heardAt) <= presentFor
}

// lapsed reports whether a runner has lost its claims.
func (rn *runners) lapsed(p post, runnerID string) bool {
	heardAt := rn.began
	if r := rn.byPost[p][runnerID]; r != nil {
		heardAt = r.heardAt
	}
	silence := rn.Now.Sub(heardAt)
	return silence > lapseAfter || silence > handOverAfter && rn.present(p) != nil
}

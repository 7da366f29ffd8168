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
	// maxRunners is how many runners of one roll are remembered.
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
	byRoll map[string]map[string]*runner
}

func (rn *runners) hear(report *ebbv1.RunnerReport) {
	if rn.byRoll[report.RequestId] == nil {
		rn.byRoll[report.RequestId] = map[string]*runner{}
	}
	rn.byRoll[report.RequestId][report.RunnerId] = &runner{report, rn.Now}
	if all := rn.of(report.RequestId); len(all) > maxRunners {
		delete(rn.byRoll[report.RequestId], all[len(all)-1].RunnerId)
	}
}

// of returns a roll's runners, the most recently heard first.
func (rn *runners) of(requestID string) []*runner {
	return slices.SortedFunc(maps.Values(rn.byRoll[requestID]), func(a, b *runner) int {
		return cmp.Or(b.heardAt.Compare(a.heardAt), cmp.Compare(a.RunnerId, b.RunnerId))
	})
}

// present returns a runner that is present and is not leaving, or nil.
func (rn *runners) present(requestID string) *runner {
	for _, r := range rn.of(requestID) {
		if !r.Leaving && rn.Now.Sub(r.heardAt) <= presentFor {
			return r
		}
	}
	return nil
}

// mayBePresent is like present, but gives the runners time to find a new leader.
func (rn *runners) mayBePresent(requestID string) bool {
	return rn.present(requestID) != nil || len(rn.byRoll[requestID]) == 0 && rn.Now.Sub(rn.began) <= presentFor
}

// claimant returns a runner that has just asked for this run, or nil.
func (rn *runners) claimant(requestID string, run *ebbv1.StepRun) *runner {
	for _, r := range rn.of(requestID) {
		if rn.Now.Sub(r.heardAt) <= reportLife && slices.ContainsFunc(r.Claims, func(claim *ebbv1.StepRun) bool { return proto.Equal(claim, run) }) {
			return r
		}
	}
	return nil
}

// alive reports whether a runner has reported lately, even if it is leaving.
func (rn *runners) alive(requestID, runnerID string) bool {
	r := rn.byRoll[requestID][runnerID]
	return r != nil && rn.Now.Sub(r.heardAt) <= presentFor
}

// lapsed reports whether a runner has lost its claims.
func (rn *runners) lapsed(requestID, runnerID string) bool {
	heardAt := rn.began
	if r := rn.byRoll[requestID][runnerID]; r != nil {
		heardAt = r.heardAt
	}
	silence := rn.Now.Sub(heardAt)
	return silence > lapseAfter || silence > handOverAfter && rn.present(requestID) != nil
}

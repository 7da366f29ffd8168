// Package runners is the part of the coordinator that knows which runners of steps are present, and what they have reported.
package runners

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/core/runner"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// reportLife is how long a runner's claims count after its report. A claim that is granted to a runner which has just died is
	// taken for an interrupted step, so this is short.
	reportLife = time.Second
	// PresentFor is how long after its last report a runner counts as present.
	PresentFor = 5 * time.Second
	// A stored claim lapses when its runner has been silent for handOverAfter and another is present, or else after lapseAfter.
	// The longer time lets a step outlast a break in its runner's link.
	handOverAfter = 10 * time.Second
	lapseAfter    = 2 * time.Minute
	// maxRunners is how many runners of one group are remembered.
	maxRunners = 32
)

// Runner is the latest report of one runner. Reports are repeated, so they are not stored.
type Runner struct {
	*ebbv1.RunnerReport
	// Steps is set for a runner of the policy.
	Steps []*ebbv1.StepSpec
	// heardSince is when the runner began to report without a break.
	heardAt, heardSince time.Time
}

// Runners has the runners that have reported to this leader.
type Runners struct {
	*txn.Txn
	// Began is when this leader began. A runner cannot have been heard before that.
	Began   time.Time
	byGroup map[Group]map[string]*Runner
}

// Group names the runners that can do the same steps: those of a roll, or those of one node of the agents' roll.
// The zero Group is the runners of the policy.
type Group struct{ RequestID, NodeID string }

// New returns the Runners of a leader that begins now.
func New(t *txn.Txn) *Runners {
	return &Runners{Txn: t, Began: t.Now, byGroup: map[Group]map[string]*Runner{}}
}

// Hear takes in a report.
func (rn *Runners) Hear(g Group, report *ebbv1.RunnerReport, steps ...*ebbv1.StepSpec) {
	if rn.byGroup[g] == nil {
		rn.byGroup[g] = map[string]*Runner{}
	}
	since := rn.Now
	if rn.Alive(g, report.RunnerId) {
		since = rn.byGroup[g][report.RunnerId].heardSince
	}
	rn.byGroup[g][report.RunnerId] = &Runner{report, steps, rn.Now, since}
	if all := rn.of(g); len(all) > maxRunners {
		delete(rn.byGroup[g], all[len(all)-1].RunnerId)
	}
}

// Forget drops a group's reports.
func (rn *Runners) Forget(g Group) { delete(rn.byGroup, g) }

// of returns a group's runners, the most recently heard first.
func (rn *Runners) of(g Group) []*Runner {
	return slices.SortedFunc(maps.Values(rn.byGroup[g]), func(a, b *Runner) int {
		return cmp.Or(b.heardAt.Compare(a.heardAt), cmp.Compare(a.RunnerId, b.RunnerId))
	})
}

// AllPresent returns the runners that are present and are not leaving.
func (rn *Runners) AllPresent(g Group) []*Runner {
	return slices.DeleteFunc(rn.of(g), func(r *Runner) bool { return r.Leaving || rn.Now.Sub(r.heardAt) > PresentFor })
}

// Present returns one of those, or nil.
func (rn *Runners) Present(g Group) *Runner {
	if all := rn.AllPresent(g); len(all) > 0 {
		return all[0]
	}
	return nil
}

// LastHeard returns when any of a group's runners last reported. If none has, it returns when this leader began.
func (rn *Runners) LastHeard(g Group) time.Time {
	if all := rn.of(g); len(all) > 0 {
		return all[0].heardAt
	}
	return rn.Began
}

// MayBePresent is like Present, but gives the runners time to find a new leader.
func (rn *Runners) MayBePresent(g Group) bool {
	return rn.Present(g) != nil || len(rn.byGroup[g]) == 0 && rn.Now.Sub(rn.Began) <= PresentFor
}

// Claimants returns the runners whose claims still count.
func (rn *Runners) Claimants(g Group) []*Runner {
	return slices.DeleteFunc(rn.of(g), func(r *Runner) bool { return rn.Now.Sub(r.heardAt) > reportLife })
}

// Claimant returns a runner that has just asked for this run, or nil.
func (rn *Runners) Claimant(g Group, run *ebbv1.StepRun) *Runner {
	for _, r := range rn.Claimants(g) {
		if slices.ContainsFunc(r.Claims, func(claim *ebbv1.StepRun) bool { return runner.SameRun(claim, run) }) {
			return r
		}
	}
	return nil
}

// Result returns how the run of a stored claim has ended, or nil if it has not. A claim that has lapsed has ended with an unknown outcome.
// It also returns the runner that has reported the result, or one that can take over, or nil.
func (rn *Runners) Result(g Group, runnerID string, run *ebbv1.StepRun) (*Runner, *ebbv1.StepResult) {
	if r := rn.byGroup[g][runnerID]; r != nil {
		if i := slices.IndexFunc(r.Results, func(result *ebbv1.StepResult) bool { return runner.SameRun(result.Run, run) }); i >= 0 {
			return r, r.Results[i]
		}
	}
	if rn.Lapsed(g, runnerID) {
		return rn.Present(g), &ebbv1.StepResult{Outcome: ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN, Message: "was interrupted, and may or may not have done its work"}
	}
	return nil, nil
}

// JustBack reports whether a runner has only just been heard, or heard again. Its results may then be as old as their claims.
func (rn *Runners) JustBack(r *Runner) bool {
	return r == nil || rn.Now.Sub(r.heardSince) <= PresentFor
}

// Alive reports whether a runner has reported lately, even if it is leaving.
func (rn *Runners) Alive(g Group, runnerID string) bool {
	r := rn.byGroup[g][runnerID]
	return r != nil && rn.Now.Sub(r.heardAt) <= PresentFor
}

// Lapsed reports whether a runner has lost its claims.
func (rn *Runners) Lapsed(g Group, runnerID string) bool {
	heardAt := rn.Began
	if r := rn.byGroup[g][runnerID]; r != nil {
		heardAt = r.heardAt
	}
	silence := rn.Now.Sub(heardAt)
	return silence > lapseAfter || silence > handOverAfter && rn.Present(g) != nil
}

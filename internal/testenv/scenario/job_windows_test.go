package scenario

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const byWindow = ebbv1.BlockReason_BLOCK_REASON_JOB_WINDOW

func messagesOf(blockers []*ebbv1.Blocker) (messages []string) {
	for _, b := range blockers {
		messages = append(messages, b.Message)
	}
	return messages
}

// A rig begins at midnight UTC on a Tuesday.
func TestAJobMovesOnlyInItsWindowAndOthersGoOn(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", Window: "tue 01:02-03:00 Europe/Berlin"}, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	opens := r.now.Truncate(time.Hour).Add(2 * time.Minute)
	plan := r.plan(`{"nodes":["n1"]}`)
	r.drain("n1")
	r.pass(time.Minute)
	b := r.wantBlocker("n1", byWindow, "db moves only in its window", "00:02")
	if !b.Until.AsTime().Equal(opens) || !b.WaitingHelps || len(r.checkReply("n1").Blockers) != 1 {
		t.Errorf("the status or the check does not say when the window opens: %v", b)
	}
	r.equal("the plan's gates", messagesOf(plan.Nodes[0].Gates), []string{b.Message})
	r.equal("the stops so far", r.moves(), 1)
	took := r.awaitComplete("n1").EndedAt.AsTime().Sub(r.began)
	if at := r.sent[1]; at.Before(opens) || at.After(opens.Add(time.Second)) {
		t.Errorf("db was stopped at %s", at)
	}
	if planned := plan.Expected.AsDuration(); planned < opens.Sub(r.began) || (planned-took).Abs() > 11*time.Second {
		t.Errorf("the plan expected %s, and the drain took %s", planned, took)
	}
}

func TestAWindowThatOpensAfterTheDeadlineSaysSoAndItsRemedyWorks(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", Window: "02:30-04:00"}, "n1", "n2")
	if plan := r.plan(`{"nodes":["n1"],` + failIn1h + `}`); !plan.Blocked || plan.Nodes[0].Blockers[0].Reason != byWindow {
		t.Errorf("the plan is not blocked by the window: %v", plan)
	}
	r.drain("n1", failIn1h)
	r.wantText(strings.Join(last[*ebbv1.Accepted](r).Warnings, "\n"), "db moves only in its window", "after the deadline")
	r.equal("the remedy", r.wantBlocker("n1", byWindow, "after the deadline").WaysOut[0].Flags, "--deadline 4h")
	r.request(`{"nodes":["n1"],"update":true,"deadline":"14400s"}`)
	r.stride = time.Second
	r.awaitComplete("n1")
}

func TestAWindowThatCannotBeReadHoldsTheMove(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", Window: "weekends 02:00-04:00"}, "n1", "n2")
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", byWindow, `has "weekends", which is not a day`)
	r.wantCalls("0s cordon n1")
}

func TestAPlanListsTheStepsAndTakesThemToPass(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", BeforeMove: "switch"}, "n1", "n1", "n2")
	s := r.steps("", slices.Clone(everyPoint)...)
	plan := r.plan(`{"nodes":["n1"]}`)
	r.equal("the outcome", plan.Nodes[0].Outcome, ebbv1.Phase_PHASE_COMPLETE)
	r.equal("the plan's gates", messagesOf(plan.Nodes[0].Gates), []string{
		"the step alerts has to pass before the cordon", "the step leave has to pass before the first move", "the step switch has to pass before each move of db",
		"the step backup has to pass once the node is empty", "the step join has to pass before the cordon is lifted",
	})
	s.wantRuns()
	r.edit("db", func(job *sim.Job) { job.BeforeMove = "swich" })
	r.pass(time.Second)
	r.wantText(r.plan(`{"nodes":["n1"],` + failIn1h + `}`).Nodes[0].Blockers[0].Message, "no step of that name")
}

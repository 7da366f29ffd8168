package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestABudgetOverSeveralJobsLetsOneOfTheirCopiesGoAtATime(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "api"}, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.budget(3, "api", "web")
	r.drain("n1")
	r.wantEndedAt(r.awaitComplete("n1"), 22*time.Second)
	r.wantSent("0s 11s")
}

func TestEachJobKeepsItsLastCopyUnderASharedBudget(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "blue"}, "n1")
	r.run(sim.Job{Name: "green"}, "n2")
	r.budget(1, "blue", "green")
	r.drain("n1")
	r.pass(time.Minute)
	blocker := r.wantBlocker("n1", byBudget, "blue keeps its last healthy copy, though pdb would let it go", "ebb.keep-copy=false")
	r.equal("whether waiting helps", blocker.WaitingHelps, false)

	// A closed budget is no reason to send the stop either, since it may open meanwhile.
	r.budget(2)
	r.pass(time.Minute)
	r.wantSent("")

	r.budget(1)
	r.edit("blue", func(job *sim.Job) { job.SparesLastCopy = true })
	r.awaitComplete("n1")
	r.wantSent("2m0s")
}

func TestEachVersionKeepsItsLastCopy(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", Versions: 2}, "n1", "n2")
	r.budget(1, "web")
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", byBudget, "web keeps its last healthy copy of each version")
	r.wantSent("")

	r.edit("web", func(job *sim.Job) { job.Count = 3 })
	r.awaitComplete("n1")
	r.wantSent("1m10s")
}

func TestASurgeWaitsForTheExtraCopyOfEachVersion(t *testing.T) {
	r := newRig(t, "n1", "n2")
	old := r.run(sim.Job{Name: "web", Versions: 2, Surge: 2, Releases: true, SurgeWait: time.Hour}, "n1", "n1")
	r.budget(1, "web")
	r.drain("n1")
	for id, a := range r.witness.live {
		if a.State == unready && a.Number == 0 {
			r.SetHealth(id, bad)
		}
	}
	r.pass(time.Minute)
	r.equal("the states of the old copies", []any{r.witness.live[old[0]].State, r.witness.live[old[1]].Alloc}, []any{healthy, ""})
}

func TestTheOnlyCopyGoesUnderABudgetOfItsOwnThatAllowsIt(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1")
	r.budget(0, "web")
	r.drain("n1")
	r.awaitComplete("n1")
	r.wantSent("0s")
}

func TestTheOnlyCopyStaysUnderABudgetThatAlsoCountsCopiesWithNoNode(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "blue"}, "n1")
	r.run(sim.Job{Name: "green", PinnedBy: "its volume"}, "n3")
	r.SetBudget(sim.Budget{Name: "pdb", Jobs: []string{"blue", "green"}, MaxUnavailable: new(2)})
	r.Delete("n3")
	r.pass(time.Minute)
	r.drain("n1")
	r.pass(time.Minute)
	r.wantBlocker("n1", byBudget, "blue keeps its last healthy copy")
	r.wantSent("")
}

func TestABudgetThatSelectsOnlyThePrimaryIsNamedAsAllowingNoDisruption(t *testing.T) {
	t.Parallel()
	for name, budget := range map[string]sim.Budget{"minAvailable": {MinAvailable: 1}, "maxUnavailable": {MaxUnavailable: new(1)}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2", "n3")
			r.run(sim.Job{Name: "db", Surge: 1, SurgeOnRequest: true, Releases: true}, "n1", "n2", "n3")
			budget.Name, budget.Jobs, budget.PrimaryOnly = "primary", []string{"db"}, true
			r.SetBudget(budget)
			r.drain("n1")
			blocker := r.wantBlocker("n1", byBudget, "primary allows no disruption")
			for _, wrong := range []string{"not placed", "add a copy", "surge"} {
				r.equal("whether it says "+wrong, strings.Contains(blocker.Message, wrong), false)
			}
			r.equal("the remedies", commands(blocker), []string{"ebb drain n1 --now", "ebb cancel n1"})
			r.wantSent("0s")
		})
	}
}

func TestSurgeIsARemedyOnlyWhereItWouldWork(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arrange func(r *rig)
		works   bool
	}{
		"a budget that wants every copy": {func(*rig) {}, true},
		"a budget that wants more":       {func(r *rig) { r.budget(2) }, false},
		"a second budget":                {func(r *rig) { r.SetBudget(sim.Budget{Name: "other", Jobs: []string{"web"}}) }, false},
		"a full quota":                   {func(r *rig) { r.edit("web", func(job *sim.Job) { job.SurgeObstacle = "the quota is full" }) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1", "n2")
			r.run(sim.Job{Name: "web", Surge: 1, SurgeOnRequest: true, Releases: true}, "n1")
			r.budget(1, "web")
			c.arrange(r)
			r.drain("n1")
			blocker := r.wantBlocker("n1", byBudget)
			r.equal("whether surge is advised", strings.Contains(blocker.Message+strings.Join(commands(blocker), " "), "--surge"), c.works)
			r.drain("n1", `"update":true`, `"surge":true`)
			r.pass(time.Minute)
			r.equal("whether surge works", r.status("n1").Phase == ebbv1.Phase_PHASE_COMPLETE, c.works)
		})
	}
}

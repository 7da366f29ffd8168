package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// What only a Kubernetes cluster has: budgets, operators, pinned copies, ebb's own jobs and an autoscaler.

// addKubernetesTraits gives a service that is about to run some of those, and perhaps a budget.
func (w *world) addKubernetesTraits(job *sim.Job, count int) {
	job.Releases, job.SparesLastCopy = true, w.chance(0.1)
	job.RetryAfter = pick(&w.engine, 0, 0, 0, 3*time.Second, 10*time.Second, 40*time.Second, time.Hour)
	job.UnreadyLimit = pick(&w.engine, 0, 0, 0, 6*time.Minute)
	if job.Surge > 0 {
		job.SurgeWait, job.SurgeObstacle = pick(&w.engine, 0, time.Minute), pick(&w.engine, "", "", "", "", "the quota is full")
	}
	switch kind := w.IntN(20); {
	case w.chance(w.ownJobs):
		job.PartOfEbb = true
	case kind < 3:
		job.PinnedBy, job.IgnoresCordon = "its volume", w.chance(0.4)
	case kind < 8:
		job.Operated, job.OperatorDelay, job.Surge = true, w.between(0, 2*time.Second), 0
	case kind < 11:
		job.Versions = 2
	}
	if job.Operated && w.chance(0.8) || w.chance(0.6) {
		w.cover(*job, count)
	}
}

// cover puts a job under a new budget, or under the last one. An operator mostly keeps its budget closed.
func (w *world) cover(job sim.Job, count int) {
	if last := len(w.budgets) - 1; last >= 0 && !w.budgets[last].PrimaryOnly && w.chance(0.5) {
		w.budgets[last].Jobs = append(w.budgets[last].Jobs, job.Name)
		return
	}
	b := sim.Budget{Name: fmt.Sprint("budget", len(w.budgets)), Jobs: []string{job.Name}}
	if b.PrimaryOnly = job.Surge == 0 && w.chance(0.2); b.PrimaryOnly {
		count = 1
	}
	if w.drawLimit(&b, count); job.Operated && w.chance(0.6) {
		b.MinAvailable, b.MaxUnavailable = count, nil
	}
	w.budgets = append(w.budgets, b)
}

// setBudgets gives the cluster its budgets. The first may also select a job whose only copy has no node, and so is in no mirror.
func (w *world) setBudgets() {
	if len(w.budgets) > 0 && !w.budgets[0].PrimaryOnly && w.chance(0.15) {
		w.addNode()
		home := w.nodes[len(w.nodes)-1]
		w.addJob(sim.Job{Name: "pending", Class: ebbv1.Class_CLASS_SERVICE, PinnedBy: "its volume"}, []string{home})
		w.deleteNode(home)
		w.budgets[0].Jobs = append(w.budgets[0].Jobs, "pending")
	}
	for _, b := range w.budgets {
		w.setBudget(b)
	}
}

func (w *world) drawLimit(b *sim.Budget, count int) {
	if b.MinAvailable, b.MaxUnavailable = w.IntN(count+1), nil; w.chance(0.4) {
		b.MaxUnavailable = new(pick(&w.engine, 0, 1, 1, 1, 2))
	}
	// With more, it could not be told from a budget of the whole job while the other copies have no node.
	if b.PrimaryOnly && b.MaxUnavailable != nil {
		b.MaxUnavailable = new(min(*b.MaxUnavailable, 1))
	}
}

func (w *world) setBudget(b sim.Budget) {
	w.note("the budget %s selects %s, primary only=%t, with min available %d or max unavailable %v", b.Name, b.Jobs, b.PrimaryOnly, b.MinAvailable, limitOf(b))
	w.checker.Budget(b)
	w.cluster.SetBudget(b)
}

func limitOf(b sim.Budget) any {
	if b.MaxUnavailable == nil {
		return "unset"
	}
	return *b.MaxUnavailable
}

// changeBudget loosens or tightens one.
func (w *world) changeBudget() {
	if len(w.budgets) > 0 {
		b := &w.budgets[w.IntN(len(w.budgets))]
		w.drawLimit(b, 3)
		w.setBudget(*b)
	}
}

// autoscale looks for a while for a cordoned node that runs only system jobs, and deletes it soon after.
func (w *world) autoscale(looks int) {
	// The first node stays, for a bridge to know its cluster by.
	i := slices.IndexFunc(w.nodes[1:], w.checker.Idle)
	if i < 0 {
		if looks > 1 {
			w.later(500*ms, func() { w.autoscale(looks - 1) })
		}
		return
	}
	name := w.nodes[1+i]
	w.later(pick(&w.engine, 0, w.between(0, 4*time.Second)), func() {
		if slices.Contains(w.nodes, name) {
			w.deleteNode(name)
		}
	})
}

// watchOffers lets a few more offers be refused, for the checker to see that nothing else comes of them.
func (w *world) watchOffers() {
	if w.checker.Offering() && !w.failed() {
		// The last faults run their course first, and the calls that they left in doubt.
		w.pass(longestOutage+75*time.Second, w.failed)
		w.checker.Resting()
		w.pass(40*time.Second, w.failed)
		w.awaitRest(w.checker.Unrest)
	}
}

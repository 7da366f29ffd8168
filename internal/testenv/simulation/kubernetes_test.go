package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// This file has what only a Kubernetes cluster has: disruption budgets, operators, ebb's own jobs and an autoscaler.

// addKubernetesTraits gives a new service random Kubernetes features, and perhaps a disruption budget.
func (w *workload) addKubernetesTraits(job *sim.Job, count int) {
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
		w.addToBudget(*job, count)
	}
}

// addToBudget puts a job under a new disruption budget, or under the previous one. An operator's budget is usually closed.
func (w *workload) addToBudget(job sim.Job, count int) {
	if last := len(w.budgets) - 1; last >= 0 && !w.budgets[last].PrimaryOnly && w.chance(0.5) {
		w.budgets[last].Jobs = append(w.budgets[last].Jobs, job.Name)
		return
	}
	b := sim.Budget{Name: fmt.Sprint("budget", len(w.budgets)), Jobs: []string{job.Name}}
	if b.PrimaryOnly = job.Surge == 0 && w.chance(0.2); b.PrimaryOnly {
		count = 1
	}
	if w.chooseLimit(&b, count); job.Operated && w.chance(0.6) {
		b.MinAvailable, b.MaxUnavailable = count, nil
	}
	w.budgets = append(w.budgets, b)
}

// setBudgets creates the disruption budgets in the cluster. The first may also select a job whose only copy has no node, which ebb
// cannot see.
func (w *workload) setBudgets() {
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

func (w *workload) chooseLimit(b *sim.Budget, count int) {
	if b.MinAvailable, b.MaxUnavailable = w.IntN(count+1), nil; w.chance(0.4) {
		b.MaxUnavailable = new(pick(&w.engine, 0, 1, 1, 1, 2))
	}
	// With a higher limit, ebb could not tell this from a budget of the whole job while the other copies have no node.
	if b.PrimaryOnly && b.MaxUnavailable != nil {
		b.MaxUnavailable = new(min(*b.MaxUnavailable, 1))
	}
}

func (w *workload) setBudget(b sim.Budget) {
	maxUnavailable := "unset"
	if b.MaxUnavailable != nil {
		maxUnavailable = fmt.Sprint(*b.MaxUnavailable)
	}
	w.note("the budget %s selects %s, primary only=%t, with min available %d or max unavailable %v", b.Name, b.Jobs, b.PrimaryOnly, b.MinAvailable, maxUnavailable)
	w.checker.Budget(b)
	w.cluster.SetBudget(b)
}

// changeBudget gives a random disruption budget a new limit.
func (w *workload) changeBudget() {
	if len(w.budgets) > 0 {
		b := &w.budgets[w.IntN(len(w.budgets))]
		w.chooseLimit(b, 3)
		w.setBudget(*b)
	}
}

// autoscale acts as an autoscaler. It polls for a cordoned node that runs only system jobs, and deletes it soon after.
func (w *workload) autoscale(polls int) {
	// The first node is never deleted, because a bridge recognizes its cluster by the nodes.
	i := slices.IndexFunc(w.nodes[1:], w.checker.Idle)
	if i < 0 {
		if polls > 1 {
			w.later(500*ms, func() { w.autoscale(polls - 1) })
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

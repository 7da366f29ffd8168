package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// workload creates the cluster's nodes and jobs, and changes them without telling ebb.
type workload struct {
	*world
	nodes, services []string
	// kubernetes is set if the cluster acts like Kubernetes. ownJobs is then the probability that a service is a part of ebb.
	kubernetes bool
	ownJobs    float64
	budgets    []sim.Budget
}

func (w *workload) populate() {
	for range 3 + w.IntN(3) {
		w.addNode()
	}
	if w.chance(0.3) {
		w.cluster.LimitNodes(1 + w.IntN(3))
	}
	w.kubernetes, w.ownJobs = w.chance(0.5), pick(&w.engine, 0, 0, 0, 0.7)
	if w.checker.Nomad = !w.kubernetes; w.checker.Nomad {
		w.cluster.ActLikeNomad()
	}
	for range 1 + w.IntN(3) {
		w.addService()
	}
	w.setBudgets()
	if w.chance(0.4) {
		w.addJob(sim.Job{Name: "report", Class: ebbv1.Class_CLASS_BATCH, RunTime: pick(&w.engine, 0, w.between(ms, 30*time.Second))}, w.someNodes())
	}
	if w.chance(0.5) {
		w.addJob(sim.Job{Name: "shipper", Class: ebbv1.Class_CLASS_SYSTEM}, w.nodes)
	}
	if w.chance(0.2) {
		w.addJob(sim.Job{Name: "storage", Class: ebbv1.Class_CLASS_SYSTEM, StoragePlugin: true}, w.nodes)
	}
	if w.chance(0.2) {
		w.cluster.Cordon(w.someNodes()[0], true)
	}
}

func (w *workload) addNode() {
	name := w.newName("n")
	w.nodes = append(w.nodes, name)
	w.checker.NodeUp(name, true)
	w.cluster.AddNodes(name)
	zone := fmt.Sprint(len(w.nodes) % 2)
	w.checker.InZone(name, zone)
	w.cluster.Label(name, "zone", zone)
}

func (w *workload) addService() {
	job := sim.Job{
		Name: w.newName("web"), Class: ebbv1.Class_CLASS_SERVICE, MaxParallel: pick(&w.engine, 1, 1, 1, 2),
		Order: pick[int32](&w.engine, 0, 0, 0, 10), FailsChecks: w.chance(0.08), IgnoresCordon: w.chance(0.04), OnePerNode: w.chance(0.1),
	}
	if w.chance(0.35) {
		job.Surge, job.SurgeOnRequest, job.Releases = pick(&w.engine, 1, 1, 2, 4), w.chance(0.2), w.chance(0.5)
	}
	nodes := make([]string, 1+w.IntN(4))
	if w.kubernetes {
		w.addKubernetesTraits(&job, len(nodes))
	} else if w.chance(0.08) {
		job.PinnedBy, job.IgnoresCordon = "its sticky volume", false
	}
	job.KeepsRunning, job.Preempts = w.chance(0.5), w.chance(0.3)
	if job.Surge > 0 {
		w.surgers = append(w.surgers, job.Name)
	}
	for i := range nodes {
		nodes[i] = w.someNodes()[0]
	}
	w.services = append(w.services, job.Name)
	w.addJob(job, nodes)
	if w.chance(0.15) {
		for _, id := range w.checker.Running(job.Name) {
			w.cluster.Misjudge(id)
		}
	}
}

func (w *workload) addJob(job sim.Job, nodes []string) {
	job.Count, job.MaxParallel = len(nodes), max(job.MaxParallel, 1)
	job.StartDelay, job.StopDelay = w.between(0, 4*time.Second), w.between(0, 3*time.Second)
	if job.Grace = job.StopDelay + time.Second; w.chance(0.02) {
		job.StopDelay = time.Hour
	}
	w.gates.guard(&job)
	w.note("%+v runs on %s", job, nodes)
	w.checker.Job(job)
	w.cluster.Run(job, nodes...)
}

func (w *workload) edit(name string, edit func(*sim.Job)) {
	if slices.Contains(w.services, name) {
		w.cluster.Edit(name, func(job *sim.Job) {
			edit(job)
			w.note("the job is now %+v", *job)
			w.checker.Job(*job)
		})
	}
}

func (w *workload) someService() string { return pick(&w.engine, w.services...) }

func (w *workload) scale() { w.edit(w.someService(), func(job *sim.Job) { job.Count = w.IntN(6) }) }

// redeploy replaces a job's copies one after another, regardless of what ebb has stopped.
func (w *workload) redeploy() {
	name := w.someService()
	w.edit(name, func(job *sim.Job) { job.RollingOut, job.FailsChecks = true, w.chance(0.2) })
	var wait time.Duration
	for _, id := range w.checker.Running(name) {
		wait += w.between(0, 3*time.Second)
		w.later(wait, func() {
			if slices.Contains(w.checker.Running(name), id) {
				w.cluster.Migrate(id)
			}
		})
	}
	w.later(wait+time.Second, func() { w.edit(name, func(job *sim.Job) { job.RollingOut = false }) })
}

func (w *workload) purge() {
	if len(w.services) > 1 {
		name := w.someService()
		w.note("%s is purged", name)
		w.services = slices.DeleteFunc(w.services, func(other string) bool { return other == name })
		w.checker.Purged(name)
		w.cluster.Purge(name)
	}
}

func (w *workload) changeHealth() {
	if ids := w.checker.Running(w.someService()); len(ids) > 0 && w.chance(0.25) {
		w.cluster.Misjudge(pick(&w.engine, ids...))
	} else if len(ids) > 0 {
		w.cluster.SetHealth(pick(&w.engine, ids...),
			pick(&w.engine, ebbv1.AllocState_ALLOC_STATE_BAD, ebbv1.AllocState_ALLOC_STATE_UNREADY, ebbv1.AllocState_ALLOC_STATE_HEALTHY))
	}
}

func (w *workload) killNode() {
	name := w.someNodes()[0]
	// The first node is never deleted, because a bridge recognizes its cluster by the nodes.
	if name != w.nodes[0] && w.chance(0.3) {
		w.deleteNode(name)
		return
	}
	w.note("%s dies", name)
	w.checker.NodeUp(name, false)
	w.cluster.Kill(name)
	w.fleet.power(name, false)
	w.later(w.between(0, 30*time.Second), func() {
		if slices.Contains(w.nodes, name) {
			w.note("%s is back", name)
			w.checker.Booted(name, true)
			w.cluster.Boot(name)
			w.fleet.power(name, true)
		}
	})
}

func (w *workload) deleteNode(name string) {
	w.note("%s is deleted", name)
	w.nodes = slices.DeleteFunc(w.nodes, func(other string) bool { return other == name })
	w.checker.NodeDeleted(name)
	w.cluster.Delete(name)
	w.fleet.power(name, false)
}

func (w *workload) uncordon() {
	name := w.someNodes()[0]
	if w.cluster.Cordon(name, false); w.chance(0.3) {
		w.later(w.between(0, 2*time.Second), func() {
			if slices.Contains(w.nodes, name) {
				w.cluster.Cordon(name, true)
			}
		})
	}
}

func (w *workload) cordon() { w.cluster.Cordon(w.someNodes()[0], true) }

// someNodes picks one or more nodes. It favours the first few, so that requests often overlap.
func (w *workload) someNodes() []string {
	nodes := []string{w.nodes[min(w.IntN(len(w.nodes)), w.IntN(len(w.nodes)))]}
	for w.chance(0.3) {
		nodes = append(nodes, pick(&w.engine, w.nodes...))
	}
	return nodes
}

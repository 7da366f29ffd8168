package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Run implements Cluster.
func (n *Nomad) Run(w Workload, nodes ...string) {
	n.tb.Helper()
	n.RunJob(w, func(*api.Job) {}, nodes...)
}

// RunJob is like Run, but lets edit change the job first.
func (n *Nomad) RunJob(w Workload, edit func(*api.Job), nodes ...string) {
	n.tb.Helper()
	job := n.NewJob(w)
	edit(job)
	placeCopies(n, w, nodes, func(count int) {
		job.TaskGroups[0].Count = &count
		n.Register(job)
		if *job.Type == api.JobTypeService {
			n.AwaitDeployment(job, count)
		}
	})
}

// Submit adds workloads with the given number of copies, wherever the scheduler puts them, and waits for the deployments of services.
func (n *Nomad) Submit(copies int, workloads ...Workload) {
	n.tb.Helper()
	for _, w := range workloads {
		job := n.NewJob(w)
		job.TaskGroups[0].Count = &copies
		n.Register(job)
		if *job.Type == api.JobTypeService {
			defer n.AwaitDeployment(job, copies)
		}
	}
}

// Register registers a job, and does not wait.
func (n *Nomad) Register(job *api.Job) {
	n.tb.Helper()
	_, _, err := n.API.Jobs().Register(job, nil)
	Check(n.tb, err)
}

// Allocs lists a workload's allocs that match.
func (n *Nomad) Allocs(workload string, match func(*api.AllocationListStub) bool) []*api.AllocationListStub {
	n.tb.Helper()
	allocs, _, err := n.API.Jobs().Allocations(workload, false, nil)
	Check(n.tb, err)
	return slices.DeleteFunc(allocs, func(a *api.AllocationListStub) bool { return !match(a) })
}

// AwaitDeployment waits until a job's latest deployment has succeeded with count copies.
func (n *Nomad) AwaitDeployment(job *api.Job, count int) {
	Await(n.tb, "the deployment of "+*job.ID, func() bool {
		d, _, _ := n.API.Jobs().LatestDeployment(*job.ID, &api.QueryOptions{Namespace: *job.Namespace})
		latest, _, _ := n.API.Jobs().Info(*job.ID, &api.QueryOptions{Namespace: *job.Namespace})
		return d != nil && latest != nil && d.JobVersion == *latest.Version && d.Status == api.DeploymentStatusSuccessful && d.TaskGroups["main"].DesiredTotal == count
	})
}

func (n *Nomad) marker(workload, kind string) string {
	return filepath.Join(n.dir, fmt.Sprintf("%x.%s", workload, kind))
}

// ShellTask runs a script.
func ShellTask(name, script string) *api.Task {
	return &api.Task{
		Name: name, Driver: "raw_exec", Config: map[string]any{"command": "/bin/sh", "args": []string{"-c", script}},
		Resources: &api.Resources{CPU: new(10), MemoryMB: new(32)}, LogConfig: &api.LogConfig{Disabled: new(true)},
	}
}

// NewJob returns the job for a workload. The caller gives it a count and registers it.
func (n *Nomad) NewJob(w Workload) *api.Job {
	task := ShellTask("main", "exec sleep 3600")
	group := &api.TaskGroup{Name: new("main"), Tasks: []*api.Task{task}}
	job := &api.Job{ID: &w.Name, Namespace: new(api.DefaultNamespace), TaskGroups: []*api.TaskGroup{group}}
	noDelay := &api.UpdateStrategy{HealthCheck: new("task_states"), MinHealthyTime: new(time.Duration(0))}
	switch w.Class {
	case ebbv1.Class_CLASS_BATCH:
		job.Type = new(api.JobTypeBatch)
		group.ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0)}
		*task = *ShellTask("main", fmt.Sprintf("until [ -e %s ]; do sleep 0.2; done", n.marker(w.Name, "finished")))
	case ebbv1.Class_CLASS_SYSTEM:
		job.Type, group.Update = new(api.JobTypeSystem), noDelay
	default:
		job.Type, group.Update = new(api.JobTypeService), noDelay
		group.Migrate = &api.MigrateStrategy{HealthCheck: new("task_states"), MinHealthyTime: &w.StartDelay}
	}
	task.ShutdownDelay = w.StopDelay
	if w.Surge != "" {
		group.SetMeta("ebb.surge", w.Surge)
	}
	if w.OnePerNode {
		group.Constrain(&api.Constraint{Operand: api.ConstraintDistinctHosts})
	}
	if w.Breakable {
		gate := ShellTask("gate", fmt.Sprintf("while [ -e %s ]; do sleep 0.2; done", n.marker(w.Name, "broken")))
		gate.Lifecycle = &api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart}
		group.Tasks = append(group.Tasks, gate)
	}
	return job
}

// Job reads a workload's job.
func (n *Nomad) Job(workload string) *api.Job {
	n.tb.Helper()
	job, _, err := n.API.Jobs().Info(workload, nil)
	Check(n.tb, err)
	return job
}

// Count implements Cluster.
func (n *Nomad) Count(workload string) int { return *n.Job(workload).TaskGroups[0].Count }

// Break implements Cluster.
func (n *Nomad) Break(workload string, broken bool) {
	if broken {
		writeFile(n.tb, n.marker(workload, "broken"), "")
	} else {
		Check(n.tb, os.Remove(n.marker(workload, "broken")))
	}
}

// Finish implements Cluster.
func (n *Nomad) Finish(workload string) { writeFile(n.tb, n.marker(workload, "finished"), "") }

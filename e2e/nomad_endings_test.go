//go:build realcluster

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
)

func TestNomadADrainIsNotCompleteUntilTheDiskHasBeenCopied(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.RunJob(testenv.Workload{Name: "cache"}, func(job *api.Job) {
		job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Migrate: new(true), Sticky: new(true)}
	}, "n1")
	const size = 200 << 20
	file := func(node string) string {
		return filepath.Join(nomad.Agents.AllocDir(nomad.Allocs("cache", func(a *api.AllocationListStub) bool { return a.NodeName == node })[0]), "alloc/data/large")
	}
	testenv.Check(t, os.WriteFile(file("n1"), make([]byte, size), 0o600))
	nomad.Cordon("n3", true)

	nomad.Agents.Freeze("n2", func() {
		s.ebb("drain n1 --now --detach").Exits(0)
		s.statusSays("n1", "the replacement of cache.main[0] has yet to copy its ephemeral disk")
	})
	s.completion()
	nomad.Agents.Kill("n1")
	copied, err := os.Stat(file("n2"))
	testenv.Check(t, err)
	equal(t, "the size of the copy", copied.Size(), int64(size))
}

func TestNomadAForcedDrainWaitsForALongPoststopTask(t *testing.T) {
	s, nomad := onNomad(t)
	done := filepath.Join(t.TempDir(), "done")
	nomad.RunJob(testenv.Workload{Name: "db"}, func(job *api.Job) {
		flush := testenv.ShellTask("flush", "sleep 50; touch "+done)
		flush.Lifecycle = &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop}
		job.TaskGroups[0].AddTask(flush)
	}, "n1")
	s.ebb("drain n1 --now").Exits(0)
	_, err := os.Stat(done)
	testenv.Check(t, err)
}

func TestNomadACancelKeepsTheCordonUntilStoppedBatchWorkHasExited(t *testing.T) {
	s, nomad := onNomad(t)
	runs := testenv.NewServingLog(t)
	nomad.RunJob(testenv.Workload{Name: "report", Class: report.Class, StopDelay: 8 * time.Second}, func(job *api.Job) {
		runs.Write(job, 0)
		job.TaskGroups[0].ReschedulePolicy = nil
	}, "n1")
	runs.Await(1)
	nomad.Cordon("n2", true)
	nomad.Cordon("n3", true)
	s.ebb("drain n1 --stop-batch --detach").Exits(0)
	s.statusSays("n1", "waiting for report.main[0]")

	const why = "waiting for report.main[0] to exit, since the scheduler would otherwise start a second run"
	equal(t, "how often the wait is printed", strings.Count(s.ebb("cancel n1").Exits(0).Stderr(), why), 1)
	want := []int{1, 0, 1}
	if nomad.OlderThan("1.11.0") {
		// This Nomad takes stopped batch work for finished once it has exited.
		want = want[:2]
	}
	runs.Await(len(want))
	equal(t, "how many runs there were at once", runs.Counts(), want)
}

func TestNomadTheCordonOfAMarkThatLandsLateIsLifted(t *testing.T) {
	s, nomad := onNomad(t)
	s.ebb("drain n1").Exits(0)
	mark := &api.DrainOptions{DrainSpec: &api.DrainSpec{IgnoreSystemJobs: true}, Meta: nomad.Node("n1").LastDrain.Meta}
	s.ebb("restore n1").Exits(0)
	landsLate := func() {
		// Nomad records a drain's start in whole seconds.
		first := nomad.Node("n1").LastDrain.StartedAt
		testenv.Await(t, "a later second", func() bool { return time.Since(first) > time.Second })
		_, err := nomad.API.Nodes().UpdateDrainOpts(nomad.NodeID("n1"), mark, nil)
		testenv.Check(t, err)
		testenv.Await(t, "ebb to lift the cordon", func() bool { return nomad.Node("n1").SchedulingEligibility == api.NodeSchedulingEligible })
	}
	landsLate()

	// With this job on the node, Nomad's own drain never ends.
	nomad.RunJob(web, func(job *api.Job) { job.TaskGroups[0].Migrate.MaxParallel = new(0) }, "n1")
	landsLate()
	s.wantNode("n1", false, "web")

	// If a person cordons a node that ebb marked earlier, ebb does not treat the cordon as its own.
	nomad.Cordon("n1", true)
	s.ebb("drain n1 --now").Exits(0)
	s.ebb("restore n1").Exits(2).Says("ebb did not cordon n1")
}

func TestNomadBatchWorkThatWaitsToBeRescheduledCanBeForced(t *testing.T) {
	s, nomad := onNomad(t)
	const delay = 5 * time.Second
	nomad.RunJob(report, func(job *api.Job) {
		job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(1), Delay: new(delay), Interval: new(time.Hour)}
	}, "n1")
	for _, node := range testenv.Nodes {
		nomad.Cordon(node, true)
	}
	a := nomad.Allocs(report.Name, meantToRun)[0]
	testenv.Await(t, "the report to be older than its delay", func() bool { return time.Since(time.Unix(0, a.ModifyTime)) > delay+time.Second })
	// The nomad command sends this for batch work. If the cluster has no capacity, Nomad 1.11 then keeps the alloc running.
	_, err := nomad.API.Allocations().Stop(&api.Allocation{ID: a.ID}, &api.QueryOptions{Params: map[string]string{"reschedule": "true"}})
	testenv.Check(t, err)

	s.ebb("drain n1 --now --detach").Exits(0)
	s.ending(bus.DrainComplete)
	s.wantNode("n1", true)
}

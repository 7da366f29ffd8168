//go:build realcluster

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
)

// callService asks Nomad where a service is, and reports whether one of the instances listed answers.
func callService(ctx context.Context, nomad *testenv.Nomad, name string) bool {
	instances, _, _ := nomad.API.Services().Get(name, nil)
	return slices.ContainsFunc(instances, func(instance *api.ServiceRegistration) bool {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s:%d", instance.Address, instance.Port), nil)
		response, err := http.DefaultClient.Do(request)
		return err == nil && response.Body.Close() == nil
	})
}

func TestNomadAClientOfASingleCopySeesNoFailureUnlessNomadDrains(t *testing.T) {
	s, nomad := onNomad(t)
	program, err := os.Executable()
	testenv.Check(t, err)
	nomad.RunJob(testenv.Workload{Name: "site", Surge: "1"}, func(job *api.Job) {
		group := job.TaskGroups[0]
		group.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
		group.Services = []*api.Service{{Name: "site", PortLabel: "http", Provider: "nomad", Checks: []api.ServiceCheck{
			{Type: "http", Path: "/", Interval: time.Second, Timeout: time.Second},
		}}}
		group.Update.HealthCheck, group.Migrate.HealthCheck, group.ShutdownDelay = new("checks"), new("checks"), new(2*time.Second)
		group.Tasks[0].Config, group.Tasks[0].Env = map[string]any{"command": program}, map[string]string{testenv.WebVariable: "${NOMAD_ADDR_http}"}
		group.Tasks[0].Resources.MemoryMB = new(256)
	}, "n1")
	callUntil := func(done func() bool) (calls, failures int) {
		testenv.Await(t, "the end of the drain", func() bool {
			if calls++; !callService(t.Context(), nomad, "site") {
				failures++
			}
			return done()
		})
		t.Logf("%d of %d calls failed", failures, calls)
		return calls, failures
	}

	nomad.Cordon("n3", true)
	drain := s.ebb("drain n1")
	if calls, failures := callUntil(drain.Exited); failures > 0 || calls < 10 {
		t.Errorf("under ebb, %d of %d calls failed", failures, calls)
	}
	drain.Exits(0)
	equal(t, "the count", nomad.Count("site"), 1)

	nomad.Cordon("n3", false)
	_, err = nomad.API.Nodes().UpdateDrain(nomad.NodeID("n2"), &api.DrainSpec{}, false, nil)
	testenv.Check(t, err)
	if _, failures := callUntil(func() bool {
		return nomad.Node("n2").DrainStrategy == nil && s.history.Healthy("site") == 1 && len(s.history.Stops("site")) == 3
	}); failures == 0 {
		t.Error("under Nomad's own drainer no call failed, so this client would not notice a gap")
	}
}

func TestNomadTheLastCapacityGoesToOneJobAndGroupsSurgeInTurn(t *testing.T) {
	s, nomad := onNomad(t)
	for _, name := range []string{"big1", "big2"} {
		nomad.RunJob(testenv.Workload{Name: name}, withMemory(1500), "n1")
	}
	nomad.RunJob(testenv.Workload{Name: "ballast"}, withMemory(1500), "n2")
	nomad.Run(testenv.Workload{Name: "pair", Surge: "1"}, "n1")
	nomad.Cordon("n2", true)
	nomad.Cordon("n3", true)
	job := nomad.Job("pair")
	second := *job.TaskGroups[0]
	second.Name = new("second")
	nomad.Register(job.AddTaskGroup(&second))
	s.history.AwaitHealthy("pair", 2)
	nomad.Cordon("n2", false)

	drain := s.ebb("drain n1")
	s.history.AwaitLive("pair", "n1", 0)
	s.awaitSurgeEnd("n1")
	s.statusSays("n1", "there is no capacity to replace big", "memory is short on 1 node")
	equal(t, "the stops of the big jobs", len(s.history.Stops("big1"))+len(s.history.Stops("big2")), 1)
	nomad.Cordon("n3", false)
	drain.Exits(0)
	s.wantExtremes("pair", 2, 2, 3)
	for _, group := range nomad.Job("pair").TaskGroups {
		equal(t, "the count of "+*group.Name, *group.Count, 1)
	}
}

func TestNomadScalingAnotherGroupLeavesTheRaisedCountEbbs(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.RunJob(single, func(job *api.Job) {
		job.AddTaskGroup(&api.TaskGroup{Name: new("other"), Count: new(0), Tasks: job.TaskGroups[0].Tasks[:1], Update: job.TaskGroups[0].Update})
	}, "n1")
	nomad.Break("api", true)
	s.ebb("drain n1 --detach").Exits(0)
	s.awaitCount("api", 2)
	s.ebb("pause").Exits(0)
	nomad.Break("api", false)
	testenv.Await(t, "the other group to be scaled", func() bool {
		_, _, err := nomad.API.Jobs().Scale("api", "other", new(1), "", false, nil, nil)
		return err == nil
	})
	s.awaitSurgeEnd("n1")
	equal(t, "the counts", []int{nomad.Count("api"), *nomad.Job("api").TaskGroups[1].Count}, []int{1, 1})
}

func TestNomadASurgeYieldsToAPersonAndGivesUpOnABadCopy(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.Run(single, "n1")
	nomad.RunJob(testenv.Workload{Name: "sick", Surge: "1", Breakable: true}, func(job *api.Job) {
		job.TaskGroups[0].Update.HealthyDeadline, job.TaskGroups[0].Update.AutoRevert = new(15*time.Second), new(true)
	}, "n1")
	nomad.Break("api", true)
	nomad.Break("sick", true)
	s.ebb("drain n1 --surge").Exits(2).Says("opts in with ebb.surge")
	s.ebb("drain n1 --detach").Exits(0)
	s.awaitCount("api", 2)

	// A person registers the job with the raised count, so ebb must leave that count alone.
	job := nomad.Job("api")
	job.TaskGroups[0].Meta = map[string]string{}
	nomad.Register(job)
	s.statusSays("n1", "the surge of job default/sick was undone")
	s.ebb("cancel n1").Exits(0)
	s.ending(bus.DrainCancelled)
	s.awaitSurgeEnd("n1")
	equal(t, "the counts of api and sick", []int{nomad.Count("api"), nomad.Count("sick")}, []int{2, 1})
	s.wantExtremes("sick", 1, 1, 2)
}

func TestNomadAnEndingSaysThatTheCopyOfASurgeRunsWhileNomadChecksItAgain(t *testing.T) {
	s, nomad := onNomad(t)
	// Lowering the count starts a deployment, which clears the health of the remaining copy for this long.
	nomad.RunJob(testenv.Workload{Name: "site", Surge: "1"}, func(job *api.Job) { job.TaskGroups[0].Update.MinHealthyTime = new(8 * time.Second) }, "n1")
	s.ebb("drain n1 --settle 0s").Exits(0).Says("job default/site had 0 of 1 healthy, and 1 running whose health was still being checked")
}

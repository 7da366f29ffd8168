//go:build realcluster

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
)

// bystander runs on n3 only, so a drain of n1 does not concern it.
var bystander = testenv.Workload{Name: "bystander", Breakable: true}

func TestNomadACommandReadsOnlyItsNodesWork(t *testing.T) {
	t.Parallel()
	racks := map[string]string{"n1": `client { meta { rack = "a" } }`, "n2": `client { meta { rack = "b" } }`, "n3": `client { meta { rack = "b" } }`}
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true, Config: racks})
	meter := nomad.Meter()
	e := testenv.NewEbb(t).With(meter.Env...)
	stop := func(c testenv.Change) {
		_, err := nomad.API.Allocations().Stop(&api.Allocation{ID: c.Alloc}, nil)
		testenv.Check(t, err)
	}
	drainWithFocus(t, nomad, e, "nomad", stop, func() {
		concerns := func(name string) bool {
			return slices.ContainsFunc(meter.Paths(), func(path string) bool { return strings.Contains(path, name) })
		}
		if !concerns("/job/web") || concerns("/job/bystander") || concerns("/v1/jobs") || concerns(nomad.NodeID("n3")) {
			t.Errorf("the drain of n1 asked for %v", meter.Paths())
		}
	})

	// The list of nodes has no meta, and the capacity check still has to know that n2 has used up the other rack.
	nomad.RunJob(testenv.Workload{Name: "spread"}, func(job *api.Job) {
		job.Constrain(api.NewConstraint("${meta.rack}", api.ConstraintDistinctProperty, ""))
	}, "n1", "n2")
	drain := testenv.NewEbb(t).RunWith(nomad.Env, "drain", "n1", "--cluster", "nomad")
	drain.Await("a verdict", func() bool {
		return strings.Contains(drain.Stderr(), "distinct_property ${meta.rack}") || len(nomad.History().Stops("spread")) > 0
	})
	if stops := nomad.History().Stops("spread"); len(stops) > 0 {
		t.Errorf("a copy was stopped with nowhere to go: %+v", stops)
	}
}

func TestKubernetesACommandMirrorsOnlyItsNodesWork(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	// This budget lets a copy of web go only if ebb counts a workload that has no pod on n1.
	k.Run(testenv.Workload{Name: "partner"}, "n2")
	k.Budget("shared", "maxUnavailable: 1", "web", "partner")
	stop := func(c testenv.Change) { k.Kubectl("delete", "pod", c.Name, "--wait=false") }
	drainWithFocus(t, k, testenv.NewEbb(t).With(k.Env...), "kubernetes", stop, func() {})
}

// drainWithFocus drains n1 and then n3, with one data directory. It calls between after the first. stop stops an alloc as a person would.
func drainWithFocus(t *testing.T, c testenv.Cluster, e *testenv.Ebb, kind string, stop func(testenv.Change), between func()) {
	t.Helper()
	run := func(line string) *testenv.Process { return e.Run(strings.Fields(line + " --cluster " + kind)...) }
	c.Run(testenv.Workload{Name: "web"}, "n1", "n1", "n2")
	c.Run(bystander, "n3")
	c.Run(testenv.Workload{Name: "late"}, "n2", "n2")

	// A workload comes to the node after the command has read the cluster. No event tells of its other copy.
	server := newStepServer(t)
	testenv.Check(t, os.WriteFile(e.Path("policy.yaml"), fmt.Appendf(nil, "steps: [{name: hold, at: start, timeout: 2m, http: {url: %q}}]", server.url), 0o600))
	drain := run("drain n1 --config policy.yaml")
	held := server.next("hold", "n1")
	c.Cordon("n2", true)
	c.Cordon("n3", true)
	changes := c.History().Changes()
	stop(changes[slices.IndexFunc(changes, func(c testenv.Change) bool { return c.Workload == "late" })])
	c.History().AwaitLive("late", "n1", 1)
	c.Cordon("n2", false)
	c.Cordon("n3", false)
	c.History().AwaitHealthy("late", 2)
	held.answer(http.StatusOK, "")
	drain.Exits(0).Says(map[string]string{"nomad": "3 allocations gone", "kubernetes": "3 pods gone"}[kind])
	if cordoned, workloads := c.Inspect("n1"); !cordoned || len(workloads) > 0 {
		t.Errorf("n1 has %v, and cordoned is %t", workloads, cordoned)
	}
	for name, count := range map[string]int{"web": 3, "late": 2} {
		c.History().AwaitHealthy(name, count)
		if fewest, _ := c.History().Extremes(name, count); fewest != count-1 {
			t.Errorf("%s had %d of %d healthy copies", name, fewest, count)
		}
	}
	between()
	// The restore then removes the bystander from the mirror, which must not count as an exit.
	run("check n1 --read-all").Exits(0)
	run("restore n1 --config=").Exits(0)

	// A resumed drain still waits for the replacement of an alloc that has left its node.
	c.Break(bystander.Name, true)
	drain = run("drain n3").Says("n3: settling")
	drain.Signal(syscall.SIGINT)
	testenv.Await(t, "the command to exit", drain.Exited)
	drain = run("drain n3").Says("already scheduled", "bystander")
	c.Break(bystander.Name, false)
	if output := drain.Exits(0).Stdout() + drain.Stderr(); strings.Contains(output, "unconfirmed") {
		t.Errorf("the second drain says:\n%s", output)
	}
}

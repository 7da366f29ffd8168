//go:build realcluster

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func init() {
	clusterKinds = append(clusterKinds, clusterKind{"nomad", func(tb testing.TB) testenv.Cluster { return testenv.NewNomad(tb, testenv.NomadOptions{ACLs: true}) }})
}

func onNomad(t *testing.T) (*clusterStack, *testenv.Nomad) {
	t.Helper()
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	return newClusterStack(t, nomad), nomad
}

func TestNomadWithNothingDeployedOverTLS(t *testing.T) {
	t.Parallel()
	nomad, e := testenv.NewNomad(t, testenv.NomadOptions{TLS: true}), testenv.NewEbb(t)
	nomad.Run(web, "n1", "n1")
	nomad.Run(shipper)
	withoutCA := slices.DeleteFunc(slices.Clone(nomad.Env), func(v string) bool { return strings.HasPrefix(v, "NOMAD_CACERT") })
	refused := e.RunWith(withoutCA, "drain", "--cluster", "nomad", "n1").Says("cannot reach Nomad at https://127.0.0.1:", "certificate")
	refused.Kill()

	e.RunWith(nomad.Env, "drain", "--cluster", "nomad", nomad.NodeID("n1")[:8], "--ignore-system", "-m", "kernel patch").
		Exits(0).Says("n1: complete", "left running: shipper")
	_, live := nomad.Inspect("n1")
	equal(t, "what runs on n1", live, []string{"shipper"})
	last := nomad.Node("n1").LastDrain
	equal(t, "LastDrain", []string{string(last.Status), last.Meta["message"]}, []string{"complete", "kernel patch"})
}

func TestNomadTokensThatWouldHideAllocsAreRefused(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	nomad.Run(web, "n1")
	const nodes = "node { policy = \"write\" }\n"
	for token, says := range map[string]string{
		"":                                     "NOMAD_TOKEN is not set",
		"junk":                                 "NOMAD_TOKEN is refused",
		"00000000-1111-2222-3333-444444444444": "NOMAD_TOKEN",
		nomad.Token("blind", nodes):            `lacks list-jobs, read-job, alloc-lifecycle in namespace "*"`,
		nomad.Token("narrow", nodes+`namespace "default" { policy = "write" }`): `in namespace "*"`,
		nomad.Token("nodeless", `namespace "*" { policy = "write" }`):           "lacks node:write",
	} {
		drain := testenv.NewEbb(t).RunWith(append(nomad.Env, "NOMAD_TOKEN="+token), "drain", "--cluster", "nomad", "n1").Exits(1).Says(says)
		if token != "" && strings.Contains(drain.Stderr(), token) {
			t.Errorf("the token is shown: %s", drain.Stderr())
		}
	}
	cordoned, live := nomad.Inspect("n1")
	equal(t, "whether n1 is cordoned", cordoned, false)
	equal(t, "what runs on n1", live, []string{"web"})
}

func TestNomadJobsInANewNamespaceLeaveInTheirOrder(t *testing.T) {
	s, nomad := onNomad(t)
	_, err := nomad.API.Namespaces().Register(&api.Namespace{Name: "late"}, nil)
	testenv.Check(t, err)
	store := testenv.Workload{Name: "störe.*/>"}
	nomad.RunJob(store, func(job *api.Job) {
		job.Namespace, job.Meta = new("late"), map[string]string{"ebb.order": "100", "ebb.max-parallel": "2"}
	}, "n1", "n1", "n1")
	nomad.Run(web, "n1")

	s.ebb("drain n1").Exits(0)
	s.completion()
	stops := s.history.Stops(store.Name)
	equal(t, "the stops of the store", len(stops), 3)
	for i, stop := range stops {
		if stop.HealthyLeft < 1 || len(stop.OthersOnNode) > 0 {
			t.Errorf("stop %d of the store: %+v", i, stop)
		}
	}
}

func TestNomadAJobInMidDeploymentMovesWhenThatHasEnded(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.Run(web, "n1", "n1")
	nomad.Break("web", true)
	job := nomad.Job("web")
	job.TaskGroups[0].Tasks[0].Env = map[string]string{"VERSION": "2"}
	// Both the old copy and the one that is not yet healthy are then on the node.
	nomad.Cordon("n2", true)
	nomad.Cordon("n3", true)
	nomad.Register(job)
	s.history.AwaitHealthy("web", 1)
	nomad.Cordon("n2", false)

	drain := s.ebb("drain n1")
	s.statusSays("n1", "web is being deployed")
	nomad.Break("web", false)
	drain.Exits(0)
	s.history.AwaitLive("web", "n1", 0)
	for _, stop := range nonEmpty(s, "stops of web", s.history.Stops("web")) {
		equal(t, "the healthy copies left by a stop", stop.HealthyLeft, 1)
	}
	testenv.Await(t, "the deployment to succeed", func() bool {
		deployment, _, err := nomad.API.Jobs().LatestDeployment("web", nil)
		return err == nil && deployment.Status == api.DeploymentStatusSuccessful
	})
}

func TestNomadAPurgedJobIsWaitedOutAndNamed(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.RunJob(report, func(job *api.Job) { job.TaskGroups[0].Tasks[0].KillTimeout = new(time.Second) }, "n1")
	drain := s.ebb("drain n1")
	s.statusSays("n1", "batch work")
	_, _, err := nomad.API.Jobs().Deregister("report", true, nil)
	testenv.Check(t, err)
	equal(t, "what was not seen to exit", jobsOf(s.completion().Unconfirmed), []string{"report"})
	drain.Exits(0).Says("not seen to exit")
}

func TestNomadsOwnDrainCountsAgainstBudgetsAndIsLeftToIt(t *testing.T) {
	s, nomad := onNomad(t)
	// ebb must not mistake Nomad's drain for its own, even after an earlier drain of the same node.
	s.ebb("drain n2").Exits(0)
	s.ebb("restore n2").Exits(0)
	// With these settings, Nomad's drainer moves no copy and ebb moves one at a time.
	nomad.RunJob(web, func(job *api.Job) {
		job.TaskGroups[0].Migrate.MaxParallel, job.Meta = new(0), map[string]string{"ebb.max-parallel": "1"}
	}, "n1", "n2")
	_, err := nomad.API.Nodes().UpdateDrain(nomad.NodeID("n2"), &api.DrainSpec{}, false, nil)
	testenv.Check(t, err)

	s.ebb("drain n2 --detach").Exits(0)
	s.statusSays("n2", "Nomad's drainer is at work")
	drain := s.ebb("drain n1")
	s.statusSays("n1", "on n2 is being drained by the cluster")
	s.wantStops("web")

	_, err = nomad.API.Nodes().UpdateDrain(nomad.NodeID("n2"), nil, true, nil)
	testenv.Check(t, err)
	drain.Exits(0)
	s.wantStops("web", 1)
}

func TestNomadANodeThatDiesOrIsPurgedFailsItsDrain(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.Run(report, "n1", "n2")
	s.ebb("drain n1 n2 --concurrency 2 --detach").Exits(0)
	s.statusSays("n1", "batch work")
	s.statusSays("n2", "batch work")
	nomad.Agents.Kill("n1")
	nomad.Agents.Kill("n2")
	_, _, err := nomad.API.Nodes().Purge(nomad.NodeID("n2"), nil)
	testenv.Check(t, err)

	reasons := map[string]ebbv1.EndReason{}
	for range 2 {
		ending := s.ending(bus.DrainFailed)
		reasons[ending.Node.Name] = ending.Reason
	}
	equal(t, "the reasons", reasons, map[string]ebbv1.EndReason{
		"n1": ebbv1.EndReason_END_REASON_NODE_DOWN, "n2": ebbv1.EndReason_END_REASON_NODE_DELETED,
	})
	s.noMoreEndings()
}

func TestNomadBatchWorkWithNowhereToGoIsStoppedAndRunAgainLater(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.RunJob(report, func(job *api.Job) { job.TaskGroups[0].ReschedulePolicy = nil }, "n1")
	nomad.Run(testenv.Workload{Name: "once", Class: report.Class}, "n1")
	nomad.Cordon("n2", true)
	nomad.Cordon("n3", true)
	// Nomad tries to reschedule at once only if the policy's delay has passed since the alloc last changed.
	delay := *nomad.Job(report.Name).TaskGroups[0].ReschedulePolicy.Delay
	testenv.Await(t, "the report to be older than its delay", func() bool {
		allocs, _, err := nomad.API.Jobs().Allocations(report.Name, false, nil)
		testenv.Check(t, err)
		return time.Since(time.Unix(0, allocs[0].ModifyTime)) > delay
	})
	s.ebb("drain n1 --now").Exits(0)
	s.wantNode("n1", true)
	if nomad.OlderThan("1.11.0") {
		// This Nomad takes stopped batch work for finished unless it is replaced at once, also under its own drainer.
		return
	}

	nomad.Cordon("n2", false)
	testenv.Await(t, "the report to run again", func() bool {
		_, live := nomad.Inspect("n2")
		return slices.Contains(live, "report")
	})
	s.wantNode("n2", false, "report")
}

//go:build realcluster

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/ebb/ebb/internal/testenv"
)

var database = testenv.Workload{Name: "db"}

func TestOnNomadGatesSwitchAPrimaryOverAndSteerALoadBalancer(t *testing.T) {
	t.Parallel()
	n := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	n.RunJob(database, func(job *api.Job) { job.SetMeta("ebb.before-move", "switchover") }, "n1", "n2")
	drainThroughGates(t, n)
}

func TestOnKubernetesGatesSwitchAPrimaryOverAndSteerALoadBalancer(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	k.RunEdited(database, func(d *appsv1.Deployment) {
		d.Kind, d.Annotations = "StatefulSet", map[string]string{"ebb.before-move": "switchover"}
	}, "n1", "n2")
	drainThroughGates(t, k)
}

// drainThroughGates drains and restores n1, which has the database's primary. The test plays the database's operator and the load balancer.
func drainThroughGates(t *testing.T, c testenv.Cluster) {
	t.Helper()
	c.Run(web, "n1", "n1")
	server := newStepServer(t)
	s := newStepStack(t, c, fmt.Sprintf(`steps:
  - {name: leave-lb, at: cordoned, http: {url: %[1]q}}
  - {name: switchover, at: move, timeout: 2m, http: {url: %[1]q}}
  - {name: join-lb, at: returned, http: {url: %[1]q}}`, server.url))
	drain := s.ebb("drain n1 --id patch")

	leave := server.next("leave-lb", "n1")
	s.statusSays("n1", "leave-lb")
	s.wantNode("n1", true, "db", "web", "web")
	leftAt := time.Now()
	leave.answer(http.StatusOK, "")

	// The other workload leaves while the switchover is under way, and while its runner is dead.
	first := server.next("switchover", "n1")
	s.services["steprunner"].Kill()
	s.history.AwaitLive("web", "n1", 0)
	s.start(stepRunner)
	second := server.next("switchover", "n1")
	second.answer(http.StatusServiceUnavailable, "the replica is behind")
	s.statusSays("n1", "switchover", "the replica is behind")
	third := server.next("switchover", "n1")
	equal(t, "the keys of the later calls", []string{second.Key, third.Key}, []string{first.Key, first.Key})
	equal(t, "the request of the call", third.Request.ID, "patch")
	s.wantNode("n1", true, "db")
	switchedAt := time.Now()
	third.answer(http.StatusOK, "")
	drain.Exits(0)
	s.completion()

	s.wantStops("db", 1)
	if stop := s.history.Stops("web")[0]; stop.At.Before(leftAt) {
		t.Errorf("web was stopped at %v, and its node left the load balancer at %v", stop.At, leftAt)
	}
	if !slices.ContainsFunc(s.history.Changes(), func(c testenv.Change) bool {
		return c.Alloc == third.Workload.AllocID && c.State == testenv.Stopping && c.At.After(switchedAt)
	}) {
		t.Errorf("the cluster shows no stop of %+v after its switchover at %v", third.Workload, switchedAt)
	}

	restore := s.ebb("restore n1")
	join := server.next("join-lb", "n1")
	s.wantNode("n1", true)
	join.answer(http.StatusOK, "")
	restore.Exits(0)
	s.wantNode("n1", false)
	equal(t, "the calls that are left", len(server.calls), 0)
}

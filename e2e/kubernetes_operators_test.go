//go:build realcluster

package e2e

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/testenv"
)

func ownedBy(owner metav1.OwnerReference, edits ...func(*corev1.Pod)) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{owner}
		for _, edit := range edits {
			edit(p)
		}
	}
}

func neverRestarts(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever }

func (s *clusterStack) statusOmits(node string, texts ...string) {
	s.Helper()
	status := s.ebb("status " + node).Exits(0).Stdout()
	for _, text := range texts {
		if strings.Contains(status, text) {
			s.Errorf("the status says %q:\n%s", text, status)
		}
	}
}

func TestKubernetesAnOperatorHearsAnEvictionUnderItsClosedBudgetAndMovesThePod(t *testing.T) {
	s, k := onKubernetes(t)
	vm, owner := testenv.Workload{Name: "vm"}, k.CustomOwner("vm")
	k.RunPod(vm, "vm-source", "n1", ownedBy(owner, neverRestarts))
	k.Budget("vm", "minAvailable: 1", "vm")
	var evictions atomic.Int32
	k.OnEviction(func(string) *metav1.Status {
		evictions.Add(1)
		return &metav1.Status{Code: http.StatusTooManyRequests, Message: "the machine is migrating"}
	})

	drain := s.ebb("drain n1 --on-deadline force")
	testenv.Await(t, "the eviction to be repeated", func() bool { return evictions.Load() >= 2 })
	s.statusSays("n1", "its operator may be moving it", `admission webhook "operator.example.com" denied the request: the machine is migrating`)
	s.statusOmits("n1", "batch work", "waiting will not help")

	// The operator starts the target, and ends the source when the machine has moved.
	k.RunPod(vm, "vm-target", "n2", ownedBy(owner, neverRestarts))
	k.Kubectl("patch", "pod/vm-source", "--subresource", "status", "-p", `{"status": {"phase": "Succeeded"}}`)
	ending := s.completion()
	drain.Exits(0)
	equal(t, "what is forced or short", len(ending.Forced)+len(ending.Short), 0)
	s.wantStops("vm")
	requests := podRequests(k)
	delete(requests, "eviction 429")
	equal(t, "what else was asked of pods", requests, nil)
}

func TestKubernetesAWebhooksAnswersAreShownAndRetriedNoSoonerThanItAsks(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(testenv.Workload{Name: "kafka"}, "n1", "n2")
	const retryAfter = 4
	var mu sync.Mutex
	var heardAt []time.Time
	answer := &metav1.Status{Code: http.StatusInternalServerError, Message: "the broker will be rolled"}
	k.OnEviction(func(string) *metav1.Status {
		mu.Lock()
		defer mu.Unlock()
		if answer == nil || answer.Details != nil {
			heardAt = append(heardAt, time.Now())
		}
		return answer
	})
	say := func(status *metav1.Status) {
		mu.Lock()
		defer mu.Unlock()
		answer = status
	}

	// The refusal comes first, so that ebb's own back-off is still shorter than what the webhook asks for.
	rolled := answer
	say(&metav1.Status{Code: http.StatusTooManyRequests, Message: "a switchover is under way", Details: &metav1.StatusDetails{RetryAfterSeconds: retryAfter}})
	drain := s.ebb("drain n1")
	s.statusSays("n1", "a switchover is under way")
	testenv.Await(t, "a second eviction", func() bool { return podRequests(k)["eviction 429"] >= 2 })
	say(rolled)
	s.statusSays("n1", "the broker will be rolled")
	say(nil)
	drain.Exits(0)
	s.wantStops("kafka", 1)
	mu.Lock()
	defer mu.Unlock()
	if gap := heardAt[1].Sub(heardAt[0]); gap < retryAfter*time.Second {
		t.Errorf("the eviction was repeated after %s", gap)
	}
}

func TestKubernetesEachOwnerKeepsACopyAndTheRightBudgetIsNamed(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(testenv.Workload{Name: "blue"}, "n1")
	k.Run(testenv.Workload{Name: "green"}, "n2")
	k.Budget("shop", "minAvailable: 1", "blue", "green")

	// A custom controller's two versions are ReplicaSets.
	rollout := k.CustomOwner("rollout")
	for version, node := range map[string]string{"active": "n1", "preview": "n2"} {
		k.RunEdited(testenv.Workload{Name: version}, func(d *appsv1.Deployment) {
			d.Kind, d.OwnerReferences = "ReplicaSet", []metav1.OwnerReference{rollout}
		}, node)
	}
	k.Budget("rollout", "minAvailable: 1", "active", "preview")

	db := k.CustomOwner("db")
	k.RunPod(testenv.Workload{Name: "primary"}, "db-1", "n1", ownedBy(db))
	k.RunPod(testenv.Workload{Name: "replica"}, "db-2", "n2", ownedBy(db))
	k.RunPod(testenv.Workload{Name: "replica"}, "db-3", "n3", ownedBy(db, neverRestarts))
	k.Budget("primary", "minAvailable: 1", "primary")

	drain := s.ebb("drain n1")
	s.statusSays("n1", "Deployment default/blue keeps its last healthy copy", "drain with --update --surge",
		"app default/rollout keeps its last healthy copy of each version",
		"default/primary allows no disruption", "The eviction of default/db-1 was answered: Cannot evict pod")
	s.statusOmits("n1", "not placed")
	for _, workload := range []string{"blue", "active", "primary"} {
		s.wantStops(workload)
	}

	s.ebb("drain n1 --update --surge --detach").Exits(0)
	s.history.AwaitLive("blue", "n1", 0)
	s.wantExtremes("blue", 1, 1, 2)
	k.Kubectl("annotate", "pods", "-l", "app in (active, preview)", "ebb.keep-copy=false")
	k.Kubectl("delete", "pdb/primary")
	s.statusSays("n1", "settling")
	k.RunPod(testenv.Workload{Name: "replica"}, "db-4", "n2", ownedBy(db))
	drain.Exits(0)
}

func TestKubernetesPodsWithTheSameLabelsAreClassifiedByTheirOwners(t *testing.T) {
	s, k := onKubernetes(t)
	mixed := testenv.Workload{Name: "mixed"}
	owner := k.CustomOwner("mixed")
	k.RunPod(mixed, "once", "n1", ownedBy(owner, neverRestarts))
	k.RunPod(mixed, "always", "n2", ownedBy(owner))
	k.RunEdited(testenv.Workload{Name: "version"}, func(d *appsv1.Deployment) {
		d.Kind, d.OwnerReferences = "ReplicaSet", []metav1.OwnerReference{owner}
	}, "n2")
	k.RunPod(mixed, "script", "n1", neverRestarts)

	drain := s.ebb("drain n1 --settle 0s")
	s.statusSays("n1", "bare pod default/script is batch work, and may finish", "2 of 3 healthy")
	s.history.AwaitLive("mixed", "n1", 1)
	k.Kubectl("patch", "pod/script", "--subresource", "status", "-p", `{"status": {"phase": "Succeeded"}}`)
	drain.Exits(0)
	equal(t, "what was asked of pods", podRequests(k), map[string]int{"eviction 201": 1})
}

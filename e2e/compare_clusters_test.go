//go:build realcluster

package e2e

import (
	"errors"
	"testing"

	"github.com/hashicorp/nomad/api"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

type nomadBench struct {
	*testenv.Nomad
	tb testing.TB
}

func newNomadBench(tb testing.TB) benchCluster {
	return nomadBench{testenv.NewNomad(tb, testenv.NomadOptions{Timed: true}), tb}
}

func (n nomadBench) peer(r *ebbv1.DrainRequest) func() {
	node := r.Nodes[0]
	_, err := n.API.Nodes().UpdateDrain(n.NodeID(node), &api.DrainSpec{Deadline: r.Deadline.AsDuration()}, false, nil)
	testenv.Check(n.tb, err)
	return func() {
		testenv.Await(n.tb, "the end of Nomad's drain", func() bool { return n.Node(node).DrainStrategy == nil })
	}
}

func (n nomadBench) cordonNow(node string) { n.Cordon(node, true) }

func (n nomadBench) stop(alloc testenv.Change) error {
	_, err := n.API.Allocations().Stop(&api.Allocation{ID: alloc.Alloc}, nil)
	return err
}

type kubernetesBench struct {
	*testenv.Kubernetes
	tb testing.TB
}

func newKubernetesBench(tb testing.TB) benchCluster {
	return kubernetesBench{testenv.NewKubernetes(tb, testenv.KubernetesOptions{DefaultRateLimits: true}), tb}
}

func (k kubernetesBench) peer(r *ebbv1.DrainRequest) func() {
	kubectl := k.StartKubectl(append([]string{"drain", "--ignore-daemonsets"}, r.Nodes...)...)
	return func() { kubectl.Exits(0) }
}

func (k kubernetesBench) cordonNow(node string) {
	_, err := k.API.Nodes().Patch(k.tb.Context(), node, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	testenv.Check(k.tb, err)
}

func (k kubernetesBench) stop(pod testenv.Change) error {
	ctx := k.tb.Context()
	budget, err := k.Policy.PodDisruptionBudgets(metav1.NamespaceDefault).Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: pod.Workload, ResourceVersion: "0"}))
	if err != nil {
		return err
	}
	defer budget.Stop()
	for event := range budget.ResultChan() {
		if b, ok := event.Object.(*policyv1.PodDisruptionBudget); !ok || b.Status.DisruptionsAllowed == 0 {
			continue
		}
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: metav1.NamespaceDefault}}
		if err := k.Policy.Evictions(metav1.NamespaceDefault).Evict(ctx, eviction); !apierrors.IsTooManyRequests(err) {
			return err
		}
	}
	return errors.New("the watch on the budget of " + pod.Workload + " has ended")
}

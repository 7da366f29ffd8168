//go:build realcluster

package testenv

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

func init() { klog.SetLogger(logr.Discard()) }

// recordHistory adds every change of a node or a scheduled pod to the history, until the test ends.
// It calls changed after each change of such a pod, and returns the current pods.
func (k *Kubernetes) recordHistory(changed func(*corev1.Pod)) cache.Store {
	var running sync.WaitGroup
	k.tb.Cleanup(running.Wait)
	// A test cluster has a single etcd, so resource versions give the order of writes.
	index := func(o metav1.Object) uint64 {
		version, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64)
		return version
	}
	follow(k.tb.Context(), &running, k.API, "nodes", func(n *corev1.Node, _ bool) {
		k.history.add(Change{Index: index(n), Node: n.Name, State: cordonState(n.Spec.Unschedulable)})
	})
	return follow(k.tb.Context(), &running, k.API, "pods", func(p *corev1.Pod, gone bool) {
		change := Change{Index: index(p), Node: p.Spec.NodeName, Workload: workloadOf(p), Alloc: string(p.UID), Name: p.Name, State: podState(p)}
		if gone {
			change.State = Exited
		}
		if change.Node != "" {
			k.history.add(change)
			changed(p)
		}
	})
}

func follow[T any, P interface {
	*T
	runtime.Object
}](ctx context.Context, running *sync.WaitGroup, api *client.CoreV1Client, resource string, see func(object P, gone bool)) cache.Store {
	handle := func(object any, gone bool) {
		if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = unknown.Obj
		}
		see(object.(P), gone)
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(api.RESTClient(), resource, "", fields.Everything()), ObjectType: P(new(T)),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { handle(object, false) },
			UpdateFunc: func(_, object any) { handle(object, false) },
			DeleteFunc: func(object any) { handle(object, true) },
		},
	})
	running.Go(func() { informer.RunWithContext(ctx) })
	return store
}

func podState(p *corev1.Pod) State {
	switch {
	case p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed:
		return Exited
	case p.DeletionTimestamp != nil:
		return Stopping
	case podReady(p):
		return Healthy
	}
	return Starting
}

func podReady(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

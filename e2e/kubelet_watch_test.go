//go:build realcluster && realkubelet

package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ebb/ebb/internal/testenv"
)

// podView is the part of a pod's state that the stand-in kubelet has to get right.
type podView struct {
	Phase corev1.PodPhase
	Ready corev1.ConditionStatus
	// Container is "running", "terminated", or the reason that the container waits for.
	Container   string
	Terminating bool
}

func viewOf(p *corev1.Pod) podView {
	view := podView{Phase: p.Status.Phase, Ready: readyCondition(p).Status, Terminating: p.DeletionTimestamp != nil}
	for _, c := range p.Status.ContainerStatuses {
		switch {
		case c.State.Waiting != nil:
			view.Container = c.State.Waiting.Reason
		case c.State.Running != nil:
			view.Container = "running"
		case c.State.Terminated != nil:
			view.Container = "terminated"
		}
	}
	return view
}

func readyCondition(p *corev1.Pod) corev1.PodCondition {
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c
		}
	}
	return corev1.PodCondition{}
}

// podOutcome is what happened to a pod from its eviction on.
type podOutcome struct {
	// Phase is the pod's last phase.
	Phase                                      corev1.PodPhase
	ReadyWhileTerminating, UnreadyWhileRunning bool
	// DeletedBy is empty if the eviction alone removed it.
	DeletedBy []string
	// Kept is set if the object stays, in a final phase and with no grace period left.
	Kept bool
}

// watchedPod has every version of one pod that the test has read so far.
type watchedPod struct {
	t        *testing.T
	cluster  *testenv.Kubernetes
	events   <-chan watch.Event
	versions []*corev1.Pod
	gone     bool
}

func watchNewPod(t *testing.T, k *testenv.Kubernetes, pod *corev1.Pod) *watchedPod {
	t.Helper()
	pods := k.API.Pods("default")
	pod, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
	testenv.Check(t, err)
	watcher, err := pods.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + pod.Name, ResourceVersion: pod.ResourceVersion})
	testenv.Check(t, err)
	t.Cleanup(func() {
		watcher.Stop()
		if len(pod.Finalizers) > 0 {
			_, err := pods.Patch(context.WithoutCancel(t.Context()), pod.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
			testenv.Check(t, err)
		}
	})
	return &watchedPod{t: t, cluster: k, events: watcher.ResultChan(), versions: []*corev1.Pod{pod}}
}

func (p *watchedPod) last() *corev1.Pod { return p.versions[len(p.versions)-1] }

// await reads one version at a time, so it misses no state, however brief.
func (p *watchedPod) await(what string, done func() bool) {
	p.t.Helper()
	for limit := time.After(testenv.Timeout); !done(); {
		select {
		case event := <-p.events:
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				p.t.Fatalf("the watch ended before %s: %v", what, event.Object)
			}
			p.versions, p.gone = append(p.versions, pod), event.Type == watch.Deleted
		case <-limit:
			p.t.Fatalf("gave up waiting for %s; the pod is %+v", what, viewOf(p.last()))
		}
	}
}

func (p *watchedPod) awaitView(want podView) {
	p.t.Helper()
	p.await(fmt.Sprintf("the state %+v", want), func() bool { return viewOf(p.last()) == want })
}

func (p *watchedPod) evict(graceSeconds int64) {
	p.t.Helper()
	testenv.Check(p.t, p.cluster.Policy.Evictions("default").Evict(p.t.Context(), &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: "default", Name: p.last().Name},
		DeleteOptions: &metav1.DeleteOptions{GracePeriodSeconds: &graceSeconds},
	}))
}

func (p *watchedPod) awaitOutcome() podOutcome {
	p.t.Helper()
	p.await("the end of the pod", func() bool {
		pod := p.last()
		final := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		return p.gone || len(pod.Finalizers) > 0 && final && pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds == 0
	})
	outcome := podOutcome{Phase: p.last().Status.Phase, Kept: !p.gone}
	for _, pod := range p.versions {
		if view := viewOf(pod); view.Terminating && view.Ready == corev1.ConditionTrue {
			outcome.ReadyWhileTerminating = true
		} else if view.Terminating && view.Container == "running" {
			outcome.UnreadyWhileRunning = true
		}
	}
	// The API server logs a request after its watchers have heard of the change. Only a deletion ends a grace period early.
	if *p.firstTerminating().DeletionGracePeriodSeconds > 0 {
		testenv.Await(p.t, "the deletion in the audit log", func() bool { return len(p.cluster.Audit.PodDeleters(p.last().Name)) > 0 })
	}
	outcome.DeletedBy = p.cluster.Audit.PodDeleters(p.last().Name)
	return outcome
}

func (p *watchedPod) firstTerminating() *corev1.Pod {
	return p.versions[slices.IndexFunc(p.versions, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })]
}

func (p *watchedPod) evictedAt() time.Time {
	pod := p.firstTerminating()
	return pod.DeletionTimestamp.Add(-time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
}

func (p *watchedPod) exitAfter() time.Duration {
	p.t.Helper()
	if view := viewOf(p.last()); view.Container != "terminated" {
		p.t.Fatalf("the container has not exited: the pod is %+v", view)
	}
	return p.last().Status.ContainerStatuses[0].State.Terminated.FinishedAt.Sub(p.evictedAt())
}

func (p *watchedPod) unreadyAfter() time.Duration {
	return readyCondition(p.last()).LastTransitionTime.Sub(p.evictedAt())
}

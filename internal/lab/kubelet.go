//go:build realcluster

package lab

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	// These annotations have the milliseconds that a pod takes to be ready, and to exit within its grace period.
	startDelayKey, stopDelayKey = "lab/start-ms", "lab/stop-ms"
	leastStartDelay             = 200 * time.Millisecond
	// workers is how many pods are seen to at once.
	workers = 8
)

// kubelet plays the kubelets of all nodes through the API. Like a real one, it gives a pod
// that has exited a final phase, and then deletes it.
type kubelet struct {
	api   *client.CoreV1Client
	pods  cache.Store
	queue workqueue.TypedDelayingInterface[string]

	mu               sync.Mutex
	broken, finished map[string]bool
	// waiting has the reason that the containers of a workload wait for.
	waiting map[string]string
	// seen has when each pod, by UID, was first seen in each state.
	seen map[[2]string]time.Time
}

func startKubelet(cluster *Kubernetes) *kubelet {
	tb, api := cluster.tb, cluster.API
	k := &kubelet{
		api: api, queue: workqueue.NewTypedDelayingQueue[string](),
		broken: map[string]bool{}, finished: map[string]bool{}, waiting: map[string]string{}, seen: map[[2]string]time.Time{},
	}
	room := corev1.ResourceList{"cpu": resource.MustParse("64"), "memory": resource.MustParse("256Gi"), "pods": resource.MustParse("250")}
	for _, name := range cluster.Nodes {
		_, err := api.Nodes().Create(tb.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
			Spec:       corev1.NodeSpec{ProviderID: "lab://" + name},
			Status: corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()},
			}},
		}, metav1.CreateOptions{})
		Check(tb, err)
	}

	var running sync.WaitGroup
	tb.Cleanup(func() {
		k.queue.ShutDown()
		running.Wait()
	})
	k.pods = cluster.recordHistory(func(p *corev1.Pod) { k.queue.Add(p.Namespace + "/" + p.Name) })
	for range workers {
		running.Go(func() { k.work(tb.Context()) })
	}
	return k
}

func (k *kubelet) set(flags map[string]bool, workload string, value bool) {
	k.change(func() { flags[workload] = value })
}

// SetWaiting makes the pods of a workload that are not yet ready report a container that waits, for a reason
// such as ImagePullBackOff. An empty reason clears it, and the pods then become ready as usual.
func (k *Kubernetes) SetWaiting(workload, reason string) {
	k.kubelet.change(func() { k.kubelet.waiting[workload] = reason })
}

// change edits the settings of workloads, and has every pod looked at again.
func (k *kubelet) change(edit func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	edit()
	for _, key := range k.pods.ListKeys() {
		k.queue.Add(key)
	}
}

func (k *kubelet) work(ctx context.Context) {
	for key, closed := k.queue.Get(); !closed; key, closed = k.queue.Get() {
		if object, exists, _ := k.pods.GetByKey(key); exists {
			wait, err := k.sync(ctx, object.(*corev1.Pod))
			if err != nil && !apierrors.IsNotFound(err) {
				wait = 10 * pollInterval
			}
			if wait > 0 {
				k.queue.AddAfter(key, wait)
			}
		}
		k.queue.Done(key)
	}
}

// sync takes a pod one step further, or says how long that has to wait.
func (k *kubelet) sync(ctx context.Context, p *corev1.Pod) (wait time.Duration, err error) {
	state, workload := podState(p), p.Labels[workloadLabel]
	k.mu.Lock()
	key := [2]string{string(p.UID), string(state)}
	if k.seen[key].IsZero() {
		k.seen[key] = time.Now()
	}
	age, broken, finished := time.Since(k.seen[key]), k.broken[workload], k.finished[workload]
	reason := k.waiting[workload]
	k.mu.Unlock()

	startDelay := max(delay(p, startDelayKey), leastStartDelay)
	switch {
	case p.Spec.NodeName == "":
	case state == Starting && reason != waitingReason(p):
		err = k.setWaiting(ctx, p, reason)
	case state == Starting && reason != "":
	case state == Starting && age < startDelay:
		return startDelay - age, nil
	case state == Starting && !broken:
		err = k.setStatus(ctx, p, corev1.PodRunning, corev1.ConditionTrue)
	case state == Starting && p.Status.Phase == corev1.PodPending:
		err = k.setStatus(ctx, p, corev1.PodRunning, corev1.ConditionFalse)
	case state == Healthy && finished:
		err = k.setStatus(ctx, p, corev1.PodSucceeded, corev1.ConditionFalse)
	case state == Stopping:
		if takes := min(delay(p, stopDelayKey), time.Duration(*p.DeletionGracePeriodSeconds)*time.Second); age < takes {
			return takes - age, nil
		}
		err = k.setStatus(ctx, p, corev1.PodFailed, corev1.ConditionFalse)
	case state == Exited && p.DeletionTimestamp != nil && *p.DeletionGracePeriodSeconds > 0:
		err = k.api.Pods(p.Namespace).Delete(ctx, p.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(p.UID))})
	}
	return 0, err
}

func delay(p *corev1.Pod, key string) time.Duration {
	ms, _ := strconv.Atoi(p.Annotations[key])
	return time.Duration(ms) * time.Millisecond
}

func waitingReason(p *corev1.Pod) string {
	for _, c := range p.Status.ContainerStatuses {
		if c.State.Waiting != nil {
			return c.State.Waiting.Reason
		}
	}
	return ""
}

// setWaiting reports that the pod's first container waits, or with no reason that it no longer does.
func (k *kubelet) setWaiting(ctx context.Context, p *corev1.Pod, reason string) error {
	p = p.DeepCopy()
	p.Status.ContainerStatuses = nil
	if reason != "" {
		c := p.Spec.Containers[0]
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: c.Name, Image: c.Image, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
	}
	if reason == "CrashLoopBackOff" {
		p.Status.Phase = corev1.PodRunning
	}
	_, err := k.api.Pods(p.Namespace).UpdateStatus(ctx, p, metav1.UpdateOptions{})
	return err
}

func (k *kubelet) setStatus(ctx context.Context, p *corev1.Pod, phase corev1.PodPhase, ready corev1.ConditionStatus) error {
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   corev1.PodStatus  `json:"status"`
	}{
		metav1.ObjectMeta{UID: p.UID},
		corev1.PodStatus{Phase: phase, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.Now()}}},
	})
	if err == nil {
		_, err = k.api.Pods(p.Namespace).Patch(ctx, p.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

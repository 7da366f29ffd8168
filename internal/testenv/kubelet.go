//go:build realcluster

package testenv

import (
	"context"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const (
	// These annotations have the milliseconds that a pod takes to be ready, and to exit with code 0 after SIGTERM.
	startDelayKey, stopDelayKey = "testenv/start-ms", "testenv/stop-ms"
	minStartDelay               = 200 * time.Millisecond
	// minGrace is the least time between SIGTERM and SIGKILL.
	minGrace = 2 * time.Second
	// workers is how many pods are synced at once.
	workers = 8
)

// kubelet is a stand-in for the kubelets of all nodes, which works only through the API. Like a real kubelet, it gives a pod that has exited a
// final phase, and then deletes it. e2e/real-kubelet compares the two.
type kubelet struct {
	api   *client.CoreV1Client
	pods  cache.Store
	queue workqueue.TypedDelayingInterface[string]

	mu               sync.Mutex
	broken, finished map[string]bool
	// waiting has the reason that the containers of a workload wait for.
	waiting map[string]string
	// seen has when each pod, by UID, was first seen in each state.
	seen map[[2]string]firstSeen
}

type firstSeen struct {
	at time.Time
	// graceSeconds is the grace period that a terminating pod had then.
	graceSeconds *int64
}

func startKubelet(cluster *Kubernetes) *kubelet {
	// The audit log tells clients apart by their user agents.
	config := cluster.plane.adminConfig()
	config.UserAgent = "kubelet/stand-in"
	tb, api := cluster.tb, client.NewForConfigOrDie(config)
	k := &kubelet{
		api: api, queue: workqueue.NewTypedDelayingQueue[string](),
		broken: map[string]bool{}, finished: map[string]bool{}, waiting: map[string]string{}, seen: map[[2]string]firstSeen{},
	}
	capacity := corev1.ResourceList{"cpu": resource.MustParse("64"), "memory": resource.MustParse("256Gi"), "pods": resource.MustParse("250")}
	for _, name := range cluster.Nodes {
		_, err := api.Nodes().Create(tb.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
			Spec:       corev1.NodeSpec{ProviderID: "testenv://" + name},
			Status: corev1.NodeStatus{
				Capacity: capacity, Allocatable: capacity, NodeInfo: corev1.NodeSystemInfo{BootID: "first"},
				Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}, Conditions: []corev1.NodeCondition{
					{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()},
				},
			},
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

// change edits the settings of workloads, and queues every pod to be synced again.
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

// sync moves a pod to its next state, or returns how long to wait before that is due.
func (k *kubelet) sync(ctx context.Context, p *corev1.Pod) (wait time.Duration, err error) {
	state, workload := podState(p), p.Labels[workloadLabel]
	k.mu.Lock()
	key := [2]string{string(p.UID), string(state)}
	if _, known := k.seen[key]; !known {
		k.seen[key] = firstSeen{time.Now(), p.DeletionGracePeriodSeconds}
	}
	first, broken, finished := k.seen[key], k.broken[workload], k.finished[workload]
	reason, reasonSet := k.waiting[workload]
	k.mu.Unlock()

	age, startDelay := time.Since(first.at), max(delay(p, startDelayKey), minStartDelay)
	switch {
	case p.Spec.NodeName == "":
	case state == Starting && reason != "":
		if reason != waitingReason(p) {
			err = k.report(ctx, p, waitingStatus(p, reason))
		}
	case state == Starting && age < minStartDelay:
		return minStartDelay - age, nil
	case state == Starting && age >= startDelay && !broken:
		err = k.report(ctx, p, runningStatus(true))
	case state == Starting && (p.Status.Phase == corev1.PodPending || reasonSet && waitingReason(p) != ""):
		err = k.report(ctx, p, runningStatus(false))
	case state == Starting:
		return startDelay - age, nil
	case state == Healthy && finished:
		err = k.report(ctx, p, exitedStatus(0))
	case state == Stopping:
		// A kubelet that has begun to stop a container does not act on a shorter grace period.
		return k.stop(ctx, p, age, time.Duration(*first.graceSeconds)*time.Second)
	case state == Exited && p.DeletionTimestamp != nil && *p.DeletionGracePeriodSeconds > 0:
		err = k.api.Pods(p.Namespace).Delete(ctx, p.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(p.UID))})
	}
	return 0, err
}

// stop is sync for a pod that has been terminating for age. The preStop hook runs first, for the grace period at most.
// Then the container gets SIGTERM, and SIGKILL when the grace period is over.
func (k *kubelet) stop(ctx context.Context, p *corev1.Pod, age, grace time.Duration) (wait time.Duration, err error) {
	if p.Status.Phase == corev1.PodPending || waitingReason(p) != "" {
		return 0, k.report(ctx, p, exitedStatus(killedCode))
	}
	container := p.Spec.Containers[0]
	sigterm := min(preStopSleep(container), grace)
	exit, code := sigterm+delay(p, stopDelayKey), int32(0)
	if sigkill := max(grace, sigterm+minGrace); exit > sigkill {
		exit, code = sigkill, killedCode
	}
	if age >= exit {
		return 0, k.report(ctx, p, exitedStatus(code))
	}
	// Readiness probes go on during termination. The container is taken to fail them from SIGTERM on.
	if probe := container.ReadinessProbe; probe != nil && podReady(p) {
		unready := sigterm + time.Duration(probe.FailureThreshold*probe.PeriodSeconds)*time.Second
		if age >= unready {
			return 0, k.report(ctx, p, runningStatus(false))
		}
		return min(unready, exit) - age, nil
	}
	return exit - age, nil
}

func delay(p *corev1.Pod, key string) time.Duration {
	ms, _ := strconv.Atoi(p.Annotations[key])
	return time.Duration(ms) * time.Millisecond
}

func preStopSleep(c corev1.Container) time.Duration {
	if c.Lifecycle == nil || c.Lifecycle.PreStop == nil || c.Lifecycle.PreStop.Sleep == nil {
		return 0
	}
	return time.Duration(c.Lifecycle.PreStop.Sleep.Seconds) * time.Second
}

// report writes a pod's status. It fails with a conflict if the pod has changed, and that change brings the pod back to sync.
func (k *kubelet) report(ctx context.Context, p *corev1.Pod, status podStatus) error {
	_, err := k.api.Pods(p.Namespace).UpdateStatus(ctx, status.applyTo(p), metav1.UpdateOptions{})
	return err
}

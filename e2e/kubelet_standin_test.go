//go:build realcluster && realkubelet

package e2e

import (
	"cmp"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ebb/ebb/internal/testenv"
)

// kubeletCase is a pod that is evicted once it has reached a state, and what a kubelet must then do.
type kubeletCase struct {
	name     string
	workload testenv.Workload
	// The pod has a readiness probe only if probed is set. edit makes any other change.
	probed bool
	edit   func(*corev1.Pod)
	// prepare tells the stand-in to imitate what the real container does by itself.
	prepare func(standIn *testenv.Kubernetes, workload string)
	// from is the state to wait for, if not running and Ready.
	from podView
	// graces has the grace period of each eviction, in seconds. An eviction follows the last once the container has had SIGTERM.
	graces []int64

	want podOutcome
	// exitAfter and unreadyAfter count from the first eviction. They are not checked if zero.
	exitAfter, unreadyAfter time.Duration
}

var (
	byKubelet    = []string{"kubelet"}
	ignoresTerm  = testenv.Workload{StopDelay: time.Hour}
	exitsCleanly = podOutcome{Phase: corev1.PodSucceeded, ReadyWhileTerminating: true, DeletedBy: byKubelet}
	isKilled     = podOutcome{Phase: corev1.PodFailed, ReadyWhileTerminating: true, DeletedBy: byKubelet}
)

// The times in a case differ by more than lateMargin from the times that any plausible wrong behaviour would give.
var kubeletCases = []kubeletCase{
	{
		name:     "a pod that exits on SIGTERM succeeds, and without a probe is Ready until then",
		workload: testenv.Workload{StopDelay: 10 * time.Second}, graces: []int64{60},
		want: exitsCleanly, exitAfter: 10 * time.Second, unreadyAfter: 10 * time.Second,
	},
	{
		name:     "a pod that outlasts the grace period of its eviction is killed, and fails",
		workload: ignoresTerm, graces: []int64{12},
		want: isKilled, exitAfter: 12 * time.Second,
	},
	{
		name:     "SIGTERM follows the preStop hook, and readiness probes go on",
		workload: testenv.Workload{StopDelay: 20 * time.Second}, probed: true, graces: []int64{60},
		edit:      func(p *corev1.Pod) { sleepBeforeStop(&p.Spec, 10) },
		want:      podOutcome{Phase: corev1.PodSucceeded, ReadyWhileTerminating: true, UnreadyWhileRunning: true, DeletedBy: byKubelet},
		exitAfter: 30 * time.Second, unreadyAfter: 12 * time.Second,
	},
	{
		name:     "the preStop hook counts against the grace period",
		workload: ignoresTerm, graces: []int64{20},
		edit: func(p *corev1.Pod) { sleepBeforeStop(&p.Spec, 12) },
		want: isKilled, exitAfter: 20 * time.Second,
	},
	{
		name:     "a container has two seconds after a preStop hook that uses up the grace period",
		workload: testenv.Workload{StopDelay: 100 * time.Millisecond}, graces: []int64{10},
		edit: func(p *corev1.Pod) { sleepBeforeStop(&p.Spec, 30) },
		want: exitsCleanly, exitAfter: 10 * time.Second,
	},
	{
		name:     "a second eviction with a shorter grace period does not kill the pod sooner",
		workload: ignoresTerm, probed: true, graces: []int64{35, 15},
		want:      podOutcome{Phase: corev1.PodFailed, ReadyWhileTerminating: true, UnreadyWhileRunning: true, DeletedBy: byKubelet},
		exitAfter: 35 * time.Second,
	},
	{
		name:     "with no grace period the API server deletes a pod that still runs",
		workload: ignoresTerm, graces: []int64{0},
		want: podOutcome{Phase: corev1.PodRunning, ReadyWhileTerminating: true},
	},
	{
		name:     "with no grace period the container is killed within seconds",
		workload: ignoresTerm, graces: []int64{0}, edit: addFinalizer,
		want: podOutcome{Phase: corev1.PodFailed, ReadyWhileTerminating: true, Kept: true}, exitAfter: 2 * time.Second,
	},
	{
		name:   "a finalizer keeps a pod that the kubelet has deleted",
		graces: []int64{30}, edit: addFinalizer,
		want: podOutcome{Phase: corev1.PodSucceeded, ReadyWhileTerminating: true, DeletedBy: byKubelet, Kept: true},
	},
	{
		name:     "a pod that is slow to start is Running before it is Ready",
		workload: testenv.Workload{StartDelay: time.Hour, StopDelay: time.Hour}, probed: true, graces: []int64{1},
		from: podView{Phase: corev1.PodRunning, Ready: corev1.ConditionFalse, Container: "running"},
		want: podOutcome{Phase: corev1.PodFailed, UnreadyWhileRunning: true, DeletedBy: byKubelet},
	},
	{
		name:     "a pod whose image cannot be pulled is Pending, and fails without waiting for its grace period",
		workload: ignoresTerm, graces: []int64{3600},
		edit: func(p *corev1.Pod) {
			p.Spec.Containers[0].Image, p.Spec.Containers[0].ImagePullPolicy = "localhost/absent", corev1.PullAlways
		},
		prepare: func(k *testenv.Kubernetes, workload string) { k.SetWaiting(workload, "ImagePullBackOff") },
		from:    podView{Phase: corev1.PodPending, Ready: corev1.ConditionFalse, Container: "ImagePullBackOff"},
		want:    podOutcome{Phase: corev1.PodFailed, DeletedBy: byKubelet},
	},
	{
		name:     "a pod that keeps crashing is Running, and fails without waiting for its grace period",
		workload: ignoresTerm, probed: true, graces: []int64{3600},
		edit:    func(p *corev1.Pod) { p.Spec.Containers[0].Args = []string{"-exit=1"} },
		prepare: func(k *testenv.Kubernetes, workload string) { k.SetWaiting(workload, "CrashLoopBackOff") },
		from:    podView{Phase: corev1.PodRunning, Ready: corev1.ConditionFalse, Container: "CrashLoopBackOff"},
		want:    podOutcome{Phase: corev1.PodFailed, DeletedBy: byKubelet},
	},
	{
		name:   "a pod that has finished stays until it is evicted, and the API server then deletes it",
		graces: []int64{30},
		edit: func(p *corev1.Pod) {
			p.Spec.RestartPolicy, p.Spec.Containers[0].Args = corev1.RestartPolicyNever, []string{"-exit=0"}
		},
		prepare: (*testenv.Kubernetes).Finish,
		from:    podView{Phase: corev1.PodSucceeded, Ready: corev1.ConditionFalse, Container: "terminated"},
		want:    podOutcome{Phase: corev1.PodSucceeded},
	},
}

func addFinalizer(p *corev1.Pod) { p.Finalizers = []string{"example.com/hold"} }

// The API has times in whole seconds, and a guest's clock may be behind. An emulated kubelet acts late.
const earlyMargin, lateMargin = 2 * time.Second, 9 * time.Second

func theStandInAgreesWithTheKubelet(t *testing.T, guests *testenv.GuestCluster) {
	standIn := testenv.NewKubernetes(t, testenv.KubernetesOptions{Nodes: len(guests.Nodes), AuditPodDeletions: true})
	// A node runs one case at a time, so that other pods do not delay its kubelet.
	freeNodes := make(chan string, len(guests.Nodes))
	for _, node := range guests.Nodes {
		freeNodes <- node
	}
	for _, test := range kubeletCases {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			node := <-freeNodes
			defer func() { freeNodes <- node }()
			pod := test.pod(node)
			if test.prepare != nil {
				test.prepare(standIn, pod.Name)
			}
			pods := map[string]*watchedPod{"the kubelet": watchNewPod(t, guests.Kubernetes, pod), "the stand-in": watchNewPod(t, standIn, pod)}
			for _, p := range pods {
				p.awaitView(cmp.Or(test.from, podView{Phase: corev1.PodRunning, Ready: corev1.ConditionTrue, Container: "running"}))
			}
			for i, grace := range test.graces {
				for _, p := range pods {
					if i > 0 {
						p.awaitView(podView{Phase: corev1.PodRunning, Ready: corev1.ConditionFalse, Container: "running", Terminating: true})
					}
					p.evict(grace)
				}
			}
			for who, p := range pods {
				test.check(t, who, p)
			}
		})
	}
}

// pod is the same for both kubelets. The stand-in reads its annotations, and the real container its arguments.
func (c kubeletCase) pod(node string) *corev1.Pod {
	c.workload.Name = "pod-" + strings.ToLower(rand.Text())
	template := testenv.WebTemplate(c.workload)
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Spec.NodeName = c.workload.Name, node
	if !c.probed {
		pod.Spec.Containers[0].ReadinessProbe = nil
	}
	if c.edit != nil {
		c.edit(pod)
	}
	return pod
}

func (c kubeletCase) check(t *testing.T, who string, p *watchedPod) {
	t.Helper()
	got := p.awaitOutcome()
	if c.from.Container == "CrashLoopBackOff" {
		// The real container may be restarted for a moment just as it is evicted.
		got.UnreadyWhileRunning = false
	}
	equal(t, "the outcome with "+who, got, c.want)
	if c.exitAfter > 0 {
		took := p.exitAfter()
		t.Logf("with %s the container exited after %s", who, took)
		if took < c.exitAfter-earlyMargin || took > c.exitAfter+lateMargin {
			t.Errorf("with %s the container exited after %s, want %s", who, took, c.exitAfter)
		}
	}
	if took := p.unreadyAfter(); c.unreadyAfter > 0 && took < c.unreadyAfter-earlyMargin {
		t.Errorf("with %s the pod was not Ready after %s, want at least %s", who, took, c.unreadyAfter)
	}
}

//go:build realcluster

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func init() {
	clusterKinds = append(clusterKinds, clusterKind{"kubernetes", func(tb testing.TB) testenv.Cluster { return testenv.NewKubernetes(tb, testenv.KubernetesOptions{}) }})
}

func onKubernetes(t *testing.T) (*clusterStack, *testenv.Kubernetes) {
	t.Helper()
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	return newClusterStack(t, k), k
}

// podRequests counts ebb's writes to pods, by their kind and the API server's status code: "eviction 201".
func podRequests(k *testenv.Kubernetes) map[string]int {
	counts := map[string]int{}
	for _, r := range k.Audit.Writes() {
		if r.ObjectRef.Resource == "pods" {
			counts[fmt.Sprint(strings.Replace(r.Verb, "create", r.ObjectRef.Subresource, 1), " ", r.ResponseStatus.Code)]++
		}
	}
	return counts
}

func unchanged(*corev1.Pod) {}

func TestKubernetesABudgetThatSpansControllersIsSharedByThem(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n1")
	k.RunEdited(testenv.Workload{Name: "db", Breakable: true}, func(d *appsv1.Deployment) { d.Kind = "StatefulSet" }, "n1", "n1")
	k.Run(testenv.Workload{Name: "api"}, "n1", "n1", "n1", "n1")
	k.Budget("both", "maxUnavailable: 1", "web", "db")
	k.Budget("api", "minAvailable: 2", "api")
	for _, workload := range []string{"web", "db", "api"} {
		k.Break(workload, true)
	}

	drain := s.ebb("drain n1")
	s.statusSays("n1", "PodDisruptionBudget default/both needs 4 healthy to spare one, has 3", "default/api needs 3 healthy to spare one, has 2")
	s.wantStops("api", 3, 2)
	equal(t, "the stops of web and db", len(s.history.Stops("web"))+len(s.history.Stops("db")), 1)
	for _, workload := range []string{"web", "db", "api"} {
		k.Break(workload, false)
	}
	s.completion()
	drain.Exits(0)

	requests := podRequests(k)
	equal(t, "the evictions", requests["eviction 201"], 8)
	equal(t, "the deletions", requests["delete 200"], 0)
	for _, r := range k.Audit.Writes() {
		if r.ObjectRef.Subresource == "eviction" && !strings.Contains(string(r.RequestObject), `"preconditions":{"uid":"`) {
			t.Errorf("an eviction has no UID precondition: %s", r.RequestObject)
		}
	}
}

func TestKubernetesAWideBudgetLeavesEachWorkloadACopyAndLetsUnreadyPodsGo(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n1")
	k.Run(testenv.Workload{Name: "api"}, "n1", "n1", "n2", "n2")
	k.Break("sick", true)
	k.Kubectl("run", "sick", "--image", "none", "--labels", "app=sick", "--overrides", `{"spec": {"nodeName": "n1"}}`)
	k.Budget("wide", "minAvailable: 1", "web", "api")
	k.Budget("sick", "minAvailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow", "sick")
	s.ebb("drain n1 --evict-unmanaged --deadline 1m").Exits(0)
	s.wantStops("web", 1, 1)
}

func TestKubernetesOnlyForceGetsPastABudget(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1")
	k.Run(testenv.Workload{Name: "twice"}, "n1", "n2")
	k.Budget("web", "minAvailable: 1", "web")
	k.Budget("one", "maxUnavailable: 1", "twice")
	k.Budget("two", "maxUnavailable: 1", "twice")

	drain := s.ebb("drain n1")
	s.statusSays("n1", "default/web allows no disruption: it wants 1 of 1 healthy", "drain with --update --surge", "is under 2 PodDisruptionBudgets (one, two)", "waiting will not help")
	for _, b := range nonEmpty(t, "blockers", s.drainStatus("n1").Blockers) {
		offered := slices.ContainsFunc(b.WaysOut, func(remedy *ebbv1.WayOut) bool { return remedy.Flags == "--surge" })
		equal(t, "whether a surge is offered for "+b.Job, offered, strings.HasSuffix(b.Job, "web"))
	}
	s.ebb("drain n1 --update --deadline 1s").Exits(1).Says("the deadline passed with 2 pods left")
	drain.Exits(1)
	s.wantNode("n1", true, "twice", "web")

	s.ebb("drain n1 --now").Exits(0)
	equal(t, "what was forced", jobsOf(s.completion().Forced), []string{"twice", "web"})
	requests := podRequests(k)
	delete(requests, "eviction 429")
	equal(t, "what else was asked of pods", requests, map[string]int{"eviction 500": 1, "delete 200": 2})
}

func TestKubernetesAnUnreadyPodThatItsBudgetKeepsIsNamedAndOfferedAgain(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1")
	k.Budget("web", "maxUnavailable: 1", "web")
	k.Break("web", true)
	k.Kubectl("patch", strings.TrimSpace(k.Kubectl("get", "pods", "-o", "name")), "--subresource", "status", "-p", `{"status": {
		"conditions": [{"type": "Ready", "status": "False"}],
		"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}`)
	k.Kubectl("wait", "pdb/web", "--for=jsonpath={.status.currentHealthy}=0")

	drain := s.ebb("drain n1 --settle 0s").Says("its budget keeps even an unready pod", "unhealthyPodEvictionPolicy")
	s.ebb("events --all").Says("drain.blocked")
	testenv.Await(t, "a second eviction", func() bool { return podRequests(k)["eviction 429"] >= 2 })

	k.Budget("web", "maxUnavailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow", "web")
	drain.Exits(0)
}

func TestKubernetesNoDataIsLostWithoutItsFlag(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(shipper)
	k.RunPod(testenv.Workload{Name: "bare"}, "bare", "n1", unchanged)
	k.RunPod(testenv.Workload{Name: "static"}, "static", "n1", func(p *corev1.Pod) {
		p.Annotations[corev1.MirrorPodAnnotationKey] = "x"
	})
	k.RunEdited(testenv.Workload{Name: "cache"}, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}, "n1")
	k.RunEdited(testenv.Workload{Name: "protected"}, func(d *appsv1.Deployment) {
		d.Spec.Template.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
	}, "n1")

	s.ebb("drain n1 --now --ignore-daemonsets").Exits(1).Says("force overrules budgets only")
	equal(t, "the reason", s.ending(bus.DrainFailed).Reason, ebbv1.EndReason_END_REASON_GUARDED)
	drain := s.ebb("drain n1").Says(
		"default/bare has no controller to replace it; to allow that, drain with --update --evict-unmanaged",
		"would lose its emptyDir scratch; to allow that, drain with --update --delete-emptydir-data",
		"safe-to-evict=false; to allow that, drain with --update --evict-protected")
	s.wantNode("n1", true, "bare", "cache", "protected", "shipper", "static")

	s.ebb("drain n1 --detach --update --delete-emptydir-data").Exits(0)
	s.history.AwaitLive("cache", "n1", 0)
	s.wantNode("n1", true, "bare", "protected", "shipper", "static")
	s.request(bus.DrainRequest, `{"nodes":["n1"],"update":true,"evict_unmanaged":true,"evict_protected":true}`)
	equal(t, "what stays", jobsOf(s.completion().Exempt), []string{"shipper", "static"})
	drain.Exits(0).Says("left running: default/")
}

func TestKubernetesAPodSelectorAndAGracePeriod(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(testenv.Workload{Name: "slow", StopDelay: time.Hour}, "n1")
	k.RunEdited(web, func(d *appsv1.Deployment) { d.Annotations = map[string]string{"ebb.max-parallel": "lots"} }, "n1", "n1")
	s.ebb("drain n1 --pod-selector app=(").Exits(2).Says(`--pod-selector "app=("`)

	s.ebb("drain node/n1 --pod-selector app!=web --grace-period 1").Exits(0)
	equal(t, "what stays", jobsOf(s.completion().Exempt), []string{"web", "web"})
	if r := k.Audit.Writes(); !strings.Contains(string(r[len(r)-1].RequestObject), `"gracePeriodSeconds":1`) {
		t.Errorf("the eviction has no grace period: %s", r[len(r)-1].RequestObject)
	}

	s.ebb("check n1").Exits(1).Says("it runs default/web")

	// A request for the whole node widens a drain that has a pod selector. A finalizer keeps that drain open.
	k.Break("web", true)
	k.RunPod(testenv.Workload{Name: "held"}, "held", "n1", func(p *corev1.Pod) { p.Finalizers = []string{"example.com/hold"} })
	s.ebb("drain n1 --detach --pod-selector app=held --evict-unmanaged").Exits(0)
	s.ebb("drain n1 --detach").Exits(0).Says("keeps what was asked for earlier: evict_unmanaged")
	s.statusSays("n1", `ebb.max-parallel is "lots", which is not a count; using 1`, "needs 2 healthy to spare one, has 1")
}

func TestKubernetesARequestForSomePodsForcesAndCompletesOnItsOwn(t *testing.T) {
	s, k := onKubernetes(t)
	api := testenv.Workload{Name: "api", Breakable: true}
	for _, w := range []testenv.Workload{web, api} {
		k.Run(w, "n1", "n1")
		k.Break(w.Name, true)
	}
	whole := s.ebb("drain n1 --no-deadline")
	s.history.AwaitLive("web", "n1", 1)
	s.ebb("drain n1 --pod-selector app=api --deadline 1s --on-deadline force").Exits(0).Says("forced:", "goes on for other requests")
	equal(t, "what stays", jobsOf(s.completion().Exempt), []string{"web"})
	s.ebb("check n1").Exits(1)
	k.Break("web", false)
	k.Break("api", false)
	whole.Exits(0)
	s.wantStops("web", 1, 1)
}

func TestKubernetesAMachineThatWillBeTerminatedMovesItsEmptyDirPods(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(testenv.Workload{Name: "cache"}, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}, "n1", "n2")
	s.ebb("self-drain --node n1 --within 5m").Exits(0)
	equal(t, "what was forced", jobsOf(s.completion().Forced), nil)
	s.wantStops("cache", 1)
}

func TestKubernetesReplacementsCountOnlyPastMinReadySeconds(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(web, func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 3 }, "n1", "n1")
	s.ebb("drain n1").Exits(0)
	s.wantStops("web", 1, 1)
	// The API has times in whole seconds.
	if pause := s.history.Stops("web")[1].SinceHealthy; pause < time.Second {
		t.Errorf("the second pod was evicted %s after the first replacement was Ready", pause)
	}
}

func TestKubernetesADeploymentInMidRolloutIsOneJob(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n1", "n1")
	k.Break("web", true)
	k.Cordon("n1", true)
	k.Kubectl("set", "env", "deployment/web", "VERSION=2")
	drain := s.ebb("drain n1")
	s.statusSays("n1", "Deployment default/web needs 3 healthy to spare one, has 2")
	s.wantStops("web", 2)
	k.Break("web", false)
	s.completion()
	drain.Exits(0)
	s.history.AwaitHealthy("web", 3)
}

func TestKubernetesACustomControllersPodsGoOneAtATime(t *testing.T) {
	s, k := onKubernetes(t)
	// The test acts as the controller. The owner is a ConfigMap: ebb does not read that kind, and a real owner keeps the garbage collector from
	// deleting the pods.
	k.Kubectl("create", "configmap", "operator")
	owner, err := k.API.ConfigMaps("default").Get(t.Context(), "operator", metav1.GetOptions{})
	testenv.Check(t, err)
	run := func(name, node string) {
		k.RunPod(testenv.Workload{Name: "operator"}, name, node, func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
		})
	}
	run("a", "n1")
	run("b", "n1")
	drain := s.ebb("drain n1")
	s.statusSays("n1", "configmap default/operator needs 2 healthy to spare one, has 1: 1 copy not placed")
	s.services["bridge"].Kill()
	s.services["bridge"] = k.StartBridge(s.Ebb).Ready()
	s.statusSays("n1", "1 copy not placed")
	s.wantStops("operator", 1)

	k.Kubectl("run", "c", "--image", "none", "--labels", "app=operator", "--overrides", fmt.Sprintf(
		`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "uid": %q, "controller": true}]}}`, owner.UID))
	s.statusSays("n1", "settling", "has 1 of 2 healthy")
	run("d", "n2")
	drain.Exits(0)
	s.wantStops("operator", 1, 1)
}

func TestKubernetesCompletionWaitsForFinalizersAndVolumes(t *testing.T) {
	s, k := onKubernetes(t)
	withVolume := func(name string) func(*appsv1.Deployment) {
		k.Apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s},
			spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], csi: {driver: testenv, volumeHandle: %[1]s}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s},
			spec: {volumeName: %[1]s, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: %[1]s},
			spec: {attacher: testenv, nodeName: n1, source: {persistentVolumeName: %[1]s}}}`, name))
		return func(d *appsv1.Deployment) {
			claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}
			d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
		}
	}
	withVolume("unrelated")
	k.RunEdited(shipper, withVolume("logs"))
	k.RunEdited(testenv.Workload{Name: "db"}, withVolume("data"), "n1")
	pod := strings.TrimSpace(k.Kubectl("get", "pods", "-l", "app=db", "-o", "name"))
	k.Kubectl("patch", pod, "-p", `{"metadata": {"finalizers": ["example.com/backup"]}}`)

	drain := s.ebb("drain n1").Says("is held by the finalizer example.com/backup")
	s.noMoreEndings()
	k.Kubectl("patch", pod, "-p", `{"metadata": {"finalizers": null}}`)
	s.statusSays("n1", "waiting for volumes to detach: data (for")
	s.noMoreEndings()
	k.Kubectl("delete", "volumeattachment", "data")
	ending := s.completion()
	equal(t, "what is attached or unconfirmed", len(ending.AttachedVolumes)+len(ending.Unconfirmed), 0)
	drain.Exits(0)
}

func TestKubernetesANodeThatDiesOrIsDeletedFailsItsDrain(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(report, "n1", "n2")
	drain := s.ebb("drain n1 n2 --concurrency 2")
	s.statusSays("n1", "batch work")
	s.statusSays("n2", "batch work")
	k.Kubectl("patch", "node/n1", "--subresource", "status", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`)
	k.Kubectl("delete", "node/n2")
	drain.Exits(1).Says("n1: failed: the node went down", "n2: failed: the node was deleted")
	if slices.ContainsFunc(k.Audit.Writes(), func(r testenv.Request) bool { return r.ObjectRef.Resource == "pods" }) {
		t.Error("a pod was evicted")
	}
}

func TestKubernetesPodsThatRunButHaveLongBeenUnreadyMoveOneAtATime(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n1", "n1")
	k.Break("web", true)
	for pod := range strings.FieldsSeq(k.Kubectl("get", "pods", "-o", "name")) {
		// A sidecar that keeps crashing makes a pod unready, while its main container may serve.
		k.Kubectl("patch", pod, "--subresource", "status", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [
			{"name": "main", "state": {"running": {}}}, {"name": "proxy", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}`)
	}
	s.ebb("drain n1 --detach").Exits(0)
	s.history.AwaitLive("web", "n1", 2)
	s.statusSays("n1", "but it runs and may be serving", "is not ready yet")
	equal(t, "the evictions", podRequests(k)["eviction 201"], 1)
}

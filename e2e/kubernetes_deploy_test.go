//go:build realcluster

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/testenv"
)

func TestKubernetesWithNothingDeployedShowsTheDrainOnTheNode(t *testing.T) {
	t.Parallel()
	k, e := testenv.NewKubernetes(t, testenv.KubernetesOptions{}), testenv.NewEbb(t)
	ebb := func(line string) *testenv.Process {
		return e.RunWith(k.Env, strings.Fields(line+" --cluster kubernetes")...)
	}
	wantNode := func(path, pattern string) {
		t.Helper()
		if got := k.Kubectl("get", "node/n1", "-o", "jsonpath="+path); !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
			t.Errorf("%s is %q, want %s", path, got, pattern)
		}
	}
	const (
		condition = `{range .status.conditions[?(@.type=="DrainScheduled")]}{.status} {.reason} {.message}{end}`
		owner     = `{.metadata.annotations.ebb\.cordon}`
		when      = `\d{4}-\d\d-\d\dT[\d:]{8}Z`
	)
	k.Run(report, "n1")
	first := ebb("drain n1").Says("batch work")
	k.Kubectl("wait", "node/n1", "--for=condition=DrainScheduled")
	wantNode(condition, "True Draino Drain activity scheduled "+when)
	wantNode(owner, "[0-9a-f]{16}")
	if patch := string(k.Audit.Writes()[0].RequestObject); !strings.Contains(patch, "ebb.cordon") || !strings.Contains(patch, `"unschedulable":true`) {
		t.Errorf("the cordon and its owner are not in one patch: %s", patch)
	}
	first.Signal(syscall.SIGINT).Exits(3)

	ebb("drain n1 --deadline 1s").Exits(1)
	wantNode(condition, "False Draino Drain activity scheduled "+when+` \| Failed: `+when)
	ebb("drain n1 --stop-batch").Exits(0)
	wantNode(condition, "False Draino Drain activity scheduled "+when+` \| Completed: `+when)
	wantNode(`{.status.conditions[?(@.type=="Ready")].status}`, "True")
	described := k.Kubectl("describe", "node/n1")
	for reason, want := range map[string]int{"DrainScheduled": 2, "DrainStarting": 2, "DrainFailed": 1, "DrainSucceeded": 1} {
		equal(t, "the events "+reason, len(regexp.MustCompile(`Warning +`+reason).FindAllString(described, -1)), want)
	}
	// After its back-off the Job makes another pod, which could land on n1.
	k.Kubectl("delete", "job/report", "--cascade=foreground")
	ebb("restore n1").Exits(0).Says("in service")
	wantNode(owner+"{.spec.unschedulable}", "")

	// The annotation is enough for an ebb with other state.
	ebb("drain n1").Exits(0)
	ebb("restore n1 --data elsewhere").Exits(0)
	wantNode(owner+"{.spec.unschedulable}", "")

	// While no ebb runs, someone lifts its cordon and places their own. The annotation is still there.
	ebb("drain n1").Exits(0)
	k.Kubectl("uncordon", "n1")
	k.Kubectl("cordon", "n1")
	ebb("restore n1").Exits(2).Says("ebb did not cordon n1")
	wantNode("{.spec.unschedulable}", "true")
}

func TestKubernetesAMissingPermissionIsNamed(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1")
	without := func(resource, verb string) {
		s.services["bridge"].Signal(syscall.SIGTERM).Exits(0)
		k.Kubectl("apply", "-f", testenv.Source("deploy/kubernetes/rbac.yaml"))
		for i, rule := range strings.Split(k.Kubectl("get", "clusterrole/ebb", "-o", "jsonpath={range .rules[*]}{.resources} {.verbs};{end}"), ";") {
			if resources, verbs, _ := strings.Cut(rule, " "); resources == `["`+resource+`"]` {
				k.Kubectl("patch", "clusterrole/ebb", "--type", "json", "-p", fmt.Sprintf(
					`[{"op": "replace", "path": "/rules/%d/verbs", "value": %s}]`, i, strings.Replace(verbs, verb, "proxy", 1)))
			}
		}
		s.services["bridge"] = k.StartBridge(s.Ebb)
	}

	without("nodes", "patch")
	s.monitor.notReady("bridge", "does not permit ebb to patch nodes")
	s.ebb("drain n1").Exits(1).Says("warning: Kubernetes at", "does not permit ebb to patch nodes", "n1: failed: patch the node", "forbidden")
	s.ebb("cordon n2 n3").Exits(1).Says("n2: the cluster has refused the cordon: patch the node", "n3: the cluster has refused", "is forbidden", "could not cordon n2, n3")
	equal(t, "what was asked of pods", podRequests(k), nil)

	without("nodes/status", "patch")
	s.ebb("drain n1").Exits(1).Says("n1: failed: the node could not be marked as scheduled", "forbidden")

	without("poddisruptionbudgets", "list")
	s.monitor.notReady("bridge", "does not permit ebb to list poddisruptionbudgets.policy")
	drain := s.ebb("drain n1").Says("does not permit ebb to list poddisruptionbudgets.policy")
	s.wantNode("n1", false, "web")

	without("pods/eviction", "create")
	s.statusSays("n1", "evict it: Kubernetes refused it", `cannot create resource "pods/eviction"`, "waiting will not help")
	k.Kubectl("apply", "-f", testenv.Source("deploy/kubernetes/rbac.yaml"))
	drain.Exits(0)
	s.ready()
}

// addVolume adds a volume for ebb's state that can be used on these nodes.
func addVolume(k *testenv.Kubernetes, volumeNodes string) {
	k.Apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: state}, spec: {
		capacity: {storage: 2Gi}, accessModes: [ReadWriteOnce], csi: {driver: testenv, volumeHandle: state},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [` + volumeNodes + `]}]}]}}}}`)
}

// deployEbb applies the manifests, with a volume that can be used on these nodes, and has the pod land on n1.
func deployEbb(k *testenv.Kubernetes, volumeNodes string) {
	addVolume(k, volumeNodes)
	k.Cordon("n2", true)
	k.Cordon("n3", true)
	k.Kubectl("apply", "-k", testenv.Source("deploy/kubernetes"))
	k.History().AwaitHealthy("ebb", 1)
	k.Cordon("n2", false)
	k.Cordon("n3", false)
}

// runEbbPod does for ebb's pod what the stand-in kubelet does not: it runs its container's command. e's home is the volume.
func runEbbPod(t *testing.T, k *testenv.Kubernetes, e *testenv.Ebb) *testenv.Service {
	t.Helper()
	pod, err := k.API.Pods("ebb").Get(t.Context(), "ebb-0", metav1.GetOptions{})
	testenv.Check(t, err)
	container, env := pod.Spec.Containers[0], k.Env
	for _, v := range container.Env {
		if v.ValueFrom != nil && v.ValueFrom.FieldRef.FieldPath == "metadata.uid" {
			env = append(env, v.Name+"="+string(pod.UID))
		} else if within, ok := strings.CutPrefix(v.Value, container.VolumeMounts[0].MountPath); ok {
			env = append(env, v.Name+"=volume"+within)
		}
	}
	return e.Serve(env, container.Args[1:]...).Ready()
}

func TestKubernetesADrainOfEbbsOwnNodeGoesOnWhenEbbHasMoved(t *testing.T) {
	t.Parallel()
	k, e := testenv.NewKubernetes(t, testenv.KubernetesOptions{}), testenv.NewEbb(t)
	deployEbb(k, "n1, n2")
	k.Run(web, "n1", "n1")
	first := runEbbPod(t, k, e)
	drain := e.Run("drain", "n1", "--secrets", "volume/secrets")
	testenv.Await(t, "ebb's eviction", func() bool { return len(k.History().Stops("ebb")) > 0 || drain.Exited() })
	first.Kill()
	equal(t, "what was beside ebb when it was evicted", k.History().Stops("ebb")[0].OthersOnNode, nil)

	k.History().AwaitLive("ebb", "n2", 1)
	runEbbPod(t, k, e)
	drain.Exits(0).Says("n1: complete")
	_, live := k.Inspect("n1")
	equal(t, "what runs on n1", live, nil)
}

func TestKubernetesEbbDoesNotEvictItselfWithNowhereToGo(t *testing.T) {
	t.Parallel()
	k, e := testenv.NewKubernetes(t, testenv.KubernetesOptions{}), testenv.NewEbb(t)
	deployEbb(k, "n1, n2")
	k.Kubectl("taint", "nodes", "n2", "dedicated=db:NoSchedule")
	runEbbPod(t, k, e)
	e.Run("drain", "n1", "--now", "--secrets", "volume/secrets").Says("ebb itself runs in this pod, and no other node in service suits it")
	equal(t, "what was asked of pods", podRequests(k), nil)
	e.Run("cancel", "n1", "--secrets", "volume/secrets").Exits(0).Says("in service")
}

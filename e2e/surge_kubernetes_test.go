//go:build realcluster

package e2e

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/ebb/ebb/internal/testenv"
)

func TestKubernetesSurgeOnRequestIsForDeploymentsThatAllowIt(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(testenv.Workload{Name: "api"}, "n1")
	k.Budget("api", "minAvailable: 1", "api")
	k.RunEdited(testenv.Workload{Name: "old", Breakable: true}, func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }, "n1")
	k.RunEdited(testenv.Workload{Name: "db", Surge: "1"}, func(d *appsv1.Deployment) { d.Kind = "StatefulSet" }, "n1")
	k.Run(testenv.Workload{Name: "typo", Surge: "yes"}, "n1")
	generation := func() string { return k.Kubectl("get", "deployment/api", "-o", "jsonpath={.metadata.generation}") }
	before := generation()

	k.Break("old", true)
	drain := s.ebb("drain n1")
	s.statusSays("n1", "can never spare a healthy one; drain with --update --surge", "waiting will not help",
		"ebb.surge is refused, since a StatefulSet's", `ebb.surge is "yes"`)
	s.ebb("drain n1 --update --surge --detach").Exits(0)
	s.statusSays("n1", "default/old: it does not surge, since its strategy is Recreate")
	k.Break("old", false)
	s.completion()
	drain.Exits(0)
	s.wantExtremes("api", 1, 1, 2)
	for _, workload := range []string{"old", "db", "typo"} {
		s.wantExtremes(workload, 1, 0, 1)
	}
	equal(t, "the Deployment's generation", generation(), before)
}

func TestKubernetesAReleasedPodLoosensNoBudgetAndGoesWithARollout(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(single, "n1")
	k.Run(web, "n2", "n2", "n2")
	k.Budget("both", "maxUnavailable: 1", "api", "web")
	k.Break("api", true)
	k.Break("web", true)
	s.ebb("drain n1 --detach").Exits(0)
	s.statusSays("n1", "waiting for an extra copy")
	owners := k.Kubectl("get", "pods", "--field-selector", "spec.nodeName=n1", "-o", "jsonpath={.items[*].metadata.ownerReferences[*].kind}")
	equal(t, "who owns the released pod", owners, "Deployment")

	// Kubernetes counts the released pod, and would let one of web go.
	s.ebb("drain n2 --detach").Exits(0)
	s.statusSays("n2", "default/both needs 4 healthy to spare one, has 3")
	k.Kubectl("wait", "pdb/both", "--for=jsonpath={.status.disruptionsAllowed}=1")
	s.wantStops("web")
	s.ebb("cancel n2").Exits(0)

	k.Kubectl("set", "env", "deployment/api", "VERSION=2")
	k.Break("api", false)
	s.completion()
	s.awaitCount("api", 1)
	fewest, _ := s.history.Extremes("api", 1)
	equal(t, "the fewest healthy copies", fewest, 1)
}

func TestKubernetesTheLastCapacityGoesToOnePodAndWhatIsShortIsNamed(t *testing.T) {
	s, k := onKubernetes(t)
	asking := func(cpu string) func(*appsv1.Deployment) {
		return func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse(cpu)}
		}
	}
	k.RunEdited(testenv.Workload{Name: "ballast"}, asking("30"), "n2")
	k.RunEdited(testenv.Workload{Name: "big1"}, asking("30"), "n1")
	k.RunEdited(testenv.Workload{Name: "big2"}, asking("30"), "n1")
	k.Kubectl("taint", "node", "n3", "gpu=only:NoSchedule")

	drain := s.ebb("drain n1")
	s.statusSays("n1", "there is no capacity to replace default/big", "cpu is short on 1 node", "the taint gpu rules out 1 node")
	testenv.Await(t, "one to have moved", func() bool {
		_, live := k.Inspect("n2")
		return slices.ContainsFunc(live, func(workload string) bool { return strings.HasPrefix(workload, "big") })
	})
	equal(t, "the evictions", podRequests(k), map[string]int{"eviction 201": 1})
	k.Kubectl("taint", "node", "n3", "gpu-")
	drain.Exits(0)
}

func TestKubernetesASurgeSurvivesImagePullBackOffUntilTheProgressDeadline(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(testenv.Workload{Name: "api"}, "n1")
	k.RunEdited(testenv.Workload{Name: "hasty"}, func(d *appsv1.Deployment) { d.Spec.ProgressDeadlineSeconds = new(int32(2)) }, "n1")
	k.RunEdited(testenv.Workload{Name: "slow"}, func(d *appsv1.Deployment) {
		d.Spec.ProgressDeadlineSeconds = new(int32(2))
		d.Spec.Template.Spec.Containers[0].StartupProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}, PeriodSeconds: 60, FailureThreshold: 30,
		}
	}, "n1")
	workloads := []string{"api", "hasty", "slow"}
	for _, workload := range workloads {
		k.SetWaiting(workload, "ImagePullBackOff")
	}

	drain := s.ebb("drain n1 --surge")
	s.statusSays("n1", "the surge of Deployment default/hasty was undone", "is unhealthy",
		"extra copy of Deployment default/api to be healthy, for up to 10m", "extra copy of Deployment default/slow to be healthy, for up to 30m")
	k.SetWaiting("api", "")
	k.SetWaiting("slow", "")
	s.history.AwaitLive("api", "n1", 0)
	s.history.AwaitLive("slow", "n1", 0)
	k.SetWaiting("hasty", "")
	k.Kubectl("patch", "deployment/hasty", "-p", `{"spec": {"progressDeadlineSeconds": 600}}`)
	s.ebb("drain n1 --update --detach").Exits(0)
	drain.Exits(0)
	for _, workload := range workloads {
		fewest, _ := s.history.Extremes(workload, 1)
		equal(t, "the fewest healthy copies of "+workload, fewest, 1)
	}
}

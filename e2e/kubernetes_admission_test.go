//go:build realcluster

package e2e

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/ebb/ebb/internal/testenv"
)

func TestKubernetesAnOrderedStatefulSetKeepsAPodThatItWouldNotRecreate(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(testenv.Workload{Name: "db"}, func(d *appsv1.Deployment) { d.Kind = "StatefulSet" }, "n2", "n3", "n1")
	k.Budget("db", "minAvailable: 1", "db")
	k.SetUnready("db", "db-0")

	drain := s.ebb("drain n1")
	s.statusSays("n1", "default/db-2", "would not be recreated", "OrderedReady", "db-0 is not ready")
	s.wantStops("db")
	k.Break("db", false)
	drain.Exits(0)
	s.wantStops("db", 2)
}

func setQuota(k *testenv.Kubernetes, pods, used string) {
	k.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: team}, spec: {hard: {pods: "` + pods + `"}}}`)
	k.Kubectl("wait", "quota/team", "--for=jsonpath={.status.hard.pods}="+pods, "--for=jsonpath={.status.used.pods}="+used, "--timeout", testenv.Timeout.String())
}

func TestKubernetesALoweredQuotaHoldsAMoveAndAFullOneOnlyASurge(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n1")
	k.Run(testenv.Workload{Name: "api"}, "n2")
	k.Budget("api", "minAvailable: 1", "api")
	setQuota(k, "2", "3")

	drain := s.ebb("drain n1")
	s.statusSays("n1", "would not be recreated: the ResourceQuota default/team allows pods=2, which is less than the 3 in use")
	equal(t, "what was asked of pods", podRequests(k), nil)
	setQuota(k, "3", "3")
	drain.Exits(0)
	s.wantStops("web", 1, 1)

	k.Kubectl("scale", "deployment/web", "--replicas", "0")
	setQuota(k, "1", "1")
	drain = s.ebb("drain n2")
	s.statusSays("n2", "default/api allows no disruption")
	s.statusOmits("n2", "--surge")
	s.ebb("drain n2 --update --surge --detach").Exits(0)
	s.statusSays("n2", "default/api cannot surge, since the ResourceQuota default/team is full", "--surge=false")
	equal(t, "the pods that were released", podRequests(k)["patch 200"], 0)
	k.Kubectl("delete", "quota/team")
	drain.Exits(0)
	s.wantExtremes("api", 1, 1, 2)
}

func TestKubernetesNoPodIsEvictedWhoseReplacementAdmissionWouldRefuse(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n2")
	k.RunEdited(testenv.Workload{Name: "db"}, func(d *appsv1.Deployment) { d.Kind = "StatefulSet" }, "n1")
	k.RunPod(testenv.Workload{Name: "vm"}, "vm", "n1", ownedBy(k.CustomOwner("vm")))
	k.Kubectl("label", "namespace/default", "pod-security.kubernetes.io/enforce=restricted")

	drain := s.ebb("drain n1 --settle 0s")
	const refused = ` would not be recreated: the API server refuses a pod like it: violates PodSecurity "restricted:latest"`
	testenv.Await(t, "three refusals", func() bool { return strings.Count(s.ebb("status n1").Exits(0).HideOutput().Stdout(), refused) == 3 })
	equal(t, "what was asked of pods", podRequests(k), nil)
	k.Kubectl("label", "namespace/default", "pod-security.kubernetes.io/enforce-")
	drain.Exits(0)

	// The permission for dry runs does not let ebb create a pod.
	k.StartKubectl("run", "real", "--image", "none", "--as", "system:serviceaccount:ebb:ebb").Exits(1).Says("ebb may create pods only in dry runs")
}

func TestKubernetesEbbSaysWhatItCannotKnowAndMovesWithinTheBudget(t *testing.T) {
	s, k := onKubernetes(t)
	owner := k.CustomOwner("spark")
	k.RunPod(testenv.Workload{Name: "spark"}, "spark", "n1", ownedBy(owner, func(p *corev1.Pod) { p.Spec.SchedulerName = "volcano" }))
	k.Run(web, "n1", "n2")
	// These are the permissions of the first release.
	k.Kubectl("delete", "clusterrole/ebb")
	k.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: ebb}, rules: [
		{apiGroups: [""], resources: [nodes, nodes/status, pods], verbs: [get, list, watch, patch, delete]},
		{apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}, {apiGroups: [""], resources: [persistentvolumes], verbs: [get]},
		{apiGroups: ["", apps, batch, policy, storage.k8s.io], verbs: [list, watch],
		 resources: [deployments, replicasets, statefulsets, jobs, poddisruptionbudgets, persistentvolumeclaims, volumeattachments]}]}`)
	s.statusSays("n1", "ebb does not know whether these would refuse a replacement: admission, quotas", "does not permit ebb to create pods")
	s.ready()

	drain := s.ebb("drain n1").Says("does not know whether these would refuse", "does not know whether a replacement can run, since the scheduler volcano places it")
	s.history.AwaitLive("spark", "n1", 0)
	k.RunPod(testenv.Workload{Name: "spark"}, "spark-2", "n2", ownedBy(owner))
	drain.Exits(0)
	s.wantStops("web", 1)
}

func TestKubernetesAPodStaysIfItsReplacementWouldAskAQuotaForMore(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(testenv.Workload{Name: "db"}, func(d *appsv1.Deployment) {
		d.Kind, d.Spec.Template.Spec.Containers[0].Resources.Requests = "StatefulSet", corev1.ResourceList{"cpu": resource.MustParse("500m")}
	}, "n1")
	k.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: team}, spec: {hard: {requests.cpu: "1"}}}`)
	k.Kubectl("wait", "quota/team", `--for=jsonpath={.status.used.requests\.cpu}=500m`, "--timeout", testenv.Timeout.String())
	k.Kubectl("patch", "statefulset/db", "-p", `{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}`)
	k.Kubectl("set", "resources", "statefulset/db", "--requests", "cpu=2")

	drain := s.ebb("drain n1")
	s.statusSays("n1", "would not be recreated: the ResourceQuota default/team allows requests.cpu=1, of which 500m is in use, and the new pod would ask for 2")
	s.wantStops("db")
	// This exceeds the quota too, until the old pod has gone.
	k.Kubectl("set", "resources", "statefulset/db", "--requests", "cpu=1")
	drain.Exits(0)
	s.history.AwaitHealthy("db", 1)
}

func TestKubernetesAPodThatIsUnreadyForAMomentStaysIfItWouldNotBeRecreated(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(testenv.Workload{Name: "db"}, func(d *appsv1.Deployment) { d.Kind = "StatefulSet" }, "n1")
	setQuota(k, "0", "1")
	k.SetUnready("db", "db-0")
	s.ebb("drain n1 --detach").Exits(0)
	s.statusSays("n1", "would not be recreated: the ResourceQuota default/team")
	equal(t, "what was asked of pods", podRequests(k), nil)
}

func TestKubernetesTheRemedyOfASurgeUnderAFullQuotaWorksWithNothingDeployed(t *testing.T) {
	t.Parallel()
	k, e := testenv.NewKubernetes(t, testenv.KubernetesOptions{}), testenv.NewEbb(t)
	k.Run(web, "n1")
	setQuota(k, "1", "1")
	const way = "drain n1 --update --surge=false --cluster kubernetes"
	drain := e.RunWith(k.Env, "drain", "n1", "--surge", "--cluster", "kubernetes").Says("ebb " + way + "\n")
	drain.Kill()
	e.RunWith(k.Env, strings.Fields(way)...).Exits(0)
}

func TestKubernetesBatchWorkWhoseRerunWouldPreemptAServiceIsHeld(t *testing.T) {
	s, k := onKubernetes(t)
	k.Apply(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10}`)
	k.Run(testenv.Workload{Name: "mail"}, "n2")
	k.RunEdited(report, func(d *appsv1.Deployment) { d.Spec.Template.Spec.PriorityClassName = "high" }, "n1")
	k.Kubectl("patch", "node/n2", "--subresource", "status", "-p", `{"status": {"allocatable": {"pods": "1"}}}`)
	k.Cordon("n3", true)

	drain := s.ebb("drain n1 --stop-batch")
	s.statusSays("n1", "it would displace default/mail-")
	s.wantStops("report")
	k.Cordon("n3", false)
	drain.Exits(0)
	s.wantStops("mail")
}

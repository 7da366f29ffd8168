//go:build realcluster

package e2e

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func toleratesCordon(d *appsv1.Deployment) {
	d.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeUnschedulable, Operator: corev1.TolerationOpExists}}
}

var onN1 = corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
	{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"n1"}},
}}

func requiresN1(d *appsv1.Deployment) {
	d.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{onN1}},
	}}
}

func leavesLate(d *appsv1.Deployment) { d.Annotations = map[string]string{"ebb.order": "10"} }

func TestKubernetesPodsThatComeBackFailTheDrainOnlyWhenTheRestHasLeft(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(testenv.Workload{Name: "named"}, func(d *appsv1.Deployment) { d.Spec.Template.Spec.NodeName = "n1" }, "n1")
	k.RunEdited(testenv.Workload{Name: "pinned"}, func(d *appsv1.Deployment) { toleratesCordon(d); requiresN1(d) }, "n1")
	// The scheduler could place this one elsewhere, and prefers not to.
	k.RunEdited(testenv.Workload{Name: "biased"}, func(d *appsv1.Deployment) {
		toleratesCordon(d)
		d.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: onN1}},
		}}
	}, "n1")
	k.RunEdited(web, leavesLate, "n1", "n1", "n2")

	k.Break("web", true)
	drain := s.ebb("drain n1")
	s.statusSays("n1", "default/biased has landed on the cordoned node 3 times", "remove its toleration of the cordon",
		"is pinned to n1 by the nodeName of its template", "is pinned to n1 by its node affinity", "The drain fails when the rest has left")
	s.history.AwaitLive("web", "n1", 1)
	s.noMoreEndings()
	k.Break("web", false)
	ending := s.ending(bus.DrainFailed)
	equal(t, "the reason", ending.Reason, ebbv1.EndReason_END_REASON_JOB_RETURNS)
	equal(t, "what remains", jobsOf(ending.Remaining), []string{"biased", "named", "pinned"})
	drain.Exits(1).Says("default/named-", "default/pinned-", "default/biased-")
	s.wantStops("web", 2, 2)
	s.wantStops("named")
	s.wantStops("pinned")
}

func TestKubernetesAPinnedPodIsNamedInThePlanAndInStatusAndStays(t *testing.T) {
	s, k := onKubernetes(t)
	k.Apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /data},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [n1]}]}]}}}}`,
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: disk}, spec: {volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	k.RunEdited(testenv.Workload{Name: "db"}, func(d *appsv1.Deployment) {
		claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}
		d.Kind, d.Spec.Template.Spec.Volumes = "StatefulSet", []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	}, "n1")
	k.RunEdited(testenv.Workload{Name: "affine"}, func(d *appsv1.Deployment) { requiresN1(d); leavesLate(d) }, "n1")
	k.Run(web, "n1", "n2")

	pins := []string{"is pinned to n1 by its local volume disk", "is pinned to n1 by its node affinity"}
	s.ebb("plan n1").Exits(1).Says(pins...)
	s.ebb("drain n1 --detach").Exits(0).Says(pins...)
	s.statusSays("n1", pins...)
	s.history.AwaitLive("web", "n1", 0)
	s.statusOmits("n1", "there is no capacity", "--surge")
	s.wantNode("n1", true, "affine", "db")
	s.ebb("drain n1 --update --no-room-check --settle 0s").Exits(0)
}

func TestKubernetesANodeThatAnAutoscalerRemovesOnceEmptyCompletesItsDrain(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1")
	k.Run(testenv.Workload{Name: "api"}, "n2")
	k.Break("web", true)
	k.Break("api", true)
	drain := s.ebb("drain n1 n2 --concurrency 2 --cordon-first")
	s.statusSays("n1", "settling")
	s.statusSays("n2", "settling")

	k.Kubectl("delete", "node/n1")
	equal(t, "what is short", len(s.ending(bus.DrainComplete).Short), 1)
	// The cluster autoscaler ends the machine, and the node is deleted only later.
	k.Kubectl("taint", "node", "n2", "ToBeDeletedByClusterAutoscaler=1:NoSchedule")
	k.Kubectl("patch", "node/n2", "--subresource", "status", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`)
	s.ending(bus.DrainComplete)
	drain.Exits(0).Says("n1: complete", "n2: complete")
}

func TestKubernetesEbbsOwnPodsLeaveLastAndOneAtATime(t *testing.T) {
	s, k := onKubernetes(t)
	parts := []string{"coordinator", "bridge"}
	for _, name := range parts {
		k.RunEdited(testenv.Workload{Name: name}, func(d *appsv1.Deployment) { d.Spec.Template.Labels["app.kubernetes.io/part-of"] = "ebb" }, "n1")
		k.Break(name, true)
	}
	k.RunEdited(web, leavesLate, "n1", "n2")
	stops := func() []testenv.Stop { return slices.Concat(s.history.Stops(parts[0]), s.history.Stops(parts[1])) }

	drain := s.ebb("drain n1")
	s.statusSays("n1", "ebb moves its own pods one at a time", "to have all its copies healthy")
	testenv.Await(t, "the first to stop", func() bool { return len(stops()) > 0 })
	if first := stops(); len(first) != 1 || strings.Contains(strings.Join(first[0].OthersOnNode, " "), "web") {
		t.Errorf("the stops of ebb's pods are %+v", first)
	}
	for _, name := range parts {
		k.Break(name, false)
	}
	drain.Exits(0)
}

func TestKubernetesNoDrainCompletesBeforeAPodThatToleratesTheCordonHasLanded(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(testenv.Workload{Name: "db"}, func(d *appsv1.Deployment) {
		toleratesCordon(d)
		d.Kind, d.Spec.Template.Spec.Affinity = "StatefulSet", &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: onN1}},
		}}
	}, "n1")
	s.ebb("drain n1 --settle 0s").Exits(1).Says("default/db has landed on the cordoned node 3 times")
}

func TestKubernetesAPodWhoseTemplateNowNamesAnotherNodeMovesThere(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(testenv.Workload{Name: "db"}, func(d *appsv1.Deployment) { d.Kind = "StatefulSet" }, "n1")
	k.Kubectl("patch", "statefulset/db", "-p", `{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"spec": {
		"nodeSelector": {"kubernetes.io/hostname": "n1"}, "tolerations": [{"operator": "Exists"}]}}}}`)
	pinned := func() bool { return strings.Contains(s.output("plan n1"), "is pinned to n1") }
	testenv.Await(t, "the pin to show", pinned)
	k.Kubectl("patch", "statefulset/db", "-p", `{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "n2"}}}}}`)
	testenv.Await(t, "the pin to go", func() bool { return !pinned() })
	s.ebb("drain n1").Exits(0)
	s.wantNode("n2", false, "db")
}

//go:build realcluster

package testenv

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// workloadLabel has the name of a pod's workload.
const workloadLabel = "app"

// workloadOf also knows the label that the chart's pods have.
func workloadOf(p *corev1.Pod) string {
	return cmp.Or(p.Labels[workloadLabel], p.Labels["app.kubernetes.io/name"])
}

// Template is the pod template of a workload.
func Template(w Workload) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{workloadLabel: w.Name},
			Annotations: map[string]string{startDelayKey: fmt.Sprint(w.StartDelay.Milliseconds()), stopDelayKey: fmt.Sprint(w.StopDelay.Milliseconds())},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
}

func deployment(w Workload) *appsv1.Deployment {
	d := &appsv1.Deployment{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: metav1.ObjectMeta{Name: w.Name}}
	d.Spec.Template, d.Spec.Selector = Template(w), &metav1.LabelSelector{MatchLabels: map[string]string{workloadLabel: w.Name}}
	if w.Surge != "" {
		d.Annotations = map[string]string{"ebb.surge": w.Surge}
	}
	if w.OnePerNode {
		d.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: d.Spec.Selector, TopologyKey: corev1.LabelHostname}},
		}}
	}
	return d
}

// Submit adds Deployments with the given number of copies, wherever the scheduler puts them. Each gets a PodDisruptionBudget of the same name,
// with maxUnavailable 1.
func (k *Kubernetes) Submit(copies int, workloads ...Workload) {
	k.tb.Helper()
	var objects []string
	for _, w := range workloads {
		d := deployment(w)
		d.Spec.Replicas = new(int32(copies))
		objects = append(objects, encode(k.tb, d), budget(w.Name, "maxUnavailable: 1", w.Name))
	}
	k.Apply(objects...)
}

// Run implements Cluster.
func (k *Kubernetes) Run(w Workload, nodes ...string) {
	k.tb.Helper()
	k.RunEdited(w, func(*appsv1.Deployment) {}, nodes...)
}

// RunEdited is like Run, but lets edit change the workload first. edit is given a Deployment, whatever the workload's class. For a service,
// edit may set Kind to StatefulSet or ReplicaSet.
func (k *Kubernetes) RunEdited(w Workload, edit func(*appsv1.Deployment), nodes ...string) {
	k.tb.Helper()
	d := deployment(w)
	edit(d)
	placeCopies(k, w, nodes, func(count int) {
		d.Spec.Replicas = new(int32(count))
		switch {
		case w.Class == ebbv1.Class_CLASS_SYSTEM:
			d.Kind = "DaemonSet"
			k.ApplyObject(&appsv1.DaemonSet{TypeMeta: d.TypeMeta, ObjectMeta: d.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template}})
		case w.Class == ebbv1.Class_CLASS_BATCH:
			d.APIVersion, d.Kind, d.Spec.Template.Spec.RestartPolicy = "batch/v1", "Job", corev1.RestartPolicyNever
			k.ApplyObject(&batchv1.Job{TypeMeta: d.TypeMeta, ObjectMeta: d.ObjectMeta, Spec: batchv1.JobSpec{Parallelism: d.Spec.Replicas, Template: d.Spec.Template}})
		case d.Kind == "StatefulSet":
			k.ApplyObject(&appsv1.StatefulSet{TypeMeta: d.TypeMeta, ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{
				Replicas: d.Spec.Replicas, Selector: d.Spec.Selector, Template: d.Spec.Template,
			}})
		case d.Kind == "ReplicaSet":
			k.ApplyObject(&appsv1.ReplicaSet{TypeMeta: d.TypeMeta, ObjectMeta: d.ObjectMeta, Spec: appsv1.ReplicaSetSpec{
				Replicas: d.Spec.Replicas, Selector: d.Spec.Selector, Template: d.Spec.Template,
			}})
		default:
			k.ApplyObject(d)
		}
	})
}

// ApplyObject applies a typed object, which has its apiVersion and kind.
func (k *Kubernetes) ApplyObject(object metav1.Object) {
	k.tb.Helper()
	k.Apply(encode(k.tb, object))
}

// RunPod puts a pod of the workload on a node, with no controller unless edit gives it one.
func (k *Kubernetes) RunPod(w Workload, name, node string, edit func(*corev1.Pod)) {
	k.tb.Helper()
	template, before := Template(w), k.history.Healthy(w.Name)
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Spec.NodeName = name, node
	edit(pod)
	_, err := k.API.Pods(metav1.NamespaceDefault).Create(k.tb.Context(), pod, metav1.CreateOptions{})
	Check(k.tb, err)
	k.history.AwaitHealthy(w.Name, before+1)
}

// Budget adds a PodDisruptionBudget, such as "maxUnavailable: 1", over workloads. It returns once that has a status.
func (k *Kubernetes) Budget(name, rule string, workloads ...string) {
	k.tb.Helper()
	k.Apply(budget(name, rule, workloads...))
	k.Kubectl("wait", "pdb/"+name, "--for=jsonpath={.status.observedGeneration}", "--timeout", Timeout.String())
}

func budget(name, rule string, workloads ...string) string {
	return fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s},
		spec: {%s, selector: {matchExpressions: [{key: app, operator: In, values: [%s]}]}}}`, name, rule, strings.Join(workloads, ", "))
}

// Count implements Cluster.
func (k *Kubernetes) Count(workload string) (n int) {
	k.tb.Helper()
	pods, err := k.API.Pods("").List(k.tb.Context(), metav1.ListOptions{LabelSelector: workloadLabel + "=" + workload})
	Check(k.tb, err)
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil {
			n++
		}
	}
	return n
}

// Break implements Cluster.
func (k *Kubernetes) Break(workload string, broken bool) {
	k.kubelet.set(k.kubelet.broken, workload, broken)
}

// Finish implements Cluster.
func (k *Kubernetes) Finish(workload string) { k.kubelet.set(k.kubelet.finished, workload, true) }

// SetUnready makes a pod of a workload unready, until Break is called with false. New pods do not start meanwhile.
func (k *Kubernetes) SetUnready(workload, pod string) {
	k.tb.Helper()
	before := k.history.Healthy(workload)
	k.Break(workload, true)
	k.Kubectl("patch", "pod/"+pod, "--subresource", "status", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`)
	Await(k.tb, pod+" to be unready", func() bool { return k.history.Healthy(workload) < before })
}

func encode(tb testing.TB, object metav1.Object) string {
	data, err := json.Marshal(object)
	Check(tb, err)
	return string(data)
}

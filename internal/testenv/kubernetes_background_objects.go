//go:build realcluster

package testenv

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const (
	// PodsPerNode is the number of pods on each node of the background. Each of its Deployments has that many too.
	PodsPerNode = 30
	// deploymentsPerNamespace gives a namespace 3,000 pods, which is the most that Kubernetes is tested with.
	deploymentsPerNamespace = 100
)

type object interface {
	metav1.Object
	runtime.Object
}

// generateBackground calls store with each object of a cluster that has this many nodes and as many Deployments. Every Deployment has a
// current and an old ReplicaSet. Every second one has a PodDisruptionBudget, and every tenth has required anti-affinity.
// The resource is named as in etcd's keys. store must not keep the object.
func generateBackground(tb testing.TB, nodes int, store func(resource string, o object)) {
	node, pod := parseSample[corev1.Node](tb, sampleNode()), parseSample[corev1.Pod](tb, samplePod())
	nodeName := func(i int) string { return fmt.Sprint("background-", i%nodes) }
	for i := range nodes {
		identify(node, "", nodeName(i), map[string]string{
			corev1.LabelHostname: nodeName(i), corev1.LabelTopologyZone: fmt.Sprint("zone-", i%3), corev1.LabelTopologyRegion: "region-1",
			corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: "general-16",
		})
		store("minions", node)

		namespace := fmt.Sprint("team-", i/deploymentsPerNamespace)
		if i%deploymentsPerNamespace == 0 {
			n := &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}}
			identify(n, "", namespace, nil)
			store("namespaces", n)
		}
		d := backgroundDeployment(i, namespace, pod)
		store("deployments", d)
		if i%2 == 0 {
			store("poddisruptionbudgets", backgroundBudget(d))
		}
		store("replicasets", backgroundReplicaSet(d, "5b8f7c6d94", 0))
		current := backgroundReplicaSet(d, "7d4c9b86f5", PodsPerNode)
		store("replicasets", current)
		p := *pod
		p.GenerateName, p.OwnerReferences, p.Spec.Affinity = current.Name+"-", controlledBy(current), d.Spec.Template.Spec.Affinity
		for n := range PodsPerNode {
			identify(&p, namespace, fmt.Sprintf("%s%05d", p.GenerateName, n), current.Labels)
			p.Spec.NodeName = nodeName(i*PodsPerNode + n)
			store("pods", &p)
		}
	}
}

func identify(o object, namespace, name string, labels map[string]string) {
	all := map[string]string{backgroundLabel: "true"}
	maps.Copy(all, labels)
	o.SetNamespace(namespace)
	o.SetName(name)
	o.SetLabels(all)
	o.SetUID(uuid.NewUUID())
	o.SetCreationTimestamp(metav1.Date(2025, time.March, 1, 12, 0, 0, 0, time.UTC))
}

func controlledBy(owner object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GetObjectKind().GroupVersionKind())}
}

func backgroundDeployment(i int, namespace string, like *corev1.Pod) *appsv1.Deployment {
	name := fmt.Sprint("application-", i)
	d := deployment(Workload{Name: name, OnePerNode: i%10 == 0})
	identify(d, namespace, name, map[string]string{
		workloadLabel: name, "app.kubernetes.io/instance": name, "app.kubernetes.io/version": "2.14.3", "app.kubernetes.io/managed-by": "Helm",
	})
	affinity := d.Spec.Template.Spec.Affinity
	d.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: d.Labels, Annotations: like.Annotations}, Spec: like.Spec}
	d.Spec.Replicas, d.Spec.Template.Spec.Affinity, d.ManagedFields = new(int32(PodsPerNode)), affinity, like.ManagedFields[:1]
	return d
}

func backgroundReplicaSet(d *appsv1.Deployment, hash string, replicas int32) *appsv1.ReplicaSet {
	r := &appsv1.ReplicaSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "ReplicaSet"},
		Spec:     appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: d.Spec.Selector, Template: d.Spec.Template},
	}
	identify(r, d.Namespace, d.Name+"-"+hash, d.Labels)
	r.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = hash
	r.Spec.Template.Labels, r.OwnerReferences, r.ManagedFields = r.Labels, controlledBy(d), d.ManagedFields
	return r
}

func backgroundBudget(d *appsv1.Deployment) *policyv1.PodDisruptionBudget {
	b := &policyv1.PodDisruptionBudget{
		TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "PodDisruptionBudget"},
		Spec:     policyv1.PodDisruptionBudgetSpec{Selector: d.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(1))},
		Status:   policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1, CurrentHealthy: PodsPerNode, DesiredHealthy: PodsPerNode - 1, ExpectedPods: PodsPerNode},
	}
	identify(b, d.Namespace, d.Name, nil)
	return b
}

// parseSample decodes YAML, and adds managed fields for its spec and its status, as an API server would.
func parseSample[T any, P interface {
	*T
	object
}](tb testing.TB, text string) P {
	o, data := P(new(T)), []byte(strings.ReplaceAll(text, "\t", " "))
	var parts map[string]any
	Check(tb, yaml.UnmarshalStrict(data, o))
	Check(tb, yaml.Unmarshal(data, &parts))
	for _, part := range []string{"spec", "status"} {
		fields, err := json.Marshal(fieldsOf(map[string]any{part: parts[part]}))
		Check(tb, err)
		o.SetManagedFields(append(o.GetManagedFields(), metav1.ManagedFieldsEntry{
			Manager: part + "-writer", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(string(fields)),
		}))
	}
	return o
}

// fieldsOf returns the set of fields in a JSON value, in the format of managed fields.
func fieldsOf(value any) map[string]any {
	fields := map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		for name, inner := range value {
			fields["f:"+name] = fieldsOf(inner)
		}
	case []any:
		for _, item := range value {
			entry, _ := item.(map[string]any)
			for _, key := range []string{"name", "type"} {
				if entry[key] != nil {
					fields[fmt.Sprintf("k:{%q:%q}", key, entry[key])] = fieldsOf(entry)
				}
			}
		}
	}
	return fields
}

// repeated returns the items of a YAML list, one for each of the space-separated words.
func repeated(format, words string) string {
	var items []string
	for word := range strings.FieldsSeq(words) {
		items = append(items, fmt.Sprintf(format, word))
	}
	return strings.Join(items, ", ")
}

const sampleDigest = "4f2a9c1e7b3d5a608e1f2c3b4d5e6f708192a3b4c5d6e7f8091a2b3c4d5e6f70"

func sampleNode() string {
	const resources = `{cpu: "16", memory: 64Gi, ephemeral-storage: 200Gi, pods: "110"}`
	return `{apiVersion: v1, kind: Node, spec: {podCIDR: 198.18.0.0/24}, status: {capacity: ` + resources + `, allocatable: ` + resources + `,
		addresses: [{type: InternalIP, address: 192.0.2.1}], nodeInfo: {bootID: first, kubeletVersion: v1.34.3, operatingSystem: linux},
		conditions: [{type: Ready, status: "True", reason: KubeletReady, lastTransitionTime: "2025-03-01T12:00:00Z"}, ` +
		repeated(`{type: %[1]s, status: "False", reason: KubeletHasNo%[1]s, lastTransitionTime: "2025-03-01T12:00:00Z"}`, "MemoryPressure DiskPressure PIDPressure") + `],
		images: [` + repeated(`{names: ["registry.example/image-%[1]s@sha256:`+sampleDigest+`", "registry.example/image-%[1]s:2.14.3"], sizeBytes: 90000000}`,
		"a b c d e f g h i j k l m n o p q r s t u v w x y") + `]}}`
}

func samplePod() string {
	const containers, volumes = "main proxy logs", "config tls"
	container := `{name: %[1]s, image: "registry.example/%[1]s:2.14.3", ports: [{name: %[1]s, containerPort: 8080}],
		resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 512Mi}}, readinessProbe: {httpGet: {path: /ready, port: 8080}},
		env: [` + repeated(`{name: SERVICE_%[1]s_URL, value: "https://%[1]s.internal.example:8443"}`, "AUTH CACHE DATABASE MAIL METRICS QUEUE SEARCH TRACES") + `],
		volumeMounts: [` + repeated(`{name: %[1]s, mountPath: /etc/%[1]s, readOnly: true}`, volumes) + `]}`
	return `{apiVersion: v1, kind: Pod, metadata: {annotations: {prometheus.io/scrape: "true", checksum/config: ` + sampleDigest + `}},
		spec: {serviceAccountName: default, containers: [` + repeated(container, containers) + `],
			volumes: [` + repeated(`{name: %[1]s, projected: {sources: [{configMap: {name: %[1]s}}]}}`, volumes) + `],
			tolerations: [` + repeated(`{key: node.kubernetes.io/%s, operator: Exists, effect: NoExecute, tolerationSeconds: 300}`, "not-ready unreachable") + `]},
		status: {phase: Running, qosClass: Burstable, hostIP: 192.0.2.1, podIP: 198.18.0.2, startTime: "2025-03-01T12:00:00Z",
			conditions: [` + repeated(`{type: %s, status: "True", lastTransitionTime: "2025-03-01T12:00:09Z"}`, "PodReadyToStartContainers Initialized Ready ContainersReady PodScheduled") + `],
			containerStatuses: [` + repeated(`{name: %[1]s, ready: true, image: "registry.example/%[1]s:2.14.3", imageID: "registry.example/%[1]s@sha256:`+sampleDigest+`",
				containerID: "containerd://`+sampleDigest+`", state: {running: {startedAt: "2025-03-01T12:00:05Z"}}}`, containers) + `]}}`
}

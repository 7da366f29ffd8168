//go:build realcluster

package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/kubernetes"
	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newDriver(t *testing.T, kubeconfig string) *kubernetes.Driver {
	t.Helper()
	drv, err := kubernetes.New(kubernetes.Config{Kubeconfig: kubeconfig}, rate.NewLimiter(rate.Inf, 1))
	testenv.Check(t, err)
	return drv
}

// afterFirstReport runs a watch until it has read the whole cluster, and then calls do.
func afterFirstReport(ctx context.Context, drv *kubernetes.Driver, do func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var once sync.Once
	err := drv.Watch(ctx, func(driver.Report) { once.Do(func() { do(); cancel() }) })
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// filterCase has a pod on n1, which is cordoned, and n2 as the only other node. Each string is YAML.
type filterCase struct {
	name string
	// spec is a fragment of the pod's spec, and container is a fragment of its container.
	spec, container string
	// tenants has a fragment of the spec of each pod on n2. These pods have the label app=tenant unless labels says otherwise.
	tenants                 []string
	labels, tenantNamespace string
	// taints has the taints of n2, and objects has any other objects to create. NS stands for the case's namespace.
	taints  string
	objects []string
	// says is a part of ebb's objection, or empty if the replacement fits.
	says string
}

func volumeOn(name, labels, rest string) []string {
	return []string{
		`{apiVersion: v1, kind: PersistentVolume, metadata: {name: NS-` + name + `, labels: {` + labels + `}},
			spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], claimRef: {namespace: NS, name: ` + name + `}, ` + rest + `}}`,
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: NS, name: ` + name + `},
			spec: {volumeName: NS-` + name + `, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}`,
	}
}

func filterCases() []filterCase {
	const (
		main    = "containers: [{name: main, image: none"
		big     = "resources: {requests: {cpu: 40}}"
		port    = "ports: [{containerPort: 80, hostPort: 80}]"
		data    = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"
		other   = main + "}], volumes: [{name: other, persistentVolumeClaim: {claimName: other}}]"
		plain   = main + "}]"
		host    = "topologyKey: kubernetes.io/hostname"
		tenant  = "labelSelector: {matchLabels: {app: tenant}}"
		subject = "labelSelector: {matchLabels: {app: subject}}"
		blue    = ", namespaceSelector: {matchLabels: {team: blue}}"
		red     = ", namespaceSelector: {matchLabels: {team: red}}"
	)
	term := func(kind, term string) string {
		return "affinity: {" + kind + ": {requiredDuringSchedulingIgnoredDuringExecution: [{" + term + "}]}}"
	}
	spread := func(rest string) string {
		return "topologySpreadConstraints: [{whenUnsatisfiable: DoNotSchedule, " + subject + ", " + rest + "}]"
	}
	csi := func(drv, name string) string {
		return "csi: {driver: " + drv + ", volumeHandle: NS-" + name + "}"
	}
	inZones := func(zones string) string {
		return "nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [" + zones + "]}]}]"
	}
	zoned := func(zones string) []string {
		return volumeOn("data", "", csi("any", "data")+", nodeAffinity: {required: {"+inZones(zones)+"}}")
	}
	nodeAffinity := func(zones string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {" + inZones(zones) + "}}}"
	}
	twoVolumes := func(drv string) []string {
		return append(volumeOn("data", "", csi(drv, "data")), volumeOn("other", "", csi(drv, "other"))...)
	}
	sibling, bigTenant := "app: subject, pod: sibling", main+", "+big+"}]"
	return []filterCase{
		{name: "resources", container: big, tenants: []string{bigTenant}, says: "cpu is short"},
		{name: "resources", container: big, tenants: []string{plain}},
		{name: "extended resources", container: "resources: {limits: {example.com/gpu: 1}}", says: "example.com/gpu is short"},
		{name: "a limit range", tenants: []string{bigTenant}, says: "cpu is short", objects: []string{
			"{apiVersion: v1, kind: LimitRange, metadata: {namespace: NS, name: big}, spec: {limits: [{type: Container, defaultRequest: {cpu: 40}}]}}",
		}},
		{name: "the number of pods", tenants: []string{plain, plain, plain}, says: "limit on pods"},
		{name: "the number of pods", tenants: []string{plain, plain}},
		{name: "host ports", container: port, tenants: []string{main + ", " + port + "}]"}, says: "host port 80"},
		{name: "host ports", container: port, tenants: []string{main + ", ports: [{containerPort: 80, hostPort: 80, protocol: UDP}]}]"}},
		{
			name: "a sidecar's host port", container: port, says: "host port 80",
			tenants: []string{plain + ", initContainers: [{name: side, image: none, restartPolicy: Always, " + port + "}]"},
		},
		{name: "taints", taints: `{"key": "gpu", "effect": "NoSchedule"}`, says: "the taint gpu"},
		{name: "taints", taints: `{"key": "gpu", "effect": "NoSchedule"}`, spec: "tolerations: [{key: gpu, operator: Exists}]"},
		{name: "node affinity", spec: nodeAffinity("a"), says: "node selector or affinity"},
		{name: "node affinity", spec: nodeAffinity("a, b")},
		{name: "spread", spec: spread("maxSkew: 1, " + host), tenants: []string{plain}, labels: sibling, says: "spread constraint on kubernetes.io/hostname rules out 1 node; the constraint counts cordoned"},
		{name: "spread", spec: spread("maxSkew: 2, " + host), tenants: []string{plain}, labels: sibling},
		{name: "spread that honours taints", spec: spread("maxSkew: 1, nodeTaintsPolicy: Honor, " + host), tenants: []string{plain}, labels: sibling},
		{name: "spread over too few domains", spec: spread("maxSkew: 1, nodeTaintsPolicy: Honor, minDomains: 2, " + host), tenants: []string{plain}, labels: sibling, says: "spread"},
		{name: "spread by label keys", spec: spread("maxSkew: 1, matchLabelKeys: [pod], " + host), tenants: []string{plain}, labels: sibling},
		{name: "spread over a key that n2 lacks", spec: spread("maxSkew: 1, topologyKey: rack"), says: "spread constraint on rack"},
		{name: "pod affinity", spec: term("podAffinity", tenant+", "+host), says: "its pod affinity"},
		{name: "pod affinity", spec: term("podAffinity", tenant+", "+host), tenants: []string{plain}},
		{name: "pod affinity to its own kind", spec: term("podAffinity", subject+", "+host)},
		{name: "anti-affinity", spec: term("podAntiAffinity", tenant+", "+host), tenants: []string{plain}, says: "its pod anti-affinity"},
		{name: "anti-affinity", spec: term("podAntiAffinity", tenant+", "+host), tenants: []string{plain}, tenantNamespace: "blue"},
		{name: "anti-affinity by namespace", spec: term("podAntiAffinity", tenant+", "+host+blue), tenants: []string{plain}, tenantNamespace: "blue", says: "its pod anti-affinity"},
		{name: "anti-affinity by namespace", spec: term("podAntiAffinity", tenant+", "+host+red), tenants: []string{plain}, tenantNamespace: "blue"},
		{name: "another pod's anti-affinity", tenants: []string{plain + ", " + term("podAntiAffinity", subject+", "+host)}, says: "anti-affinity of other pods"},
		{name: "another pod's anti-affinity", tenants: []string{plain + ", " + term("podAntiAffinity", tenant+", "+host)}},
		{name: "a volume's affinity", spec: data, objects: zoned("a"), says: "out of reach"},
		{name: "a volume's affinity", spec: data, objects: zoned("a, b")},
		{name: "a volume's zone", spec: data, objects: volumeOn("data", "topology.kubernetes.io/zone: a", csi("any", "data")), says: "out of reach"},
		{name: "a volume's zone", spec: data, objects: volumeOn("data", "topology.kubernetes.io/zone: a__b", csi("any", "data"))},
		{name: "the limit on volumes", spec: data, tenants: []string{other}, objects: twoVolumes("one"), says: "limit on volumes of one"},
		{name: "the limit on volumes", spec: data, tenants: []string{other}, objects: twoVolumes("two")},
		{name: "a placeholder", container: big, tenants: []string{bigTenant + ", priorityClassName: placeholder"}},
		{name: "a placeholder, without preemption", container: big, spec: "priorityClassName: polite", tenants: []string{bigTenant + ", priorityClassName: placeholder"}, says: "cpu is short"},
		{name: "preemption", container: big, spec: "priorityClassName: high", tenants: []string{plain, bigTenant}, says: "it would displace NS/tenant-1 on n2"},
	}
}

// The test asks ebb's check about a pod, and then creates the replacement to see what the real scheduler does with it.
func TestKubernetesTheCapacityCheckAgreesWithTheSchedulerFilterByFilter(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{Nodes: 2})
	k.Kubectl("label", "node/n1", "topology.kubernetes.io/zone=a", "rack=1")
	k.Kubectl("label", "node/n2", "topology.kubernetes.io/zone=b")
	k.Kubectl("patch", "node/n2", "--subresource", "status", "-p", `{"status": {"allocatable": {"pods": "3"}}}`)
	k.Cordon("n1", true)
	k.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: blue, labels: {team: blue}}}`, `{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: blue, name: testenv}}`,
		`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: placeholder}, value: -10}`,
		`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: polite}, value: 10, preemptionPolicy: Never}`,
		`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10}`,
		`{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: n2},
			spec: {drivers: [{name: one, nodeID: n2, allocatable: {count: 1}}, {name: two, nodeID: n2, allocatable: {count: 2}}]}}`)
	drv := newDriver(t, strings.TrimPrefix(k.Env[0], "KUBECONFIG="))

	for i, c := range filterCases() {
		namespace := fmt.Sprint("case", i)
		old := c.setUp(t, k, namespace)
		var verdict error
		testenv.Check(t, afterFirstReport(t.Context(), drv, func() {
			verdict = drv.CheckCapacity(t.Context(), driver.Placement{Alloc: &ebbv1.Alloc{Id: string(old.UID), Name: namespace + "/old"}, Job: &ebbv1.Job{}})
		}))
		says := strings.ReplaceAll(c.says, "NS", namespace)
		if says == "" && verdict != nil || says != "" && (!errors.Is(verdict, driver.ErrNoCapacity) || !strings.Contains(verdict.Error(), says)) {
			t.Errorf("%s: ebb says %v, want %q", c.name, verdict, says)
		}

		removePods(t, k, namespace, "pod=subject")
		pod := createPod(t, k, c.subject(namespace, "new", ""))
		preempts := strings.Contains(says, "displace")
		testenv.Await(t, fmt.Sprintf("the scheduler to agree on %s, where ebb says %q", c.name, says), func() bool {
			pod, _ = k.API.Pods(namespace).Get(t.Context(), "new", metav1.GetOptions{})
			// A pod that is to fit may be refused at first, while the scheduler has yet to see a change.
			refused := len(pod.Status.Conditions) > 0 && pod.Status.Conditions[0].Reason == corev1.PodReasonUnschedulable
			return pod.Spec.NodeName != "" || says != "" && !preempts && refused
		})
		if placed := pod.Spec.NodeName != ""; placed != (says == "" || preempts) {
			t.Errorf("%s: the scheduler placed the pod on %q, and ebb says %q", c.name, pod.Spec.NodeName, says)
		}
		if preempts {
			equal(t, "the tenants that are left", k.Kubectl("get", "pods", "-n", namespace, "-l", "app=tenant", "-o", "name"), "pod/tenant-0\n")
		}
		removePods(t, k, namespace, "")
		removePods(t, k, "blue", "")
	}
}

func (c filterCase) subject(namespace, name, node string) string {
	return fmt.Sprintf(`{metadata: {namespace: %s, name: %s, labels: {app: subject, pod: subject}},
		spec: {serviceAccountName: testenv, nodeName: %q, containers: [{name: main, image: none, %s}], %s}}`, namespace, name, node, c.container, c.spec)
}

// setUp returns the pod on n1. The objects come after it, so that a LimitRange changes only its replacement.
func (c filterCase) setUp(t *testing.T, k *testenv.Kubernetes, namespace string) *corev1.Pod {
	t.Helper()
	_, err := k.API.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	testenv.Check(t, err)
	_, err = k.API.ServiceAccounts(namespace).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "testenv"}}, metav1.CreateOptions{})
	testenv.Check(t, err)
	_, err = k.API.Nodes().Patch(t.Context(), "n2", types.MergePatchType, []byte(`{"spec": {"taints": [`+c.taints+`]}}`), metav1.PatchOptions{})
	testenv.Check(t, err)
	old := createPod(t, k, c.subject(namespace, "old", "n1"))
	for i, spec := range c.tenants {
		createPod(t, k, fmt.Sprintf(`{metadata: {namespace: %s, name: tenant-%d, labels: {%s}}, spec: {serviceAccountName: testenv, nodeName: n2, %s}}`,
			cmp.Or(c.tenantNamespace, namespace), i, cmp.Or(c.labels, "app: tenant"), spec))
	}
	if len(c.objects) > 0 {
		k.Apply(strings.ReplaceAll(strings.Join(c.objects, "\n---\n"), "NS", namespace))
	}
	if strings.Contains(c.spec, "claimName") {
		k.Kubectl("wait", "pvc", "--all", "-n", namespace, "--for=jsonpath={.status.phase}=Bound", "--timeout", testenv.Timeout.String())
	}
	return old
}

func createPod(t *testing.T, k *testenv.Kubernetes, text string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	testenv.Check(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", " ")), pod))
	pod, err := k.API.Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	testenv.Check(t, err)
	return pod
}

func removePods(t *testing.T, k *testenv.Kubernetes, namespace, selector string) {
	t.Helper()
	testenv.Check(t, k.API.Pods(namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{GracePeriodSeconds: new(int64)}, metav1.ListOptions{LabelSelector: selector}))
}

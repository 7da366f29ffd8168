package kubernetes

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func object[T any](t *testing.T, text string) *T {
	t.Helper()
	o := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), o); err != nil {
		t.Fatal(err)
	}
	return o
}

func podOn(t *testing.T, uid, node, spec string) *corev1.Pod {
	t.Helper()
	p := object[corev1.Pod](t, "{metadata: {namespace: ns, labels: {app: web}}, spec: {"+spec+"}}")
	p.UID, p.Spec.NodeName = types.UID(uid), node
	return p
}

// twoNodes has n1, which is cordoned, and n2 with two cores. Both are in zone a.
func twoNodes(t *testing.T, taints string) *model {
	t.Helper()
	m := newModel(nil)
	const rest = ", labels: {zone: a, topology.kubernetes.io/zone: a}}, status: {allocatable: {cpu: 2, pods: 2}}, spec: "
	m.putHost(convertHost(object[corev1.Node](t, "{metadata: {name: n1, uid: u1"+rest+"{unschedulable: true}}")), false)
	m.putHost(convertHost(object[corev1.Node](t, "{metadata: {name: n2, uid: u2"+rest+"{taints: ["+taints+"]}}")), false)
	return m
}

func TestWhatKeepsAPodOffANode(t *testing.T) {
	const (
		core   = "containers: [{resources: {requests: {cpu: 1100m}}}]"
		port   = "containers: [{ports: [{hostPort: 80}]}]"
		term   = ": {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: "
		spread = "affinity: {podAntiAffinity" + term + "web}}}]}}"
		zoned  = "spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}}}"
	)
	for name, c := range map[string]struct {
		pod, taints, volume string
		nodePods            []string
		surging             bool
		short               string
	}{
		"nothing":                     {pod: core},
		"a tenant's request":          {pod: core, nodePods: []string{core}, short: "cpu is short on 1 node"},
		"a placeholder's request":     {pod: core, nodePods: []string{core + ", priority: -10"}},
		"an init container":           {pod: "initContainers: [{resources: {requests: {cpu: 3}}}]", short: "cpu is short"},
		"a resource that it lacks":    {pod: "containers: [{resources: {requests: {example.com/gpu: 1}}}]", short: "example.com/gpu is short"},
		"the number of pods":          {nodePods: []string{"", ""}, short: "limit on pods"},
		"a host port":                 {pod: port, nodePods: []string{port}, short: "host port 80"},
		"a selector":                  {pod: "nodeSelector: {zone: b}", short: "node selector"},
		"a taint":                     {taints: "{key: gpu, effect: NoSchedule}", short: "the taint gpu"},
		"a taint that is tolerated":   {pod: "tolerations: [{key: gpu, operator: Exists}]", taints: "{key: gpu, effect: NoSchedule}"},
		"a mere preference":           {taints: "{key: gpu, effect: PreferNoSchedule}"},
		"anti-affinity":               {pod: spread, nodePods: []string{""}, short: "anti-affinity"},
		"anti-affinity to itself":     {pod: spread},
		"the same, during a surge":    {pod: spread, surging: true, short: "anti-affinity"},
		"affinity to what is nowhere": {pod: "affinity: {podAffinity" + term + "db}}}]}}", short: "its pod affinity"},
		"affinity to its own kind":    {pod: "affinity: {podAffinity" + term + "web}}}]}}"},
		"a volume's affinity":         {volume: "{metadata: {name: v}, " + zoned + "}", short: "the volume v is out of reach"},
		"a volume's zone":             {volume: "{metadata: {name: v, labels: {topology.kubernetes.io/zone: b__c}}}", short: "the volume v"},
		"a volume in several zones":   {volume: "{metadata: {name: v, labels: {topology.kubernetes.io/zone: b__a}}}"},
	} {
		t.Run(name, func(t *testing.T) {
			m, old := twoNodes(t, c.taints), podOn(t, "old", "n1", c.pod)
			m.putPod(convertPod(old), false)
			for i, spec := range c.nodePods {
				m.putPod(convertPod(podOn(t, strings.Repeat("t", i+1), "n2", spec)), false)
			}
			n := newPendingPod(old, old, c.surging)
			if c.volume != "" {
				n.volumes = append(n.volumes, object[corev1.PersistentVolume](t, c.volume))
			}
			if node, err := m.fit(n, nil); c.short == "" && node != "n2" || c.short != "" && (err == nil || !strings.Contains(err.Error(), c.short)) {
				t.Errorf("got %q and %v, want what is short to be %q", node, err, c.short)
			}
		})
	}
}

func TestCapacityIsReservedUntilTheReplacementHasANode(t *testing.T) {
	m, owner := withNode(), ref{kind: statefulSet, uid: "s"}
	m.putController(&controller{ref: owner, replicas: 1}, false)
	old, replacement := healthyPod("old", owner), healthyPod("new", owner)
	replacement.node = ""
	reservations := []reservation{{expected: old, jobID: "s", at: startTime}}
	want := func(when string, after time.Duration, kept int) {
		t.Helper()
		if flushed(m, 0); len(m.stillExpected(reservations, startTime.Add(after))) != kept {
			t.Errorf("%s, want %d bookings", when, kept)
		}
	}
	m.putPod(old, false)
	want("before the watch shows the eviction", 0, 1)
	want("when it never does", effectWait, 0)
	m.putPod(old, true)
	want("when the pod has gone", time.Minute, 1)
	m.putPod(replacement, false)
	want("when its replacement is pending", time.Minute, 1)
	want("when that lasts", placementWait, 0)
	m.putPod(healthyPod("new", owner), false)
	want("when it is placed", time.Minute, 0)
}

func TestWhichDeploymentsSurge(t *testing.T) {
	const rolling = "strategy: {rollingUpdate: {maxSurge: 25%}}"
	const claim = rolling + ", template: {spec: {volumes: [{persistentVolumeClaim: {claimName: data}}]}}"
	for _, c := range []struct {
		annotation, spec, mode string
		surge                  uint32
		onRequest              bool
		says                   string
	}{
		{spec: rolling, surge: 2, onRequest: true},
		{spec: "strategy: {type: Recreate}", onRequest: true, says: "Recreate"},
		{spec: "strategy: {rollingUpdate: {maxSurge: 0}}", onRequest: true, says: "maxSurge"},
		{annotation: "100%", spec: rolling, surge: 5},
		{annotation: "0", spec: rolling},
		{annotation: "many", spec: rolling, says: "neither a count nor a percentage"},
		{annotation: "1", spec: claim, mode: "ReadWriteOnce", says: "data takes one writer"},
		{spec: claim, mode: "ReadWriteOnce", says: "data takes one writer"},
		{annotation: "1", spec: claim, mode: "ReadWriteMany", surge: 1},
	} {
		m, d := newModel(nil), object[appsv1.Deployment](t, "{metadata: {uid: d, namespace: ns}, spec: {replicas: 5, "+c.spec+"}}")
		if c.annotation != "" {
			d.Annotations = map[string]string{"ebb.surge": c.annotation}
		}
		m.putController(convertDeployment(d), false)
		job := flushed(m, 0).Jobs[0]
		if c.mode != "" {
			m.putClaim(convertClaim(object[corev1.PersistentVolumeClaim](t, "{metadata: {name: data, namespace: ns}, spec: {accessModes: ["+c.mode+"]}}")), false)
			job = flushed(m, 0).Jobs[0]
		}
		said := job.SurgeRefusal + strings.Join(job.Warnings, "")
		if job.Surge != c.surge || job.SurgeOnRequest != c.onRequest || !strings.Contains(said, c.says) || c.says == "" && said != "" {
			t.Errorf("%+v: got %v", c, job)
		}
	}
}

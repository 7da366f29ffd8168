package kubernetes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// placement is what a pod's spec says about where a replacement can go, whatever else runs in the cluster.
type placement struct {
	// pinnedBy describes what ties the pod to one node. pinnedTo is that node's name or hostname.
	pinnedBy, pinnedTo string
	ignoresCordon      bool
	// unknown lists the reasons why ebb cannot predict whether the pod would be scheduled.
	unknown []string
}

// placementOf reads a pod's spec. It ignores nodeName, which the scheduler sets on every pod.
func placementOf(spec *corev1.PodSpec) placement {
	p := placement{ignoresCordon: tolerates(spec, cordonTaint)}
	if host := spec.NodeSelector[corev1.LabelHostname]; host != "" {
		p.pinnedBy, p.pinnedTo = "its node selector", host
	} else if a := spec.Affinity; a != nil && a.NodeAffinity != nil {
		if host := onlyNode(a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, ""); host != "" {
			p.pinnedBy, p.pinnedTo = "its node affinity", host
		}
	}
	if otherScheduler(spec) {
		p.unknown = append(p.unknown, "the scheduler "+spec.SchedulerName+" places it")
	}
	if len(spec.ResourceClaims) > 0 {
		p.unknown = append(p.unknown, "it has resource claims")
	}
	if len(spec.SchedulingGates) > 0 {
		p.unknown = append(p.unknown, "it has scheduling gates")
	}
	if slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
		p.unknown = append(p.unknown, "it needs a new ephemeral volume")
	}
	return p
}

// templatePlacement is placementOf for a controller's template, in which nodeName does pin.
func templatePlacement(spec *corev1.PodSpec) placement {
	if spec.NodeName != "" {
		return placement{pinnedBy: "the nodeName of its template", pinnedTo: spec.NodeName, ignoresCordon: true}
	}
	return placementOf(spec)
}

func otherScheduler(spec *corev1.PodSpec) bool {
	return spec.SchedulerName != "" && spec.SchedulerName != corev1.DefaultSchedulerName
}

func tolerates(spec *corev1.PodSpec, taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectPreferNoSchedule || schedulinghelpers.TolerationsTolerateTaint(klog.Background(), spec.Tolerations, &taint, true)
}

// onlyNode is the single node that every term of a selector names, or empty. The drivers of local
// volumes name it with labels of their own, whose value is the node's name.
func onlyNode(selector *corev1.NodeSelector, nodeName string) string {
	if selector == nil {
		return ""
	}
	var named []string
	for _, term := range selector.NodeSelectorTerms {
		requirements := slices.Concat(term.MatchFields, term.MatchExpressions)
		i := slices.IndexFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 &&
				(r.Key == corev1.LabelHostname || r.Key == metav1.ObjectNameField || nodeName != "" && r.Values[0] == nodeName)
		})
		if i < 0 {
			return ""
		}
		named = append(named, requirements[i].Values[0])
	}
	if len(slices.Compact(named)) != 1 {
		return ""
	}
	return named[0]
}

// placementOf returns the placement of a pod's replacement, which its controller creates from the current template.
func (m *model) placementOf(p *pod) placement {
	result := p.placement
	if c := m.controllers[p.owner.uid]; c != nil {
		result = c.placement
	}
	host := m.hosts[p.node]
	if result.pinnedTo != "" && result.pinnedTo != p.node && (host == nil || result.pinnedTo != host.Labels[corev1.LabelHostname]) {
		// The template now names another node, so the replacement cannot land on this one.
		result.pinnedBy, result.ignoresCordon = "", false
	}
	for _, key := range p.keptClaims {
		if v := m.storage.volumeOf(key); v != nil && result.pinnedBy == "" && onlyNode(v.nodes, p.node) != "" {
			result.pinnedBy = "its local volume " + v.name
		}
	}
	return result
}

package kubernetes

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/words"
)

// enoughNodes is how many feasible nodes are compared. The scheduler also stops looking early.
const enoughNodes = 100

// pendingPod is a replacement that has to be placed.
type pendingPod struct {
	spec *corev1.PodSpec
	// pod has the UID and the claims of the old pod. from is the old pod's node.
	pod  *pod
	from string
	// volumes lists the volumes that the replacement takes over from the old pod.
	volumes []*corev1.PersistentVolume
	// surging is set if the old pod runs on until the new one is up.
	surging bool
}

func newPendingPod(old, replacement *corev1.Pod, surging bool) pendingPod {
	converted := convertPod(replacement)
	converted.uid, converted.claims = string(old.UID), convertPod(old).claims
	return pendingPod{spec: &replacement.Spec, pod: converted, from: old.Spec.NodeName, surging: surging}
}

// nodeSearch looks for a node for a pending pod, using the default scheduler's filters.
type nodeSearch struct {
	pendingPod
	model *model
	// expected lists the replacements that have reserved capacity and are not scheduled yet.
	expected []*pod
	affinity nodeaffinity.RequiredNodeAffinity
	rules    []topologyRule
}

// fit returns the name of the emptiest node that the pod fits on, as the scheduler would choose. If there is none, its error says why.
func (m *model) fit(n pendingPod, expected []*pod) (string, error) {
	f := &nodeSearch{pendingPod: n, model: m, expected: expected, affinity: nodeaffinity.NewRequiredNodeAffinity(n.spec.NodeSelector, n.spec.Affinity)}
	f.rules = slices.Concat(f.spreadRules(), f.affinityRules(), f.antiAffinityRules())

	best, mostFree, found, rejections := "", 0.0, 0, map[string]int{}
	var full []*corev1.Node
	for name, node := range m.hosts {
		if name == n.from || node.Spec.Unschedulable && !tolerates(n.spec, cordonTaint) {
			continue
		}
		if rejection := f.filterNode(node); rejection != "" {
			rejections[rejection]++
			continue
		}
		// A pod with negative priority is meant to be preempted, as an autoscaler's placeholder pods are.
		rejection, free := f.filterByPods(node, f.preemptible(node, 0))
		if rejection != "" {
			rejections[rejection]++
			full = append(full, node)
			continue
		}
		if best == "" || free > mostFree {
			best, mostFree = name, free
		}
		if found++; found == enoughNodes {
			break
		}
	}
	if best != "" {
		return best, nil
	}
	why := describeRejections(rejections) + f.hints(rejections)
	if preemption := f.describePreemption(full); preemption != "" {
		return "", driver.Displaces(why + preemption)
	}
	return "", driver.NoCapacity(why)
}

func describeRejections(rejections map[string]int) string {
	var causes []string
	for _, rejection := range slices.Sorted(maps.Keys(rejections)) {
		causes = append(causes, rejection+" "+words.Count(rejections[rejection], "node"))
	}
	if len(causes) == 0 {
		return "every node is cordoned"
	}
	return words.List(causes)
}

// hints returns text to append to the rejections, which explains how the cordon contributes to them.
func (f *nodeSearch) hints(rejections map[string]int) (hints string) {
	for _, rule := range f.rules {
		if rejections[rule.rejection] > 0 {
			hints += rule.hint
		}
	}
	if tolerates(f.spec, cordonTaint) {
		hints += "; it tolerates the cordon, so it would land on " + f.from + " again"
	}
	return hints
}

// filterNode says why the pod cannot run on a node, ignoring the other pods there. The caller appends a count of nodes to the text.
func (f *nodeSearch) filterNode(node *corev1.Node) (rejection string) {
	if taint := f.untoleratedTaint(node); taint != nil {
		return "the taint " + taint.Key + " rules out"
	}
	if suits, _ := f.affinity.Match(node); !suits {
		return "its node selector or affinity rules out"
	}
	for _, volume := range f.volumes {
		if !volumeReachable(volume, node) {
			return "the volume " + volume.Name + " is out of reach of"
		}
	}
	return ""
}

func (f *nodeSearch) untoleratedTaint(node *corev1.Node) *corev1.Taint {
	if i := slices.IndexFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return !tolerates(f.spec, taint) }); i >= 0 {
		return &node.Spec.Taints[i]
	}
	return nil
}

// filterByPods is like filterNode, for the filters that depend on other pods. It assumes that the victims
// have left. If the pod fits, it returns a score of how much capacity would remain.
func (f *nodeSearch) filterByPods(node *corev1.Node, victims []*pod) (rejection string, free float64) {
	for _, rule := range f.rules {
		if !rule.admits(node, victims) {
			return rule.rejection, 0
		}
	}
	nodePods := slices.DeleteFunc(f.nodePods(node), func(p *pod) bool { return slices.Contains(victims, p) })
	if int64(len(nodePods)) >= node.Status.Allocatable.Pods().Value() {
		return "the limit on pods is reached on", 0
	}
	if driver := f.model.storage.driverAtLimit(node.Name, f.pod, nodePods); driver != "" {
		return "the limit on volumes of " + driver + " is reached on", 0
	}
	for _, port := range f.pod.usage.ports {
		taken := func(other corev1.ContainerPort) bool { return portsConflict(port, other) }
		if slices.ContainsFunc(nodePods, func(p *pod) bool { return slices.ContainsFunc(p.usage.ports, taken) }) {
			return fmt.Sprintf("the host port %d is taken on", port.HostPort), 0
		}
	}
	for _, r := range f.pod.usage.requests {
		all := node.Status.Allocatable[r.name]
		left := all.MilliValue() - r.milli
		for _, p := range nodePods {
			left -= p.usage.requests.of(r.name)
		}
		if left < 0 {
			return string(r.name) + " is short on", 0
		}
		free += float64(left) / float64(all.MilliValue())
	}
	return "", free
}

func (f *nodeSearch) nodePods(node *corev1.Node) []*pod {
	return slices.DeleteFunc(slices.Collect(f.present(f.model.podsOn[node.Name])), func(p *pod) bool { return p.node != node.Name })
}

// present yields the expected pods, and the pods in sets that will still be on a node when the pending pod is scheduled.
func (f *nodeSearch) present(sets ...map[string]bool) iter.Seq[*pod] {
	return func(yield func(*pod) bool) {
		for _, p := range f.expected {
			if !yield(p) {
				return
			}
		}
		for _, ids := range sets {
			for id := range ids {
				p := f.model.pods[id]
				if id == f.pod.uid && f.surging {
					p = released(p)
				}
				if (f.surging || id != f.pod.uid) && f.model.hosts[p.node] != nil && !yield(p) {
					return
				}
			}
		}
	}
}

// released returns a copy of p as it is after a surge has detached it from its ReplicaSet.
func released(p *pod) *pod {
	p = new(*p)
	p.labels = maps.Clone(p.labels)
	delete(p.labels, hashLabel)
	return p
}

// preemptible returns the pods on a node that the pending pod may preempt and whose priority is below the limit, most important first.
func (f *nodeSearch) preemptible(node *corev1.Node, below int32) []*pod {
	if f.spec.PreemptionPolicy != nil && *f.spec.PreemptionPolicy == corev1.PreemptNever {
		return nil
	}
	pods := slices.DeleteFunc(f.nodePods(node), func(p *pod) bool { return p.usage.priority >= min(f.pod.usage.priority, below) })
	slices.SortFunc(pods, func(a, b *pod) int {
		return cmp.Or(cmp.Compare(b.usage.priority, a.usage.priority), a.created.Compare(b.created), cmp.Compare(a.name, b.name))
	})
	return pods
}

// describePreemption names the pods that the scheduler would probably preempt for the pending pod. It is empty if preemption would not help.
func (f *nodeSearch) describePreemption(nodes []*corev1.Node) string {
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	var fewest []*pod
	for _, node := range nodes[:min(len(nodes), enoughNodes)] {
		victims := f.victimsOn(node)
		if len(victims) > 0 && (fewest == nil || cmp.Or(cmp.Compare(victims[0].usage.priority, fewest[0].usage.priority), len(victims)-len(fewest)) < 0) {
			fewest = victims
		}
	}
	if fewest == nil {
		return ""
	}
	var names []string
	for _, p := range fewest {
		names = append(names, p.namespace+"/"+p.name)
	}
	return "; by its priority it would displace " + words.List(names) + " on " + fewest[0].node
}

// victimsOn removes every preemptible pod from a node, then puts back each one with which the pending pod still fits. It returns the rest.
func (f *nodeSearch) victimsOn(node *corev1.Node) []*pod {
	fits := func(victims []*pod) bool {
		rejection, _ := f.filterByPods(node, victims)
		return rejection == ""
	}
	victims := f.preemptible(node, f.pod.usage.priority)
	if !fits(victims) {
		return nil
	}
	for i := 0; i < len(victims); {
		if fewer := slices.Delete(slices.Clone(victims), i, i+1); fits(fewer) {
			victims = fewer
		} else {
			i++
		}
	}
	return victims
}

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
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
)

// enoughNodes is how many that fit are compared. The scheduler stops looking early too.
const enoughNodes = 100

// newcomer is a replacement that has to be placed.
type newcomer struct {
	spec *corev1.PodSpec
	// cut has the UID and the claims of the old pod, and from is that pod's node.
	cut  *pod
	from string
	// volumes is those that it takes over.
	volumes []*corev1.PersistentVolume
	// beside is set if the old pod runs on until the new one is up.
	beside bool
}

func newNewcomer(old, replacement *corev1.Pod, beside bool) newcomer {
	cut := cutPod(replacement)
	cut.uid, cut.claims = string(old.UID), cutPod(old).claims
	return newcomer{spec: &replacement.Spec, cut: cut, from: old.Spec.NodeName, beside: beside}
}

// fitting is a search for a newcomer's node, by the filters of the default scheduler.
type fitting struct {
	newcomer
	model *model
	// expected is the replacements that are on their way.
	expected []*pod
	affinity nodeaffinity.RequiredNodeAffinity
	rules    []topologyRule
}

// fit returns the name of the emptiest node that takes a newcomer, as the scheduler would choose, or says what is short.
func (m *model) fit(n newcomer, expected []*pod) (string, error) {
	f := &fitting{newcomer: n, model: m, expected: expected, affinity: nodeaffinity.NewRequiredNodeAffinity(n.spec.NodeSelector, n.spec.Affinity)}
	f.rules = slices.Concat(f.spreadRules(), f.affinityRules(), f.antiAffinityRules())

	best, mostFree, found, objections := "", 0.0, 0, map[string]int{}
	var crowded []*corev1.Node
	for name, node := range m.hosts {
		if name == n.from || node.Spec.Unschedulable && !tolerates(n.spec, cordonTaint) {
			continue
		}
		if objection := f.judgeNode(node); objection != "" {
			objections[objection]++
			continue
		}
		// A pod of negative priority is there to give way, as an autoscaler's placeholders are.
		objection, free := f.judgeTenants(node, f.preemptible(node, 0))
		if objection != "" {
			objections[objection]++
			crowded = append(crowded, node)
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
	why := objectionWords(objections) + f.hints(objections)
	if preemption := f.preemptionWords(crowded); preemption != "" {
		return "", driver.Displaces(why + preemption)
	}
	return "", driver.NoCapacity(why)
}

func objectionWords(objections map[string]int) string {
	var causes []string
	for _, objection := range slices.Sorted(maps.Keys(objections)) {
		causes = append(causes, objection+" "+words.Count(objections[objection], "node"))
	}
	if len(causes) == 0 {
		return "every node is cordoned"
	}
	return words.List(causes)
}

// hints follows the objections, with the ways in which the cordon itself plays a part.
func (f *fitting) hints(objections map[string]int) (hints string) {
	for _, rule := range f.rules {
		if objections[rule.objection] > 0 {
			hints += rule.hint
		}
	}
	if tolerates(f.spec, cordonTaint) {
		hints += "; it tolerates the cordon, so it would land on " + f.from + " again"
	}
	return hints
}

// judgeNode says what keeps the newcomer off a node whatever runs there, to be followed by a number of nodes.
func (f *fitting) judgeNode(node *corev1.Node) (objection string) {
	if taint := f.repellingTaint(node); taint != nil {
		return "the taint " + taint.Key + " rules out"
	}
	if suits, _ := f.affinity.Match(node); !suits {
		return "its node selector or affinity rules out"
	}
	for _, volume := range f.volumes {
		if !reaches(volume, node) {
			return "the volume " + volume.Name + " is out of reach of"
		}
	}
	return ""
}

func (f *fitting) repellingTaint(node *corev1.Node) *corev1.Taint {
	if i := slices.IndexFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return !tolerates(f.spec, taint) }); i >= 0 {
		return &node.Spec.Taints[i]
	}
	return nil
}

// judgeTenants is judgeNode for what depends on other pods, once the victims have left the node. With no objection,
// it says how free the node would be.
func (f *fitting) judgeTenants(node *corev1.Node, victims []*pod) (objection string, free float64) {
	for _, rule := range f.rules {
		if !rule.admits(node, victims) {
			return rule.objection, 0
		}
	}
	tenants := slices.DeleteFunc(f.tenants(node), func(p *pod) bool { return slices.Contains(victims, p) })
	if int64(len(tenants)) >= node.Status.Allocatable.Pods().Value() {
		return "the limit on pods is reached on", 0
	}
	if driver := f.model.fullDriver(node.Name, f.cut, tenants); driver != "" {
		return "the limit on volumes of " + driver + " is reached on", 0
	}
	for _, port := range f.cut.needs.ports {
		taken := func(other corev1.ContainerPort) bool { return clash(port, other) }
		if slices.ContainsFunc(tenants, func(p *pod) bool { return slices.ContainsFunc(p.needs.ports, taken) }) {
			return fmt.Sprintf("the host port %d is taken on", port.HostPort), 0
		}
	}
	for _, r := range f.cut.needs.requests {
		all := node.Status.Allocatable[r.name]
		left := all.MilliValue() - r.milli
		for _, p := range tenants {
			left -= p.needs.requests.of(r.name)
		}
		if left < 0 {
			return string(r.name) + " is short on", 0
		}
		free += float64(left) / float64(all.MilliValue())
	}
	return "", free
}

func (f *fitting) tenants(node *corev1.Node) []*pod {
	return slices.DeleteFunc(slices.Collect(f.present(f.model.podsOn[node.Name])), func(p *pod) bool { return p.node != node.Name })
}

// present yields the expected pods, and those of these that will be on a node when the newcomer is placed.
func (f *fitting) present(sets ...state.IDs) iter.Seq[*pod] {
	return func(yield func(*pod) bool) {
		for _, p := range f.expected {
			if !yield(p) {
				return
			}
		}
		for _, ids := range sets {
			for id := range ids {
				p := f.model.pods[id]
				if id == f.cut.uid && f.beside {
					p = released(p)
				}
				if (f.beside || id != f.cut.uid) && f.model.hosts[p.node] != nil && !yield(p) {
					return
				}
			}
		}
	}
}

// released is a pod as a surge leaves it.
func released(p *pod) *pod {
	p = new(*p)
	p.labels = maps.Clone(p.labels)
	delete(p.labels, hashLabel)
	return p
}

// preemptible is the pods on a node that the newcomer may preempt, and whose priority is also below a limit. The most important are first.
func (f *fitting) preemptible(node *corev1.Node, below int32) []*pod {
	if f.spec.PreemptionPolicy != nil && *f.spec.PreemptionPolicy == corev1.PreemptNever {
		return nil
	}
	pods := slices.DeleteFunc(f.tenants(node), func(p *pod) bool { return p.needs.priority >= min(f.cut.needs.priority, below) })
	slices.SortFunc(pods, func(a, b *pod) int {
		return cmp.Or(cmp.Compare(b.needs.priority, a.needs.priority), a.created.Compare(b.created), cmp.Compare(a.name, b.name))
	})
	return pods
}

// preemptionWords names the pods that the scheduler would be likely to preempt for the newcomer. It is empty if that would not help.
func (f *fitting) preemptionWords(nodes []*corev1.Node) string {
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	var fewest []*pod
	for _, node := range nodes[:min(len(nodes), enoughNodes)] {
		victims := f.victimsOn(node)
		if len(victims) > 0 && (fewest == nil || cmp.Or(cmp.Compare(victims[0].needs.priority, fewest[0].needs.priority), len(victims)-len(fewest)) < 0) {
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

// victimsOn takes away every pod that may be preempted, and then puts back each that leaves the newcomer its room.
func (f *fitting) victimsOn(node *corev1.Node) []*pod {
	fits := func(victims []*pod) bool {
		objection, _ := f.judgeTenants(node, victims)
		return objection == ""
	}
	victims := f.preemptible(node, f.cut.needs.priority)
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

package kubernetes

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/words"
)

// enoughNodes is how many that fit are compared. The scheduler stops looking early too.
const enoughNodes = 100

// newcomer is a copy that has to be placed, judged by the pod that it replaces.
type newcomer struct {
	spec *corev1.Pod
	cut  *pod
	// volumes is those that it takes over.
	volumes []*corev1.PersistentVolume
	// beside is set if the old pod runs on until the new one is up.
	beside bool
}

// fitting is a search for a newcomer's node.
type fitting struct {
	newcomer
	model *model
	// expected is the replacements that are on their way, by node name.
	expected map[string][]*pod
	affinity nodeaffinity.RequiredNodeAffinity
	rules    []podRule
}

// podRule is a required term of affinity to other pods, or against them, and the values of its key where such pods are.
type podRule struct {
	key     string
	against bool
	domains cluster.IDs
}

// fit returns the name of the emptiest node that takes a newcomer, as the scheduler would choose, or says what is short.
func (m *model) fit(n newcomer, expected []*pod) (string, error) {
	f := &fitting{newcomer: n, model: m, expected: map[string][]*pod{}, affinity: nodeaffinity.GetRequiredNodeAffinity(n.spec)}
	for _, p := range expected {
		f.expected[p.node] = append(f.expected[p.node], p)
	}
	if affinity := n.spec.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		f.addRules(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, false, expected)
	}
	if affinity := n.spec.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		f.addRules(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, true, expected)
	}

	best, mostFree, found, objections := "", 0.0, 0, map[string]int{}
	for name, node := range m.hosts {
		cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
		if node.Spec.Unschedulable && f.repelledBy(cordon) {
			continue
		}
		objection, free := f.judge(node)
		if objection != "" {
			objections[objection]++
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
	return "", cluster.NoRoom(objectionWords(objections))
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

// judge says what keeps the newcomer off a node, to be followed by a number of nodes; or else how free the node would be.
func (f *fitting) judge(node *corev1.Node) (objection string, free float64) {
	if i := slices.IndexFunc(node.Spec.Taints, f.repelledBy); i >= 0 {
		return "the taint " + node.Spec.Taints[i].Key + " rules out", 0
	}
	if suits, _ := f.affinity.Match(node); !suits {
		return "its node selector or affinity rules out", 0
	}
	for _, volume := range f.volumes {
		if !reaches(volume, node) {
			return "the volume " + volume.Name + " is out of reach of", 0
		}
	}
	for _, rule := range f.rules {
		switch value, labelled := node.Labels[rule.key]; {
		case rule.against && labelled && rule.domains.Has(value):
			return "its pod anti-affinity rules out", 0
		case !rule.against && (!labelled || !rule.domains.Has(value)):
			return "its pod affinity rules out", 0
		}
	}
	return f.judgeSpace(node)
}

func (f *fitting) judgeSpace(node *corev1.Node) (objection string, free float64) {
	tenants := slices.Clone(f.expected[node.Name])
	for id := range f.model.podsOn[node.Name] {
		// A pod of negative priority is there to give way, as an autoscaler's placeholders are.
		if p := f.model.pods[id]; f.stays(p) && p.needs.priority >= min(f.cut.needs.priority, 0) {
			tenants = append(tenants, p)
		}
	}
	slots := node.Status.Allocatable.Pods().Value()
	if int64(len(tenants)) >= slots {
		return "the limit on pods is reached on", 0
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
			left -= p.needs.of(r.name)
		}
		if left < 0 {
			return string(r.name) + " is short on", 0
		}
		free += float64(left) / float64(all.MilliValue())
	}
	return "", free
}

// stays reports whether a pod will still be there when the newcomer is placed.
func (f *fitting) stays(p *pod) bool { return f.beside || p.uid != f.cut.uid }

func (f *fitting) repelledBy(taint corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
		!schedulinghelpers.TolerationsTolerateTaint(klog.Background(), f.spec.Spec.Tolerations, &taint, true)
}

// reaches goes by a volume's node affinity, and by the labels with which older ones name their zones.
func reaches(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion} {
		if places, at := volume.Labels[key], node.Labels[key]; places != "" && at != "" && !slices.Contains(strings.Split(places, "__"), at) {
			return false
		}
	}
	return volumehelpers.CheckNodeAffinity(volume, node.Labels) == nil
}

// addRules leaves out a term that picks namespaces by their labels, which ebb does not read.
func (f *fitting) addRules(terms []corev1.PodAffinityTerm, against bool, expected []*pod) {
	for _, term := range terms {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		if err != nil || term.NamespaceSelector != nil {
			continue
		}
		rule, namespaces := podRule{term.TopologyKey, against, cluster.IDs{}}, term.Namespaces
		if len(namespaces) == 0 {
			namespaces = []string{f.cut.namespace}
		}
		matches := func(p *pod) bool {
			return slices.Contains(namespaces, p.namespace) && selector.Matches(labels.Set(p.labels))
		}
		note := func(p *pod) {
			if node := f.model.hosts[p.node]; node != nil && matches(p) {
				rule.domains.Add(node.Labels[rule.key])
			}
		}
		for _, namespace := range namespaces {
			for id := range f.model.podsIn[namespace] {
				if p := f.model.pods[id]; f.stays(p) {
					note(p)
				}
			}
		}
		for _, p := range expected {
			note(p)
		}
		// The first of a set of pods that want to be together may go anywhere.
		if against || len(rule.domains) > 0 || !matches(f.cut) {
			f.rules = append(f.rules, rule)
		}
	}
}

package kubernetes

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelpers "k8s.io/component-helpers/resource"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// needs is what a pod takes up on its node.
type needs struct {
	requests []request
	ports    []corev1.ContainerPort
	priority int32
}

// request is an amount of a resource, in thousandths.
type request struct {
	name  corev1.ResourceName
	milli int64
}

func needsOf(p *corev1.Pod) needs {
	n := needs{priority: *cmp.Or(p.Spec.Priority, new(int32))}
	for name, amount := range resourcehelpers.PodRequests(p, resourcehelpers.PodResourcesOptions{}) {
		if !amount.IsZero() {
			n.requests = append(n.requests, request{name, amount.MilliValue()})
		}
	}
	slices.SortFunc(n.requests, func(a, b request) int { return strings.Compare(string(a.name), string(b.name)) })
	for _, c := range p.Spec.Containers {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				n.ports = append(n.ports, port)
			}
		}
	}
	return n
}

func (n needs) of(name corev1.ResourceName) int64 {
	if i := slices.IndexFunc(n.requests, func(r request) bool { return r.name == name }); i >= 0 {
		return n.requests[i].milli
	}
	return 0
}

func clash(a, b corev1.ContainerPort) bool {
	everywhere := func(p corev1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" }
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everywhere(a) || everywhere(b))
}

// host is a node's record, and the little of the node itself that the scheduler goes by.
type host struct {
	record *ebbv1.Node
	node   *corev1.Node
}

func cutHost(n *corev1.Node) *host {
	return &host{cutNode(n), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: n.Labels},
		Spec:       corev1.NodeSpec{Taints: n.Spec.Taints, Unschedulable: n.Spec.Unschedulable},
		Status:     corev1.NodeStatus{Allocatable: n.Status.Allocatable},
	}}
}

func (m *model) putHost(h *host, gone bool) {
	if m.putNode(h.record, gone); !gone || m.nodes[h.node.Name] == nil {
		put(m.hosts, h.node.Name, h.node, gone)
	}
}

package kubernetes

import (
	"math"
	"slices"
	"strings"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"

	corev1 "k8s.io/api/core/v1"
	resourcehelpers "k8s.io/component-helpers/resource"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
)

// usage is what a pod consumes on its node and in its namespace's quotas.
type usage struct {
	requests, limits amounts
	ports            []corev1.ContainerPort
	priority         int32
	// A quota's scopes select pods by these fields.
	priorityClass           string
	bestEffort, timeLimited bool
}

// amounts is resources in thousandths, in order of name.
type amounts []amount

type amount struct {
	name  corev1.ResourceName
	milli int64
}

func amountsOf(list corev1.ResourceList) (all amounts) {
	for name, quantity := range list {
		if !quantity.IsZero() {
			all = append(all, amount{name, quantity.MilliValue()})
		}
	}
	slices.SortFunc(all, func(a, b amount) int { return strings.Compare(string(a.name), string(b.name)) })
	return all
}

func (all amounts) of(name corev1.ResourceName) int64 {
	if i := slices.IndexFunc(all, func(a amount) bool { return a.name == name }); i >= 0 {
		return all[i].milli
	}
	return 0
}

// resourcesOf returns nil for amounts with neither CPU nor memory.
func resourcesOf(all amounts) *ebbv1.Resources {
	cpu, memory := all.of(corev1.ResourceCPU), all.of(corev1.ResourceMemory)/1000>>20
	if cpu+memory == 0 {
		return nil
	}
	return &ebbv1.Resources{Cpu: uint32(min(cpu, math.MaxUint32)), MemoryMib: uint32(min(memory, math.MaxUint32))}
}

func usageOf(p *corev1.Pod) usage {
	// A pod that is being resized holds the larger of what it has and what it asks for.
	options := resourcehelpers.PodResourcesOptions{UseStatusResources: true}
	n := usage{
		requests: amountsOf(resourcehelpers.PodRequests(p, options)), limits: amountsOf(resourcehelpers.PodLimits(p, options)),
		priority: schedulinghelpers.PodPriority(p), priorityClass: p.Spec.PriorityClassName,
		bestEffort: p.Status.QOSClass == corev1.PodQOSBestEffort, timeLimited: p.Spec.ActiveDeadlineSeconds != nil,
	}
	// Of the init containers, only sidecars go on running.
	sidecars := slices.DeleteFunc(slices.Clone(p.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	for _, containers := range [][]corev1.Container{sidecars, p.Spec.Containers} {
		for _, c := range containers {
			for _, port := range c.Ports {
				if port.HostPort != 0 {
					n.ports = append(n.ports, port)
				}
			}
		}
	}
	return n
}

func portsConflict(a, b corev1.ContainerPort) bool {
	everywhere := func(p corev1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" }
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everywhere(a) || everywhere(b))
}

package kubernetes

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// stateful is how a StatefulSet makes its pods.
type stateful struct {
	// ordered is set if it makes no pod while one with a lower ordinal is not ready.
	ordered bool
	// first is the lowest ordinal. Pods below partition are made from an older template.
	first, partition int
	// revision is the hash of its template, and claimNames the volumes that it adds to that.
	revision   string
	claimNames []string
}

func statefulOf(s *appsv1.StatefulSet) *stateful {
	cut := &stateful{ordered: s.Spec.PodManagementPolicy != appsv1.ParallelPodManagement, revision: s.Status.UpdateRevision}
	if s.Spec.Ordinals != nil {
		cut.first = int(s.Spec.Ordinals.Start)
	}
	if rolling := s.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		cut.partition = cut.first + int(*cmp.Or(rolling.Partition, new(int32)))
	}
	for _, c := range s.Spec.VolumeClaimTemplates {
		cut.claimNames = append(cut.claimNames, c.Name)
	}
	return cut
}

func ordinalOf(podName string) int {
	ordinal, _ := strconv.Atoi(podName[strings.LastIndex(podName, "-")+1:])
	return ordinal
}

// lowerOrdinalUnready says why p's StatefulSet would not recreate it, or is nil.
func (m *model) lowerOrdinalUnready(p *pod, now time.Time) error {
	c := m.controllers[p.owner.uid]
	if c == nil || c.stateful == nil || !c.stateful.ordered {
		return nil
	}
	ready := map[int]bool{}
	for id := range m.podsOf[c.uid] {
		other := m.pods[id]
		ready[ordinalOf(other.name)] = other.state == ebbv1.AllocState_ALLOC_STATE_HEALTHY && (c.minReady == 0 || !now.Before(other.since.Add(c.minReady)))
	}
	for ordinal := c.stateful.first; ordinal < ordinalOf(p.name); ordinal++ {
		if !ready[ordinal] {
			return driver.NotRecreated(fmt.Sprintf("its StatefulSet is OrderedReady, and makes no later pod while %s-%d is not ready", c.name, ordinal))
		}
	}
	return nil
}

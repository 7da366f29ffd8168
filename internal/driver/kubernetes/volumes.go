package kubernetes

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/ebb/ebb/internal/driver"
)

// claim is a PersistentVolumeClaim, under its namespace and name.
type claim struct {
	uid, key, volume string
	// shareable is set if pods on several nodes may use it at once.
	shareable, deleted bool
}

func cutClaim(c *corev1.PersistentVolumeClaim) *claim {
	modes := c.Spec.AccessModes
	shareable := slices.Contains(modes, corev1.ReadWriteMany) || slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	return &claim{uid: string(c.UID), key: c.Namespace + "/" + c.Name, volume: c.Spec.VolumeName, shareable: shareable, deleted: c.DeletionTimestamp != nil}
}

// attachment is a VolumeAttachment. It is deleted once the volume has detached.
type attachment struct{ uid, node, volume string }

func cutAttachment(a *storagev1.VolumeAttachment) *attachment {
	cut := &attachment{uid: string(a.UID), node: a.Spec.NodeName}
	if name := a.Spec.Source.PersistentVolumeName; name != nil {
		cut.volume = *name
	}
	return cut
}

// volume is a PersistentVolume.
type volume struct {
	uid, name, claimKey string
	// driver is set for a CSI volume.
	driver string
	nodes  *corev1.NodeSelector
}

func cutVolume(v *corev1.PersistentVolume) *volume {
	cut := &volume{uid: string(v.UID), name: v.Name}
	if v.Spec.ClaimRef != nil {
		cut.claimKey = v.Spec.ClaimRef.Namespace + "/" + v.Spec.ClaimRef.Name
	}
	if v.Spec.CSI != nil {
		cut.driver = v.Spec.CSI.Driver
	}
	if v.Spec.NodeAffinity != nil {
		cut.nodes = v.Spec.NodeAffinity.Required
	}
	return cut
}

func (m *model) putVolume(v *volume, gone bool) {
	if old := m.volumes[v.name]; !gone || old != nil && old.uid == v.uid {
		put(m.volumes, v.name, v, gone)
		m.touchPods(m.claimants[v.claimKey])
	}
}

// volumeOf is nil for a claim that is not bound, or if ebb may not list volumes.
func (m *model) volumeOf(claimKey string) *volume {
	if c := m.claims[claimKey]; c != nil {
		return m.volumes[c.volume]
	}
	return nil
}

// volumeLimits is a CSINode: how many volumes of each driver its node can attach.
type volumeLimits struct {
	uid, node string
	byDriver  map[string]int
}

func cutVolumeLimits(n *storagev1.CSINode) *volumeLimits {
	cut := &volumeLimits{uid: string(n.UID), node: n.Name, byDriver: map[string]int{}}
	for _, driver := range n.Spec.Drivers {
		if driver.Allocatable != nil && driver.Allocatable.Count != nil {
			cut.byDriver[driver.Name] = int(*driver.Allocatable.Count)
		}
	}
	return cut
}

func (m *model) putVolumeLimits(l *volumeLimits, gone bool) {
	if old := m.volumeLimits[l.node]; !gone || old != nil && old.uid == l.uid {
		put(m.volumeLimits, l.node, l, gone)
	}
}

// fullDriver names a CSI driver that could not attach p's volumes to a node beside those of its tenants. It is empty for none.
func (m *model) fullDriver(node string, p *pod, tenants []*pod) string {
	limits := m.volumeLimits[node]
	if limits == nil || len(p.claims) == 0 {
		return ""
	}
	attached := index{}
	attach := func(v *volume) {
		if v != nil {
			attached.set(v.driver, v.name, true)
		}
	}
	for id := range m.attachedTo[node] {
		attach(m.volumes[m.attachments[id].volume])
	}
	for _, tenant := range tenants {
		for _, key := range tenant.claims {
			attach(m.volumeOf(key))
		}
	}
	for _, key := range p.claims {
		v := m.volumeOf(key)
		if v == nil || attached[v.driver].Has(v.name) {
			continue
		}
		if limit, limited := limits.byDriver[v.driver]; limited && len(attached[v.driver]) >= limit {
			return v.driver
		}
		attach(v)
	}
	return ""
}

// reaches goes by a volume's node affinity, and by the labels with which older ones name their zones.
func reaches(v *corev1.PersistentVolume, node *corev1.Node) bool {
	for key, beta := range map[string]string{corev1.LabelTopologyZone: corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyRegion: corev1.LabelFailureDomainBetaRegion} {
		places, at := cmp.Or(v.Labels[key], v.Labels[beta]), cmp.Or(node.Labels[key], node.Labels[beta])
		if places != "" && at != "" && !slices.Contains(strings.Split(places, "__"), at) {
			return false
		}
	}
	return volumehelpers.CheckNodeAffinity(v, node.Labels) == nil
}

// lostClaim says why p's replacement could not use one of its claims, or is nil. A StatefulSet makes its claims afresh.
func (m *model) lostClaim(p *pod) error {
	for _, key := range p.keptClaims {
		if c := m.claims[key]; c != nil && c.deleted && p.owner.kind != statefulSet {
			return driver.NoCapacity("its PersistentVolumeClaim " + key + " is being deleted")
		}
	}
	return nil
}

package kubernetes

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/ebb/ebb/internal/driver"
)

// storage holds the claims, volumes and attachments, and says how they limit where a pod can run.
type storage struct {
	claims       map[string]*claim        // by namespace/name
	attachments  map[string]*attachment   // by UID
	attachedTo   index                    // attachments, by node name
	volumes      map[string]*volume       // by name
	volumeLimits map[string]*volumeLimits // by node name
}

// claim is a PersistentVolumeClaim, under its namespace and name.
type claim struct {
	uid, key, volume string
	// shareable is set if pods on several nodes may use it at once.
	shareable, deleted bool
}

func convertClaim(c *corev1.PersistentVolumeClaim) *claim {
	modes := c.Spec.AccessModes
	shareable := slices.Contains(modes, corev1.ReadWriteMany) || slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
	return &claim{uid: string(c.UID), key: c.Namespace + "/" + c.Name, volume: c.Spec.VolumeName, shareable: shareable, deleted: c.DeletionTimestamp != nil}
}

// attachment is a VolumeAttachment. It is deleted once the volume has detached.
type attachment struct{ uid, node, volume string }

func convertAttachment(a *storagev1.VolumeAttachment) *attachment {
	return &attachment{uid: string(a.UID), node: a.Spec.NodeName, volume: *cmp.Or(a.Spec.Source.PersistentVolumeName, new(string))}
}

// volume is a PersistentVolume.
type volume struct {
	uid, name, claimKey string
	// driver is set for a CSI volume.
	driver string
	nodes  *corev1.NodeSelector
}

func convertVolume(v *corev1.PersistentVolume) *volume {
	converted := &volume{uid: string(v.UID), name: v.Name}
	if v.Spec.ClaimRef != nil {
		converted.claimKey = v.Spec.ClaimRef.Namespace + "/" + v.Spec.ClaimRef.Name
	}
	if v.Spec.CSI != nil {
		converted.driver = v.Spec.CSI.Driver
	}
	if v.Spec.NodeAffinity != nil {
		converted.nodes = v.Spec.NodeAffinity.Required
	}
	return converted
}

func (m *model) putVolume(v *volume, gone bool) {
	if old := m.storage.volumes[v.name]; !gone || old != nil && old.uid == v.uid {
		put(m.storage.volumes, v.name, v, gone)
		maps.Copy(m.dirtyPods, m.podsByClaim[v.claimKey])
	}
}

// volumeOf is nil for a claim that is not bound, or if ebb may not list volumes.
func (s *storage) volumeOf(claimKey string) *volume {
	if c := s.claims[claimKey]; c != nil {
		return s.volumes[c.volume]
	}
	return nil
}

// volumeLimits is a CSINode: how many volumes of each driver its node can attach.
type volumeLimits struct {
	uid, node string
	byDriver  map[string]int
}

func convertVolumeLimits(n *storagev1.CSINode) *volumeLimits {
	converted := &volumeLimits{uid: string(n.UID), node: n.Name, byDriver: map[string]int{}}
	for _, driver := range n.Spec.Drivers {
		if driver.Allocatable != nil && driver.Allocatable.Count != nil {
			converted.byDriver[driver.Name] = int(*driver.Allocatable.Count)
		}
	}
	return converted
}

func (s *storage) putVolumeLimits(l *volumeLimits, gone bool) {
	if old := s.volumeLimits[l.node]; !gone || old != nil && old.uid == l.uid {
		put(s.volumeLimits, l.node, l, gone)
	}
}

// driverAtLimit names a CSI driver whose attach limit on the node leaves no slot for p's volumes. It is empty if there is none.
func (s *storage) driverAtLimit(node string, p *pod, nodePods []*pod) string {
	limits := s.volumeLimits[node]
	if limits == nil || len(p.claims) == 0 {
		return ""
	}
	attached := index{}
	attach := func(v *volume) {
		if v != nil {
			attached.set(v.driver, v.name, true)
		}
	}
	for id := range s.attachedTo[node] {
		attach(s.volumes[s.attachments[id].volume])
	}
	for _, nodePod := range nodePods {
		for _, key := range nodePod.claims {
			attach(s.volumeOf(key))
		}
	}
	for _, key := range p.claims {
		v := s.volumeOf(key)
		if v == nil || attached[v.driver][v.name] {
			continue
		}
		if limit, limited := limits.byDriver[v.driver]; limited && len(attached[v.driver]) >= limit {
			return v.driver
		}
		attach(v)
	}
	return ""
}

// volumeReachable reports whether a node can use a volume. It checks the volume's node affinity, and the zone labels of older volumes.
func volumeReachable(v *corev1.PersistentVolume, node *corev1.Node) bool {
	for key, beta := range map[string]string{corev1.LabelTopologyZone: corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyRegion: corev1.LabelFailureDomainBetaRegion} {
		zones, at := cmp.Or(v.Labels[key], v.Labels[beta]), cmp.Or(node.Labels[key], node.Labels[beta])
		if zones != "" && at != "" && !slices.Contains(strings.Split(zones, "__"), at) {
			return false
		}
	}
	return volumehelpers.CheckNodeAffinity(v, node.Labels) == nil
}

// checkClaims returns an error if p's replacement would need a claim that is being deleted. A StatefulSet is exempt, because it recreates its claims.
func (s *storage) checkClaims(p *pod) error {
	for _, key := range p.keptClaims {
		if c := s.claims[key]; c != nil && c.deleted && p.owner.kind != statefulSet {
			return driver.NoCapacity("its PersistentVolumeClaim " + key + " is being deleted")
		}
	}
	return nil
}

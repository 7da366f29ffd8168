package nomad

import (
	"github.com/hashicorp/nomad/api"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// node is the fields that ebb reads, of a node or of its stub in a list.
type node struct {
	ID, Name, Status, SchedulingEligibility string
	ModifyIndex                             uint64
	Drain                                   bool
	DrainStrategy                           *struct{}
	LastDrain                               struct{ Meta map[string]string }
	// Attributes is not in a stub.
	Attributes map[string]string
}

// providerAttributes is where Nomad's fingerprinters put a machine's id.
var providerAttributes = []string{
	"unique.platform.aws.instance-id", "unique.platform.gce.id", "unique.platform.azure.id", "unique.platform.digitalocean.id",
}

func (n *node) draining() bool { return n.Drain || n.DrainStrategy != nil }

func (n *node) record() *ebbv1.Node {
	record := &ebbv1.Node{
		Id: n.ID, Name: n.Name,
		// A node is initializing for a moment when its agent restarts, and its tasks run on.
		Down:     n.Status == api.NodeStatusDown || n.Status == api.NodeStatusDisconnected,
		Cordoned: n.SchedulingEligibility != api.NodeSchedulingEligible,
		// The drain by which ebb marks a node is nobody else's.
		ClusterDraining: n.draining() && n.LastDrain.Meta[drainKey] == "",
	}
	for _, attribute := range providerAttributes {
		if id := n.Attributes[attribute]; id != "" {
			record.ProviderId = id
		}
	}
	return record
}

package watch

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Nodes is the nodewatcher. It needs no jobs or allocs in its mirror.
type Nodes struct {
	follower
	// reported is the nodes with a change that the log does not reflect yet, or that only time will bring.
	reported cluster.IDs
	policy   *drain.Policy
}

// NewNodes returns a nodewatcher that has seen nothing.
func NewNodes() *Nodes { return &Nodes{follower: newFollower(), reported: cluster.IDs{}} }

func (n *Nodes) touch(nodeID, _ string) { n.nodes.Add(nodeID) }

// Mirror implements Watcher.
func (n *Nodes) Mirror(u cluster.Update, now time.Time) { n.View.Apply(u, now, n.touch) }

// Follow implements Watcher.
func (n *Nodes) Follow(u drain.Update) { n.follow(u, n.touch) }

// Poll implements Watcher.
func (n *Nodes) Poll(now time.Time) ([]proto.Message, time.Time) {
	fresh, repeat := n.begin(now)
	if !fresh {
		return nil, now.Add(repeatInterval)
	}
	if repeat {
		n.nodes.Add(n.reported.Take()...)
	}
	if n.policy != n.Log.Policy {
		n.policy = n.Log.Policy
		n.nodes.Add(n.View.NodeIDs()...)
	}
	var changed []*ebbv1.ChangedNode
	for _, nodeID := range n.nodes.Take() {
		alert := n.Alert(nodeID)
		if alert.Ripening {
			n.reported.Add(nodeID)
		}
		if change := cmp.Or(n.Change(nodeID), alert.Change); change != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			changed = append(changed, &ebbv1.ChangedNode{NodeId: nodeID, Change: change})
			n.reported.Add(nodeID)
		}
	}
	return batches(changed, func(batch []*ebbv1.ChangedNode) proto.Message {
		return &ebbv1.NodesChanged{MirrorSequence: n.View.Sequence, Nodes: batch}
	}), n.repeatAt
}

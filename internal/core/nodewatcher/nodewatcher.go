// Package nodewatcher is the nodewatcher process without its I/O. It reports what happens to the nodes that ebb holds, and the conditions that triggers wait for.
package nodewatcher

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Watcher is the nodewatcher. It needs no jobs or allocs in its mirror.
type Watcher struct {
	watcher.Follower
	// reported has the nodes with a change that the log does not show yet, or that time alone may bring.
	reported watcher.Repeats
	policy   *state.Policy
}

// New returns a nodewatcher that has seen nothing.
func New() *Watcher { return &Watcher{Follower: watcher.NewFollower()} }

func (n *Watcher) touch(nodeID, _ string) { n.DirtyNodes[nodeID] = true }

// ApplyMirror implements Watcher.
func (n *Watcher) ApplyMirror(u state.MirrorUpdate, now time.Time) { n.Mirror.Apply(u, now, n.touch) }

// ApplyLog implements Watcher.
func (n *Watcher) ApplyLog(u state.LogUpdate) { n.Apply(u, n.touch) }

// Poll implements Watcher.
func (n *Watcher) Poll(now time.Time) ([]proto.Message, time.Time) {
	fresh, repeat := n.BeginPoll(now)
	if !fresh {
		return nil, now.Add(watcher.RepeatInterval)
	}
	if repeat {
		state.AddAll(n.DirtyNodes, n.reported.Next())
	}
	if n.policy != n.State.Policy {
		n.policy = n.State.Policy
		state.AddAll(n.DirtyNodes, n.Mirror.NodeIDs())
	}
	var changed []*ebbv1.ChangedNode
	for _, nodeID := range state.TakeSorted(&n.DirtyNodes) {
		alert := rules.AlertFor(n.Snapshot, nodeID)
		if alert.Pending {
			n.reported.Add(nodeID)
		}
		if change := cmp.Or(rules.NodeChange(n.Snapshot, nodeID), alert.Change); change != ebbv1.NodeChange_NODE_CHANGE_UNSPECIFIED {
			changed = append(changed, &ebbv1.ChangedNode{NodeId: nodeID, Change: change})
			n.reported.Add(nodeID)
		}
	}
	return watcher.Batches(changed, func(batch []*ebbv1.ChangedNode) proto.Message {
		return &ebbv1.NodesChanged{MirrorSequence: n.Mirror.Sequence, Nodes: batch}
	}), n.RepeatAt
}

package bridge

import (
	"context"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A node stays out of external load balancers for as long as it is cordoned, since it is switched off after its drain.

// exclusionDue reports whether a node has to be taken out of load balancers or put back, and which.
func (b *Bridge) exclusionDue(node *ebbv1.Node) (due, exclude bool) {
	if node == nil {
		return false, false
	}
	exclude = rules.AwaitsExclusion(b.Snapshot, node)
	return exclude || node.OwnExclusion && !node.Cordoned, exclude
}

func (b *Bridge) trackExclusion(nodeID string) {
	if due, _ := b.exclusionDue(b.Mirror.Node(nodeID)); due && b.exclusions[nodeID] == nil {
		b.exclusions[nodeID] = &attempt{}
	}
	if b.exclusions[nodeID] != nil {
		b.exclusionQueue.push(nodeID)
	}
}

func (b *Bridge) considerExclusion(nodeID string) *Call {
	task, node := b.exclusions[nodeID], b.Mirror.Node(nodeID)
	due, exclude := b.exclusionDue(node)
	if task != nil && !task.running && !due {
		delete(b.exclusions, nodeID)
	}
	if task == nil || !due || !task.ready(b.Now) {
		return nil
	}
	finish := b.start(task, false)
	return &Call{
		What: "exclude", NodeID: nodeID,
		do: func(ctx context.Context, drv driver.Driver) error {
			if excluder, ok := drv.(driver.Excluder); ok {
				return excluder.SetExcluded(ctx, node, exclude)
			}
			return nil
		},
		done: func(err error) {
			finish(err)
			b.exclusionQueue.push(nodeID)
			// A drain's cordon waits for it.
			if hold := b.State.Hold(nodeID); err != nil && state.Cordoning(hold) && !b.Done(hold.Step) {
				b.report(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: nodeID, Outcome: outcomeOf(err), Detail: err.Error()})
			}
		},
	}
}

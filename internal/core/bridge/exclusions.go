package bridge

import (
	"context"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// exclusions takes nodes out of external load balancers. A node stays out for as long as it is cordoned, since it is switched off after its drain.
type exclusions struct {
	*mirrorWriter
	// These go by node id.
	tasks map[string]*attempt
	queue queue
}

func (x *exclusions) next() *Call { return x.queue.firstCall(x.consider) }

func (x *exclusions) tick() {
	for _, nodeID := range sortedKeys(x.tasks) {
		x.queue.push(nodeID)
	}
}

// due reports whether a node has to be taken out of load balancers or put back, and which.
func (x *exclusions) due(node *ebbv1.Node) (due, exclude bool) {
	if node == nil {
		return false, false
	}
	exclude = rules.AwaitsExclusion(x.Snapshot, node)
	return exclude || node.OwnExclusion && !node.Cordoned, exclude
}

func (x *exclusions) track(nodeID string) {
	if due, _ := x.due(x.Mirror.Node(nodeID)); due && x.tasks[nodeID] == nil {
		x.tasks[nodeID] = &attempt{}
	}
	if x.tasks[nodeID] != nil {
		x.queue.push(nodeID)
	}
}

func (x *exclusions) consider(nodeID string) *Call {
	task, node := x.tasks[nodeID], x.Mirror.Node(nodeID)
	due, exclude := x.due(node)
	if task != nil && !task.running && !due {
		delete(x.tasks, nodeID)
	}
	if task == nil || !due || !task.ready(x.Now) {
		return nil
	}
	finish := x.start(task, false)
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
			x.queue.push(nodeID)
			// The drain's cordon step waits for the exclusion, so the error is shown there.
			if hold := x.State.Hold(nodeID); err != nil && state.Cordoning(hold) && !x.Done(hold.Step) {
				x.report(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: nodeID, Outcome: outcomeOf(err), Detail: err.Error()})
			}
		},
	}
}

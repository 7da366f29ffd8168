package bridge

import (
	"context"
	"slices"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// refresh carries out the log's Refresh: it asks the cluster whether some nodes are still cordoned, and reports once the mirror agrees.
type refresh struct {
	*mirrorWriter
	serial uint64
	// open has the nodes that the mirror may yet be wrong about.
	open []*refreshTask
}

type refreshTask struct {
	attempt
	// node is the mirror's record from when the task began.
	node *ebbv1.Node
	// lifted is set once the cluster has said that the node is not cordoned, and confirmed once it has said that it is.
	lifted, confirmed bool
}

func (r *refresh) tick() {}

// track makes the tasks match the log.
func (r *refresh) track() {
	if r.serial == r.State.Refresh.GetSerial() {
		return
	}
	r.clearResult(r.serial)
	r.serial, r.open = r.State.Refresh.GetSerial(), nil
	for _, nodeID := range r.State.Refresh.GetNodeIds() {
		r.open = append(r.open, &refreshTask{node: r.Mirror.Node(nodeID)})
	}
}

func (r *refresh) next() *Call {
	if r.serial == 0 || r.Mirror.Result(r.serial) != nil {
		return nil
	}
	r.open = slices.DeleteFunc(r.open, func(task *refreshTask) bool {
		node := r.Mirror.Node(task.node.GetId())
		return task.confirmed || !node.GetCordoned() || node.Uncordons > task.node.Uncordons
	})
	if len(r.open) == 0 {
		r.report(&ebbv1.Result{Serial: r.serial, Outcome: ebbv1.Outcome_OUTCOME_DONE})
	}
	for _, task := range r.open {
		if !task.lifted && task.ready(r.Now) {
			return r.inspect(task)
		}
	}
	return nil
}

func (r *refresh) inspect(task *refreshTask) *Call {
	var found driver.Inspection
	finish := r.start(&task.attempt, false)
	return &Call{
		What: "inspect", NodeID: task.node.Id,
		do: func(ctx context.Context, drv driver.Driver) (err error) {
			found, err = drv.Inspect(ctx, task.node)
			return err
		},
		done: func(err error) {
			finish(err)
			task.lifted, task.confirmed = err == nil && !found.Cordoned, err == nil && found.Cordoned
		},
	}
}

package bridge

import (
	"context"
	"errors"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxNodeWrites limits the updates of conditions that run at once, and likewise those of tags, so that most calls are free for the work that drains wait for.
	maxNodeWrites = 4
	// conditionRetryDelay is the wait after an update that failed.
	conditionRetryDelay = 15 * time.Second
)

// conditions shows drains in the cluster, as node conditions and events. Its maps go by node id.
type conditions struct {
	*mirrorWriter
	serials map[string]uint64
	// There are two queues, so that a request for thousands of nodes does not delay the conditions of drains that have started.
	started, scheduled queue
	running            map[string]bool
	retryAt            map[string]time.Time
}

// track makes the condition of a node's drain match the log.
func (n *conditions) track(nodeID string) {
	d, old := n.State.Drain(nodeID), n.serials[nodeID]
	if d.GetNotice() == old {
		return
	}
	n.clearResult(old)
	delete(n.retryAt, nodeID)
	if d == nil {
		delete(n.serials, nodeID)
		return
	}
	n.serials[nodeID] = d.Notice
	n.enqueue(d)
}

func (n *conditions) enqueue(d *ebbv1.Drain) {
	if state.Open(d) && !state.Started(d) {
		n.scheduled.push(d.Node.Id)
	} else if d != nil {
		n.started.push(d.Node.Id)
	}
}

func (n *conditions) tick() {
	for _, nodeID := range sortedKeys(n.retryAt) {
		if !n.Now.Before(n.retryAt[nodeID]) {
			delete(n.retryAt, nodeID)
			n.enqueue(n.State.Drain(nodeID))
		}
	}
}

func (n *conditions) next() *Call {
	for _, q := range []*queue{&n.started, &n.scheduled} {
		for len(n.running) < maxNodeWrites && len(q.ids) > 0 {
			nodeID, _ := q.pop()
			d := n.State.Drain(nodeID)
			wanted := d != nil && n.Mirror.Result(d.Notice).GetOutcome() != ebbv1.Outcome_OUTCOME_DONE
			if wanted && n.identity.Has(ebbv1.Feature_FEATURE_NOTICES) && !n.running[nodeID] {
				return n.show(d)
			}
		}
	}
	return nil
}

func (n *conditions) show(d *ebbv1.Drain) *Call {
	nodeID := d.Node.Id
	n.running[nodeID] = true
	return &Call{
		What: "notify", NodeID: nodeID,
		do: func(ctx context.Context, drv driver.Driver) error {
			if writer, ok := drv.(driver.ConditionWriter); ok {
				return writer.ShowDrain(ctx, d)
			}
			return nil
		},
		done: func(err error) {
			delete(n.running, nodeID)
			switch {
			case n.serials[nodeID] != d.Notice:
				n.enqueue(n.State.Drain(nodeID))
			case err != nil:
				n.retryAt[nodeID] = n.Now.Add(conditionRetryDelay)
				outcome := ebbv1.Outcome_OUTCOME_RETRYING
				if errors.Is(err, driver.ErrUnmarked) {
					outcome = ebbv1.Outcome_OUTCOME_REFUSED
				}
				n.report(&ebbv1.Result{Serial: d.Notice, NodeId: nodeID, Outcome: outcome, Detail: err.Error()})
			default:
				n.report(&ebbv1.Result{Serial: d.Notice, NodeId: nodeID, Outcome: ebbv1.Outcome_OUTCOME_DONE})
			}
		},
	}
}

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
	// maxNotices leaves most of the bridge's calls to what drains wait for.
	maxNotices = 4
	// noticeRetryDelay follows a notice that failed.
	noticeRetryDelay = 15 * time.Second
)

// notices is the work of showing drains in the cluster. It goes by node id.
type notices struct {
	serials map[string]uint64
	// A request for thousands of nodes must not hold up the news of those that have started.
	started, scheduled queue
	running            state.IDs
	retryAt            map[string]time.Time
}

// trackNotice makes the notice of a node's drain match the log.
func (b *Bridge) trackNotice(nodeID string) {
	d, old := b.State.Drain(nodeID), b.notices.serials[nodeID]
	if d.GetNotice() == old {
		return
	}
	b.clearResult(old)
	delete(b.notices.retryAt, nodeID)
	if d == nil {
		delete(b.notices.serials, nodeID)
		return
	}
	b.notices.serials[nodeID] = d.Notice
	b.queueNotice(d)
}

func (b *Bridge) queueNotice(d *ebbv1.Drain) {
	if state.Open(d) && !state.Started(d) {
		b.notices.scheduled.push(d.Node.Id)
	} else if d != nil {
		b.notices.started.push(d.Node.Id)
	}
}

func (b *Bridge) retryNotices() {
	for _, nodeID := range sortedKeys(b.notices.retryAt) {
		if !b.Now.Before(b.notices.retryAt[nodeID]) {
			delete(b.notices.retryAt, nodeID)
			b.queueNotice(b.State.Drain(nodeID))
		}
	}
}

func (b *Bridge) nextNotice() (Call, bool) {
	for _, q := range []*queue{&b.notices.started, &b.notices.scheduled} {
		for len(b.notices.running) < maxNotices && len(q.ids) > 0 {
			nodeID, _ := q.pop()
			d := b.State.Drain(nodeID)
			wanted := d != nil && b.Mirror.Result(d.Notice).GetOutcome() != ebbv1.Outcome_OUTCOME_DONE
			if wanted && b.identity.Has(ebbv1.Feature_FEATURE_NOTICES) && !b.notices.running.Has(nodeID) {
				return b.notify(d), true
			}
		}
	}
	return Call{}, false
}

func (b *Bridge) notify(d *ebbv1.Drain) Call {
	nodeID := d.Node.Id
	b.notices.running.Add(nodeID)
	return Call{
		What: "notify", NodeID: nodeID,
		do: func(ctx context.Context, drv driver.Driver) error {
			if notifier, ok := drv.(driver.Notifier); ok {
				return notifier.Notify(ctx, d)
			}
			return nil
		},
		done: func(err error) {
			delete(b.notices.running, nodeID)
			switch {
			case b.notices.serials[nodeID] != d.Notice:
				b.queueNotice(b.State.Drain(nodeID))
			case err != nil:
				b.notices.retryAt[nodeID] = b.Now.Add(noticeRetryDelay)
				outcome := ebbv1.Outcome_OUTCOME_RETRYING
				if errors.Is(err, driver.ErrUnmarked) {
					outcome = ebbv1.Outcome_OUTCOME_REFUSED
				}
				b.report(&ebbv1.Result{Serial: d.Notice, NodeId: nodeID, Outcome: outcome, Detail: err.Error()})
			default:
				b.report(&ebbv1.Result{Serial: d.Notice, NodeId: nodeID, Outcome: ebbv1.Outcome_OUTCOME_DONE})
			}
		},
	}
}

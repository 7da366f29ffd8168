package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/history"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A wait polls, because a node's login gets no events. The interval doubles between these bounds.
const (
	firstPoll = 50 * time.Millisecond
	lastPoll  = time.Second
)

// progress returns when a request is no longer running, or when the wait is over.
func progress(ctx context.Context, c *call, q *ebbv1.ProgressQuery) (*ebbv1.RequestProgress, error) {
	wait := q.Wait.AsDuration()
	if wait < 0 || wait > maxWait {
		return nil, failf(http.StatusBadRequest, "wait must be from 0s to %s; ask again to wait longer", words.Duration(maxWait))
	}
	end := time.Now().Add(wait)
	for interval := firstPoll; ; interval = min(2*interval, lastPoll) {
		start := time.Now()
		p, err := c.progressNow(ctx, q.Id)
		if err != nil || p.State != ebbv1.RequestState_REQUEST_STATE_RUNNING || !time.Now().Before(end) {
			return p, err
		}
		// The status of a large request is slow to make, and the coordinator has other work.
		if !retry.Sleep(ctx, min(max(interval, 4*time.Since(start)), time.Until(end))) {
			return nil, ctx.Err()
		}
	}
}

func (c *call) progressNow(ctx context.Context, id string) (*ebbv1.RequestProgress, error) {
	reply, err := status(ctx, c, &ebbv1.StatusQuery{RequestId: id})
	if err != nil {
		return nil, err
	}
	p := &ebbv1.RequestProgress{RequestId: wire.RequestID(c.session.Caller, id), Accepted: reply.GetAccepted(), Rejected: reply.GetRejected()}
	revoked := false
	for _, d := range reply.Drains {
		if revoked = d.Revoked; d.Ending == nil || d.AwaitsStep != "" {
			p.Drains = append(p.Drains, d)
		} else {
			p.Endings = append(p.Endings, d.Ending)
		}
	}
	switch {
	case len(reply.Rolls) > 0:
		p.Roll, p.Endings = reply.Rolls[0], nil
	case p.Rejected != nil:
	case p.Accepted.GetKind() != ebbv1.RequestKind_REQUEST_KIND_DRAIN:
		return nil, failf(http.StatusNotFound, "no drain request or roll with the id %q was answered in the last seven days", id)
	case len(p.Drains) == 0 && len(p.Endings) < int(p.Accepted.Total):
		if revoked, err = c.addEarlierEndings(ctx, p, reply.Drains); err != nil {
			return nil, err
		}
	}
	p.State, p.Message = stateOf(p, revoked)
	p.Ended = new(p.State != ebbv1.RequestState_REQUEST_STATE_RUNNING && p.State != ebbv1.RequestState_REQUEST_STATE_HALTED)
	p.Complete = new(p.State == ebbv1.RequestState_REQUEST_STATE_COMPLETE)
	return p, nil
}

// addEarlierEndings reads from the events the endings that status no longer has, because their nodes have had later drains.
// It reports whether one of the request's completions has been revoked.
func (c *call) addEarlierEndings(ctx context.Context, p *ebbv1.RequestProgress, listed []*ebbv1.DrainStatus) (revoked bool, err error) {
	if wire.IsNode(c.session.Caller) {
		return false, failf(http.StatusGone, "the node has had a later drain, and a node's login cannot read the endings of earlier drains")
	}
	return retry.Do(ctx, func(ctx context.Context) (bool, error) {
		endings, revoked, err := history.Superseded(ctx, c.bus, p.Accepted, listed)
		if err == nil {
			p.Endings = append(p.Endings, endings...)
		}
		return len(revoked) > 0, err
	})
}

var rollStates = map[ebbv1.RollState]ebbv1.RequestState{
	ebbv1.RollState_ROLL_STATE_HALTED:    ebbv1.RequestState_REQUEST_STATE_HALTED,
	ebbv1.RollState_ROLL_STATE_COMPLETE:  ebbv1.RequestState_REQUEST_STATE_COMPLETE,
	ebbv1.RollState_ROLL_STATE_FAILED:    ebbv1.RequestState_REQUEST_STATE_FAILED,
	ebbv1.RollState_ROLL_STATE_CANCELLED: ebbv1.RequestState_REQUEST_STATE_CANCELLED,
}

// stateOf sums up a request. It is complete only if every node's completion has been seen.
// As with 'ebb wait', a revocation counts only for a request of one node, since the nodes of a larger one may be meant to return one by one.
func stateOf(p *ebbv1.RequestProgress, revoked bool) (ebbv1.RequestState, string) {
	if p.Roll != nil {
		return cmp.Or(rollStates[p.Roll.State], ebbv1.RequestState_REQUEST_STATE_RUNNING), "the roll is " + words.Enum(p.Roll.State)
	} else if p.Rejected != nil {
		return ebbv1.RequestState_REQUEST_STATE_REJECTED, "the request was rejected: " + p.Rejected.Cause
	}
	total := int(p.Accepted.Total)
	stepFailed := func(d *ebbv1.DrainStatus) bool {
		return d.AwaitsStep != "" && d.Blockers[0].Step != "" && !d.Blockers[0].WaitingHelps
	}
	if len(p.Drains) > 0 && !slices.ContainsFunc(p.Drains, func(d *ebbv1.DrainStatus) bool { return !stepFailed(d) }) {
		return ebbv1.RequestState_REQUEST_STATE_FAILED, p.Drains[0].Node.GetName() + " is empty, and " + p.Drains[0].Blockers[0].Message
	}
	if len(p.Drains) > 0 || len(p.Endings) < total {
		return ebbv1.RequestState_REQUEST_STATE_RUNNING, "the request has not ended on " + words.Count(cmp.Or(len(p.Drains), total-len(p.Endings)), "node")
	}
	incomplete := slices.DeleteFunc(slices.Clone(p.Endings), func(e *ebbv1.DrainEnded) bool { return e.Phase == ebbv1.Phase_PHASE_COMPLETE })
	describe := func(e *ebbv1.DrainEnded) string {
		return fmt.Sprintf("%s: %s: %s", e.Node.GetName(), words.Enum(e.Phase), e.Message)
	}
	switch failed := slices.IndexFunc(incomplete, func(e *ebbv1.DrainEnded) bool { return e.Phase != ebbv1.Phase_PHASE_CANCELLED }); {
	case failed >= 0:
		return ebbv1.RequestState_REQUEST_STATE_FAILED, describe(incomplete[failed])
	case len(incomplete) > 0:
		return ebbv1.RequestState_REQUEST_STATE_CANCELLED, describe(incomplete[0])
	case revoked && total == 1:
		return ebbv1.RequestState_REQUEST_STATE_REVOKED, "the drain completed, and the node has since been put back in service"
	default:
		return ebbv1.RequestState_REQUEST_STATE_COMPLETE, "the request completed on " + words.Count(total, "node")
	}
}

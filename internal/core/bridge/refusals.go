package bridge

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxBackOff is the longest wait between two tries of a stop, if only a try can show whether it would succeed.
	maxBackOff = 5 * time.Second
	// maxWatchedBackOff is the longest wait under a closed budget. It can be longer, because the watch shows when the budget opens.
	maxWatchedBackOff = 30 * time.Second
)

// backOff returns the wait after so many refusals in a row. It doubles each time, and is at least what the cluster asked for.
func backOff(refusals uint32, watched bool, asked time.Duration) time.Duration {
	limit := maxBackOff
	if watched {
		limit = maxWatchedBackOff
	}
	return max(min(retryDelay<<min(refusals-1, 10), limit), min(asked, rules.MaxRetryAfter))
}

// refusal is the cluster's last temporary refusal to stop one alloc. It outlasts the move, which may be withdrawn and committed again.
type refusal struct {
	err error
	// count is the number of refusals in a row. The last was given under the conditions in on, and holds until retryAt.
	count   uint32
	on      stopConditions
	retryAt time.Time
	// watched is set if a change of those conditions allows an earlier try.
	watched bool
}

// waits reports whether it is too soon to try the stop again. A forced stop never waits because an unforced one was refused.
func (r refusal) waits(on stopConditions, now time.Time) bool {
	return now.Before(r.retryAt) && on.forced == r.on.forced && (!r.watched || on.same(r.on))
}

// rememberRefusal stores the answer to a stop if that is a temporary refusal, and reports whether it is.
func (m *moves) rememberRefusal(on stopConditions, err error) bool {
	later, refused := errors.AsType[driver.LaterError](err)
	held := errors.Is(err, driver.ErrHeld)
	if !refused && !held {
		return false
	}
	count := m.refused[on.alloc.Id].count + 1
	m.refused[on.alloc.Id] = refusal{
		err: err, count: count, on: on, retryAt: m.Now.Add(backOff(count, held, later.After)), watched: held || on.budget != nil && !on.budget.Open,
	}
	return true
}

// noteRefusal writes on an alloc how the cluster answered an offer, and when the next one may be made.
func (m *moves) noteRefusal(allocID string, err error) {
	a := m.Mirror.Alloc(allocID)
	if a.GetState() != ebbv1.AllocState_ALLOC_STATE_HEALTHY || errors.Is(err, driver.ErrNoCapacity) {
		return
	}
	later, _ := errors.AsType[driver.LaterError](err)
	count := uint32(1)
	if d := m.State.Drain(a.NodeId); d != nil {
		count += rules.RefusalOf(d, a).GetCount()
	}
	retryAt := m.Now.Add(backOff(count, true, 0))
	if asked := m.refused[allocID].retryAt; asked.After(retryAt) {
		retryAt = asked
	}
	a = proto.CloneOf(a)
	a.Refusal = &ebbv1.Refusal{
		Message: words.Clip(cmp.Or(later.Answer, err.Error()), maxDetail), ByWebhook: later.ByWebhook,
		Count: count, RetryAt: timestamppb.New(retryAt),
	}
	m.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
}

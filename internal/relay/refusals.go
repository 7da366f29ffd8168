package relay

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxBackOff is the longest wait between two tries of a stop, when only a try can show that it would work.
	maxBackOff = 5 * time.Second
	// maxWatchedBackOff is the same under a closed budget, whose opening the watch shows.
	maxWatchedBackOff = 30 * time.Second
)

// backOff is the wait after so many refusals in a row. It doubles each time, and is at least what the cluster asked for.
func backOff(refusals uint32, watched bool, asked time.Duration) time.Duration {
	limit := maxBackOff
	if watched {
		limit = maxWatchedBackOff
	}
	return max(min(retryDelay<<min(refusals-1, 10), limit), min(asked, drain.MaxRetryAfter))
}

// noteRefusal writes on an alloc how the cluster answered an offer, and when the next one may be made.
func (b *Bridge) noteRefusal(allocID string, err error) {
	a := b.View.Alloc(allocID)
	if a.GetState() != ebbv1.AllocState_ALLOC_STATE_HEALTHY || errors.Is(err, cluster.ErrNoRoom) {
		return
	}
	later, _ := errors.AsType[cluster.LaterError](err)
	count := uint32(1)
	if d := b.Log.Drain(a.NodeId); d != nil {
		count += drain.RefusalOf(d, a).GetCount()
	}
	a = proto.CloneOf(a)
	a.Refusal = &ebbv1.Refusal{
		Message: words.Clip(cmp.Or(later.Answer, err.Error()), maxDetail), ByWebhook: later.ByWebhook,
		Count: count, RetryAt: timestamppb.New(b.Now.Add(backOff(count, true, later.After))),
	}
	b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
}

package store

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

// InspectRequests describes the stream of requests, which has just been looked up, for a coordinator whose stored cursor is this one.
func InspectRequests(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream, cursor uint64) (recovery.Requests, error) {
	info := stream.CachedInfo()
	r := recovery.Requests{CreatedAt: info.Created, ReadAt: info.TimeStamp, End: info.State.LastSeq}
	if info.State.Msgs == 0 {
		return r, nil
	}
	last, err := lastMessage(ctx, stream, streams.AnySubject, nil)
	if r.Last = last.Sequence; err != nil || info.State.FirstSeq > cursor {
		return r, err
	}
	err = streams.Scan(ctx, js, wire.Requests, nil, func(msg streams.Message) bool {
		if msg.Sequence <= cursor {
			r.Early = append(r.Early, recovery.Stamp{Sequence: msg.Sequence, At: msg.StoredAt})
		}
		return msg.Sequence < cursor
	})
	return r, err
}

package streams

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

// Lookup returns a stream, with its settings and state cached.
func Lookup(ctx context.Context, js jetstream.JetStream, stream wire.Stream) (jetstream.Stream, error) {
	s, err := retry(ctx, infoInterval, func(ctx context.Context) (jetstream.Stream, error) { return js.Stream(ctx, string(stream)) })
	if errors.Is(err, nats.ErrNoResponders) {
		err = jetstream.ErrJetStreamNotEnabled
	}
	if err != nil {
		return nil, fmt.Errorf("look up %s: %w", stream, err)
	}
	return s, nil
}

// Info returns a stream's settings and state.
func Info(ctx context.Context, js jetstream.JetStream, stream wire.Stream) (*jetstream.StreamInfo, error) {
	s, err := Lookup(ctx, js, stream)
	if err != nil {
		return nil, err
	}
	return s.CachedInfo(), nil
}

// AnySubject matches all of ebb's subjects. For ">", NATS looks only at the stream's last sequence, and finds nothing if that message is lost.
const AnySubject = "*.>"

// LastMessage returns the last message on a subject, which may have wildcards, or nil if there is none.
func LastMessage(ctx context.Context, stream jetstream.Stream, subject string) (*jetstream.RawStreamMsg, error) {
	msg, err := retry(ctx, infoInterval, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetLastMsgForSubject(ctx, subject)
	})
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, fmt.Errorf("read %s in %s: %w", subject, stream.CachedInfo().Config.Name, err)
	}
	return msg, nil
}

// SequenceAt returns the sequence before the first message that was stored at t or later, or the last sequence if there is none.
func SequenceAt(ctx context.Context, js jetstream.JetStream, stream wire.Stream, t time.Time) (uint64, error) {
	// nats.go has no call that gets a message by its time.
	var reply struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Sequence uint64 `json:"seq"`
		} `json:"message"`
	}
	subject := jetstream.DefaultAPIPrefix + "STREAM.MSG.GET." + string(stream)
	err := Permitted(ctx, js.Conn(), subject, func(ctx context.Context) error {
		msg, err := retry(ctx, infoInterval, func(ctx context.Context) (*nats.Msg, error) {
			return js.Conn().RequestWithContext(ctx, subject, fmt.Appendf(nil, `{"start_time":%q,"next_by_subj":">"}`, t.UTC().Format(time.RFC3339Nano)))
		})
		if err != nil {
			return err
		}
		return json.Unmarshal(msg.Data, &reply)
	})
	switch {
	case err != nil:
	case reply.Error == nil:
		return reply.Message.Sequence - 1, nil
	case reply.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound:
		err = reply.Error
	default:
		info, err := Info(ctx, js, stream)
		if err != nil {
			return 0, err
		}
		return info.State.LastSeq, nil
	}
	return 0, fmt.Errorf("look up a time in %s: %w", stream, err)
}

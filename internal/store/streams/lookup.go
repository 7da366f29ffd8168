package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

// Lookup returns a stream, with its settings and state cached.
func Lookup(ctx context.Context, js jetstream.JetStream, stream wire.Stream) (jetstream.Stream, error) {
	s, err := retry(ctx, infoInterval, func(ctx context.Context) (jetstream.Stream, error) { return js.Stream(ctx, string(stream)) })
	if err != nil {
		return nil, fmt.Errorf("look up %s: %w", stream, err)
	}
	return s, nil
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

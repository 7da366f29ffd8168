package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// CheckFormat returns an error if either stream has a newer format. A follower would notice too late, since it reads its head last, and its service
// may have written to the other stream by then.
func CheckFormat(ctx context.Context, js jetstream.JetStream) error {
	log, mirror := &ebbv1.LogRecord{}, &ebbv1.MirrorRecord{}
	return cmp.Or(
		readLast(ctx, js, wire.Log, wire.LogSubject(log), log), checkFormat(wire.Log, log.GetHead().GetLease()),
		readLast(ctx, js, wire.Mirror, wire.MirrorSubject(mirror), mirror), checkFormat(wire.Mirror, mirror.GetHead().GetLease()),
	)
}

func checkFormat(stream wire.Stream, headLease *ebbv1.Lease) error {
	if headLease.GetFormat() > lease.Format {
		return fmt.Errorf("open %s: %w: its format is %d, and this release reads up to %d", stream, ErrNewerFormat, headLease.Format, lease.Format)
	}
	return nil
}

// readLast leaves m empty if the subject has no message.
func readLast(ctx context.Context, js jetstream.JetStream, stream wire.Stream, subject string, m proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, streams.RequestTimeout)
	defer cancel()
	s, err := js.Stream(ctx, string(stream))
	if err != nil {
		return fmt.Errorf("look up %s: %w", stream, err)
	}
	msg, err := s.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read %s: %w", subject, err)
	}
	return proto.Unmarshal(msg.Data, m)
}

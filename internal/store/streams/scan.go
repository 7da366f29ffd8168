package streams

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

// Scan calls visit with each stored message on these subjects, or on all, until it returns false or there are no more.
func Scan(ctx context.Context, js jetstream.JetStream, stream wire.Stream, subjects []string, visit func(Message) bool) error {
	reader, err := Read(ctx, js, stream, 0, subjects...)
	if err != nil {
		return err
	}
	defer reader.Close()
	for more := reader.Backlog > 0; more; {
		// A message that was counted as pending may have been removed since.
		soon, cancel := context.WithTimeout(ctx, RequestTimeout)
		msg, err := reader.Next(soon)
		if cancel(); err != nil {
			return err
		}
		more = visit(msg) && msg.Pending > 0
	}
	return nil
}

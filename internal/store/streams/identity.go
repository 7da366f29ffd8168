package streams

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

// StateID returns a text that tells one ebb's stored state from another's. It is the time at which the log was created.
func StateID(ctx context.Context, js jetstream.JetStream) (string, error) {
	info, err := Info(ctx, js, wire.Log)
	if err != nil {
		return "", err
	}
	return info.Created.UTC().Format(time.RFC3339Nano), nil
}

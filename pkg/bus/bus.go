// Package bus speaks to ebb over NATS JetStream in typed messages: it stores
// requests, asks for status, and reads events. The messages are in package ebbv1.
package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Bus is ebb's streams on one NATS connection. It is safe for concurrent use.
type Bus struct {
	js jetstream.JetStream
}

// Open returns the bus on nc, and creates ebb's streams if nobody has yet.
func Open(ctx context.Context, nc *nats.Conn) (*Bus, error) {
	js, err := wire.Open(ctx, nc)
	if err != nil {
		return nil, err
	}
	return &Bus{js: js}, nil
}

// Publish stores one of the coordinator's inputs on its subject: a DrainRequest,
// CancelRequest or RestoreRequest, or a watcher's AllocProposal, AllocsMigrated,
// NodesChanged or NodesDue. Success means only that it is stored; a request is
// answered by an event. After an error, send it again with the same id.
func (b *Bus) Publish(ctx context.Context, input proto.Message) error {
	subject, ok := inputSubject(input)
	if !ok {
		return fmt.Errorf("publish: the coordinator does not take a %T", input)
	}
	data, err := proto.Marshal(input)
	if err == nil {
		_, err = b.js.Publish(ctx, string(subject), data)
	}
	if err != nil {
		return fmt.Errorf("publish %s: %w", subject, err)
	}
	return nil
}

// ErrNoCoordinator means that no coordinator is leading at the moment.
var ErrNoCoordinator = errors.New("no coordinator is answering")

// Status asks the leading coordinator where drains stand. It returns one page.
func (b *Bus) Status(ctx context.Context, query *ebbv1.StatusQuery) (*ebbv1.StatusReply, error) {
	data, err := proto.Marshal(query)
	if err != nil {
		return nil, fmt.Errorf("ask %s: %w", DrainStatus, err)
	}
	msg, err := b.js.Conn().RequestWithContext(ctx, string(DrainStatus), data)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, ErrNoCoordinator
	}
	reply := &ebbv1.StatusReply{}
	if err == nil {
		err = proto.Unmarshal(msg.Data, reply)
	}
	if err != nil {
		return nil, fmt.Errorf("ask %s: %w", DrainStatus, err)
	}
	return reply, nil
}

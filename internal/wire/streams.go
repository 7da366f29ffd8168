package wire

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Stream is the name of one of ebb's streams.
type Stream string

// Requests and the two kinds of watcher message are kept apart, so that a flood of
// one cannot hold up another.
const (
	Requests Stream = "EBB_REQUESTS"
	Allocs   Stream = "EBB_ALLOCS"
	Nodes    Stream = "EBB_NODES"
	Mirror   Stream = "EBB_MIRROR"
	Log      Stream = "EBB_LOG"
)

const (
	// Retention is how long events, request ids and ended drains are kept.
	Retention = 7 * 24 * time.Hour
	// MaxPayload is the most that ebb puts in a message: NATS's default limit, less room for headers.
	MaxPayload = 1<<20 - 16<<10
)

func streamConfigs() []jetstream.StreamConfig {
	// Watchers repeat themselves, so old messages are worth nothing.
	watcher := func(name Stream, subjects ...string) jetstream.StreamConfig {
		return jetstream.StreamConfig{Name: string(name), Subjects: subjects, MaxAge: time.Minute, MaxBytes: 64 << 20}
	}
	// No age or size limit: it would drop live state. Events and tombstones have their own TTL.
	state := func(name Stream, subjects ...string) jetstream.StreamConfig {
		return jetstream.StreamConfig{
			Name: string(name), Subjects: subjects, MaxMsgsPerSubject: 1, AllowAtomicPublish: true, AllowMsgTTL: true,
		}
	}
	log := state(Log, statePrefix+">", eventPrefix+">")
	log.RePublish = &jetstream.RePublish{Source: eventPrefix + "*.*.*", Destination: "{{wildcard(1)}}.{{wildcard(2)}}"}
	return []jetstream.StreamConfig{
		// The coordinator purges what it has answered. When full, it refuses rather than forgets.
		{
			Name: string(Requests), Subjects: []string{DrainRequest, DrainCancel, NodeRestore},
			MaxBytes: 256 << 20, Discard: jetstream.DiscardNew,
		},
		watcher(Allocs, AllocProposal, AllocMigrated),
		watcher(Nodes, NodeChanged, NodeDeadline),
		state(Mirror, mirrorPrefix+">"),
		log,
	}
}

// Open returns JetStream on nc, having created any of ebb's streams that is missing.
func Open(ctx context.Context, nc *nats.Conn) (jetstream.JetStream, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	for _, config := range streamConfigs() {
		_, err := js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			_, err = js.CreateStream(ctx, config)
		}
		if errors.Is(err, nats.ErrNoResponders) {
			err = jetstream.ErrJetStreamNotEnabled
		}
		if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil, fmt.Errorf("open stream %s: %w", config.Name, err)
		}
	}
	return js, nil
}

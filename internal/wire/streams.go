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
	// Events is a copy of the log's events under their public subjects. Each account has one.
	Events Stream = "EBB_EVENTS"
)

const (
	// Retention is how long events, request ids and ended drains are kept.
	Retention = 7 * 24 * time.Hour
	// MaxRejections is how many rejections the log keeps. Junk costs nothing to send, so time alone is no bound.
	MaxRejections = 10_000
	// maxCopies is how many events of each subject a copy keeps. NATS cannot limit the rejections
	// alone, so it is also enough for a week in which 10,000 nodes are drained every day.
	maxCopies = 100_000
	// MaxIDBytes is the longest that the id of a request may be.
	MaxIDBytes = 256
	// MaxPayload is the most that ebb puts in a message: NATS's default limit, less room for headers.
	MaxPayload = 1<<20 - 16<<10
)

func streamConfigs() []jetstream.StreamConfig {
	// Watchers repeat themselves, so old messages are worth nothing.
	watcher := func(name Stream, subjects ...string) jetstream.StreamConfig {
		return jetstream.StreamConfig{Name: string(name), Subjects: subjects, MaxAge: time.Minute, MaxBytes: 64 << 20}
	}
	// No age or size limit: it would drop live state. Events, answers and tombstones have their own TTL.
	state := func(name Stream, subjects ...string) jetstream.StreamConfig {
		return jetstream.StreamConfig{
			Name: string(name), Subjects: subjects, MaxMsgsPerSubject: 1, AllowAtomicPublish: true, AllowMsgTTL: true,
			// If someone sets a size all the same, it refuses commits.
			Discard: jetstream.DiscardNew,
		}
	}
	log := state(Log, statePrefix+">", eventPrefix+">", answerPrefix+">")
	log.RePublish = &jetstream.RePublish{Source: storedEvents, Destination: publicEvents}
	mirror := state(Mirror, mirrorPrefix+">")
	mirror.FirstSeq = FirstSequence(time.Now())
	return []jetstream.StreamConfig{
		// The coordinator purges what it has answered. When full, it refuses rather than forgets.
		{
			Name: string(Requests), Subjects: []string{DrainRequest, DrainCancel, NodeRestore, DrainPause, DrainResume},
			MaxBytes: 256 << 20, Discard: jetstream.DiscardNew,
		},
		watcher(Allocs, AllocProposal, AllocMigrated),
		watcher(Nodes, NodeChanged, NodeDeadline),
		mirror,
		log,
		eventsConfig(nil),
	}
}

// FirstSequence is where a mirror that is made at now begins: past any that was deleted before it.
// If sequences came again, the fence could let through a commit that was meant for the old mirror.
func FirstSequence(now time.Time) uint64 { return uint64(max(now.UnixMicro(), 1)) }

// eventsConfig has no subjects of its own, so nobody can write to it.
func eventsConfig(logAt *jetstream.ExternalStream) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: string(Events), MaxAge: Retention, MaxMsgsPerSubject: maxCopies, DenyDelete: true, DenyPurge: true,
		Sources: []*jetstream.StreamSource{{
			Name: string(Log), External: logAt,
			SubjectTransforms: []jetstream.SubjectTransformConfig{{Source: storedEvents, Destination: publicEvents}},
		}},
	}
}

// The subjects of events in the log, and what they become.
const (
	storedEvents = eventPrefix + "*.*.*"
	publicEvents = "{{wildcard(1)}}.{{wildcard(2)}}"
)

// Open returns JetStream on nc, having created any of ebb's streams that is missing.
// Unless replicas is 0, it also gives each stream that many.
func Open(ctx context.Context, nc *nats.Conn, replicas int) (jetstream.JetStream, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	for _, config := range streamConfigs() {
		config.Replicas = replicas
		info, err := Info(ctx, js, Stream(config.Name))
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			err = Permitted(ctx, nc, jetstream.DefaultAPIPrefix+"STREAM.CREATE."+config.Name, func(ctx context.Context) error {
				_, err := js.CreateStream(ctx, config)
				return err
			})
		case err != nil:
			return nil, err
		case replicas != 0 && replicas != info.Config.Replicas:
			info.Config.Replicas = replicas
			_, err = js.UpdateStream(ctx, info.Config)
		}
		if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil, fmt.Errorf("set up stream %s: %w", config.Name, err)
		}
	}
	return js, nil
}

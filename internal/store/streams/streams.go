// Package streams sets up ebb's JetStream streams and reads them. Unlike package store it knows no state, so the client can use it.
package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/wire"
)

func streamConfigs() []jetstream.StreamConfig {
	// Watchers repeat their reports, so old messages need not be kept.
	watcher := func(name wire.Stream, subjects ...string) jetstream.StreamConfig {
		return jetstream.StreamConfig{Name: string(name), Subjects: subjects, MaxAge: time.Minute, MaxBytes: 64 << 20}
	}
	// These streams have no limit on age or size, which would drop live state. Events, answers and tombstones have their own TTL.
	state := func(name wire.Stream, subjects ...string) jetstream.StreamConfig {
		return jetstream.StreamConfig{
			Name: string(name), Subjects: subjects, MaxMsgsPerSubject: 1, AllowAtomicPublish: true, AllowMsgTTL: true,
			// If someone sets a size limit anyway, the stream refuses commits and keeps what it has.
			Discard: jetstream.DiscardNew,
		}
	}
	log := state(wire.Log, wire.StatePrefix+">", wire.EventPrefix+">", wire.AnswerPrefix+">")
	log.RePublish = &jetstream.RePublish{Source: storedEvents, Destination: publicEvents}
	mirror := state(wire.Mirror, wire.MirrorPrefix+">")
	mirror.FirstSeq = FirstSequence(time.Now())
	requests := slices.Clone(wire.RequestSubjects)
	for _, subject := range wire.RequestSubjects {
		requests = append(requests, wire.FromAnyone(subject))
	}
	return []jetstream.StreamConfig{
		// The coordinator purges the requests that it has answered. A full stream refuses new requests, and drops no old ones.
		{
			Name: string(wire.Requests), Subjects: requests,
			MaxBytes: 256 << 20, Discard: jetstream.DiscardNew,
		},
		watcher(wire.Allocs, wire.AllocProposal, wire.AllocMigrated),
		watcher(wire.Nodes, wire.NodeChanged, wire.NodeDeadline),
		mirror,
		log,
		eventsConfig(),
	}
}

// FirstSequence returns the first sequence for a mirror that is created at now. It is above every sequence of a mirror that was deleted earlier. If
// sequences were reused, the fence could accept a commit that was meant for the old mirror.
func FirstSequence(now time.Time) uint64 { return uint64(max(now.UnixMicro(), 1)) }

// eventsConfig has no subjects of its own, so nobody can write to it.
func eventsConfig() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: string(wire.Events), MaxAge: limits.Retention, MaxMsgsPerSubject: limits.MaxCopies, DenyDelete: true, DenyPurge: true,
		Sources: []*jetstream.StreamSource{{
			Name:              string(wire.Log),
			SubjectTransforms: []jetstream.SubjectTransformConfig{{Source: storedEvents, Destination: publicEvents}},
		}},
	}
}

// These are the pattern of the events' subjects in the log, and the transform to their public subjects.
const (
	storedEvents = wire.EventPrefix + "*.*.*"
	publicEvents = "{{wildcard(1)}}.{{wildcard(2)}}"
)

// Open returns JetStream on nc, having created any of ebb's streams that is missing.
// Unless replicas is 0, it also gives each stream that many.
func Open(ctx context.Context, nc *nats.Conn, replicas int) (jetstream.JetStream, error) {
	if err := checkVersion(nc.ConnectedServerVersion()); err != nil {
		return nil, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	for _, config := range streamConfigs() {
		config.Replicas = replicas
		info, err := Info(ctx, js, wire.Stream(config.Name))
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			err = Permitted(ctx, nc, jetstream.DefaultAPIPrefix+"STREAM.CREATE."+config.Name, func(ctx context.Context) error {
				return create(ctx, js, config)
			})
		case err != nil:
			return nil, err
		case replicas != 0 && replicas != info.Config.Replicas || len(added(config, info.Config)) > 0:
			info.Config.Replicas, info.Config.Subjects = cmp.Or(replicas, info.Config.Replicas), append(info.Config.Subjects, added(config, info.Config)...)
			_, err = js.UpdateStream(ctx, info.Config)
		}
		if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil, fmt.Errorf("set up stream %s: %w", config.Name, err)
		}
	}
	return js, nil
}

// added returns the subjects that a stream lacks because an earlier release created it.
func added(wanted, existing jetstream.StreamConfig) []string {
	return slices.DeleteFunc(slices.Clone(wanted.Subjects), func(subject string) bool { return slices.Contains(existing.Subjects, subject) })
}

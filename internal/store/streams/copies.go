package streams

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/wire"
)

// Roles lists the users for other services. Each may do more than the one before it.
var Roles = []string{"observer", "requester", "operator"}

// Copies is the stream EBB_EVENTS in ebb's own account, and in each role's account that the server has.
type Copies struct {
	own jetstream.Stream
	// all begins with ebb's own copy.
	all []eventCopy
}

type eventCopy struct {
	js   jetstream.JetStream
	role string
	info *jetstream.StreamInfo
	// diverged is set if the stream read the log in another way than ebb's own copy, and that copy has been created since.
	diverged bool
}

// OpenCopies gives each role's account a copy of the events that reads the log as ebb's own copy does, and has as many replicas.
// The subjects by which the accounts reach each other are in natsd's accounts.conf.
func OpenCopies(ctx context.Context, js jetstream.JetStream) (*Copies, error) {
	own, err := Lookup(ctx, js, wire.Events)
	if err != nil {
		return nil, err
	}
	c := &Copies{own: own, all: []eventCopy{{js: js, info: own.CachedInfo()}}}
	for _, role := range Roles {
		if err := c.openRole(ctx, js.Conn(), role); err != nil && !errors.Is(err, nats.ErrNoResponders) {
			return nil, fmt.Errorf("set up stream %s for the %s: %w", wire.Events, role, err)
		}
	}
	return c, nil
}

// openRole learns a stream's state by creating it again, since a role's account exports no other way to read it.
func (c *Copies) openRole(ctx context.Context, nc *nats.Conn, role string) error {
	js, err := jetstream.NewWithAPIPrefix(nc, "ebb.role."+role)
	if err != nil {
		return err
	}
	own, config := c.own.CachedInfo(), eventsConfig()
	if len(own.Config.Sources) > 0 {
		config.Sources[0] = new(*own.Config.Sources[0])
	}
	// No client may name a subject under $JS as its reply subject.
	config.Sources[0].External = &jetstream.ExternalStream{APIPrefix: "$JS.EBB.API", DeliverPrefix: "$JS.EBB.COPY." + role}
	config.Replicas = own.Config.Replicas
	opened, err := retry(ctx, createInterval, func(ctx context.Context) (eventCopy, error) {
		config := config
		stream, err := js.CreateStream(ctx, config)
		if needsMaxBytes(err) {
			config.MaxBytes = roleCopyBytes
			stream, err = js.CreateStream(ctx, config)
		}
		differed := errors.Is(err, jetstream.ErrStreamNameAlreadyInUse)
		if differed {
			stream, err = js.UpdateStream(ctx, config)
		}
		if err != nil {
			return eventCopy{}, err
		}
		return eventCopy{js, role, stream.CachedInfo(), differed && own.Created.After(stream.CachedInfo().Created)}, nil
	})
	if err == nil {
		c.all = append(c.all, opened)
	}
	return err
}

// Last returns the log sequence of the last event in ebb's own copy, and when the copy stored it. Both are zero if it has none.
func (c *Copies) Last(ctx context.Context) (sequence uint64, at time.Time, err error) {
	msg, err := LastMessage(ctx, c.own, AnySubject)
	if err != nil || msg == nil {
		return 0, at, err
	}
	sequence, err = origin(msg)
	return sequence, msg.Time, err
}

// origin returns the log sequence of a copied event. The header has the name of the source stream, and then the sequence in it.
func origin(msg *jetstream.RawStreamMsg) (uint64, error) {
	_, rest, _ := strings.Cut(msg.Header.Get("Nats-Stream-Source"), " ")
	number, _, _ := strings.Cut(rest, " ")
	sequence, err := strconv.ParseUint(number, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("read the origin of message %d in %s: %w", msg.Sequence, wire.Events, err)
	}
	return sequence, nil
}

// Reached returns the log sequence that every role's copy has reached, or limit if that is lower. A role's copy is taken to be where ebb's own was
// when it had stored as many events.
func (c *Copies) Reached(ctx context.Context, limit uint64) (uint64, error) {
	for _, e := range c.all[1:] {
		if stored := e.info.State.LastSeq; stored == 0 || stored >= c.all[0].info.State.LastSeq {
			continue
		}
		msg, err := retry(ctx, infoInterval, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
			return c.own.GetMsg(ctx, e.info.State.LastSeq)
		})
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			continue
		} else if err != nil {
			return 0, fmt.Errorf("read %s: %w", wire.Events, err)
		}
		sequence, err := origin(msg)
		if err != nil {
			return 0, err
		}
		limit = min(limit, sequence)
	}
	return limit, nil
}

const (
	// copyDelay is more than NATS takes to copy an event when the copy has no backlog.
	copyDelay = time.Second
	// createdTogether is how far apart two copies can have been created, and still have begun with the same event.
	createdTogether = time.Hour
)

// LogEnd is what a coordinator has found at the end of the log.
type LogEnd struct {
	Sequence uint64
	// LastAt is when the log's last message was stored, and ReadAt when the log was read.
	LastAt, ReadAt time.Time
	// Damaged is set if the log is known to have lost messages. Uncopied is set if it has events that ebb's own copy lacks.
	Damaged, Uncopied bool
}

// Ahead reports whether a copy may wait for a sequence beyond the end of the log, and so would skip the next events.
//
// NATS does not tell a copy's position in the log. A copy that is ahead has stored an event after the log's last message, but so has one that
// catches up after an outage. If the log is whole, only a copy that also has more events than ebb's own can be ahead.
func (c *Copies) Ahead(end LogEnd) bool {
	own, lastAt := c.all[0].info, end.LastAt
	if !end.Damaged {
		lastAt = lastAt.Add(copyDelay)
	}
	return slices.ContainsFunc(c.all, func(e eventCopy) bool {
		startsLater := slices.ContainsFunc(e.info.Config.Sources, func(s *jetstream.StreamSource) bool { return s.OptStartSeq > end.Sequence+1 })
		storedLater := e.info.State.Msgs > 0 && e.info.State.LastTime.After(lastAt) && end.ReadAt.After(lastAt)
		mayHaveMore := !end.Uncopied && (e.info.State.LastSeq > own.State.LastSeq || e.info.Created.Sub(own.Created) > createdTogether)
		return e.diverged || startsLater || storedLater && (end.Damaged || mayHaveMore)
	})
}

// Restart makes every copy continue after this sequence of the log. The copies keep their events and their consumers.
//
// NATS remembers a source's position under a name that includes its subject transform. So the transform gets a new spelling with the same result: it
// splits the event's name at a text that no name contains. That text depends only on what is stored, so two coordinators make the same change.
func (c *Copies) Restart(ctx context.Context, after uint64) error {
	var latest int64
	for _, e := range c.all {
		latest = max(latest, e.info.State.LastTime.UnixMicro())
	}
	for _, e := range c.all {
		config, source := e.info.Config, eventsConfig().Sources[0]
		if e.role != "" {
			source.External = config.Sources[0].External
		}
		source.OptStartSeq, source.SubjectTransforms[0].Destination = after+1, fmt.Sprintf("{{wildcard(1)}}.{{split(2,%d-%d)}}", latest, after)
		config.Sources = []*jetstream.StreamSource{source}
		if _, err := retry(ctx, createInterval, func(ctx context.Context) (jetstream.Stream, error) { return e.js.UpdateStream(ctx, config) }); err != nil {
			return fmt.Errorf("make %s continue from the end of %s: %w", wire.Events, wire.Log, err)
		}
	}
	return nil
}

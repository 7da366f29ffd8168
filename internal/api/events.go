package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The events that the API adds to ebb's own.
const (
	streamLost  = "stream.lost"
	streamEnded = "stream.ended"
)

const (
	lastEventHeader = "Last-Event-ID"
	// keepAlive is under the idle timeout of common proxies.
	keepAlive = 15 * time.Second
)

// position is an event's id. Each account has its own stream of events, and a stream can be replaced, so a sequence alone would not do.
type position struct {
	// stream is the time at which the stream was created.
	stream   string
	sequence uint64
}

func (p position) String() string { return fmt.Sprint(p.stream, "-", p.sequence) }

// resume returns the position after which to read, given the client's last id. It also returns what was lost since that id, if anything.
func resume(id string, info *jetstream.StreamInfo) (position, *ebbv1.StreamNotice, error) {
	oldest := position{strconv.FormatInt(info.Created.UnixMicro(), 36), max(info.State.FirstSeq, 1) - 1}
	stream, number, _ := strings.Cut(id, "-")
	sequence, err := strconv.ParseUint(number, 10, 64)
	switch {
	case id == "":
		return position{oldest.stream, info.State.LastSeq}, nil, nil
	case id == "0":
		return oldest, nil, nil
	case err != nil:
		return position{}, nil, failf(http.StatusBadRequest, "%q is neither the id of an event nor 0", words.Clip(id, 100))
	case stream != oldest.stream || sequence > info.State.LastSeq:
		return oldest, &ebbv1.StreamNotice{Message: "the id is from another role, or the stored events have been replaced; all stored events follow"}, nil
	case sequence < oldest.sequence:
		return oldest, lost(oldest.sequence - sequence), nil
	default:
		return position{stream, sequence}, nil, nil
	}
}

func lost(count uint64) *ebbv1.StreamNotice {
	return &ebbv1.StreamNotice{Lost: count, Message: "ebb no longer has " + words.Count(int(count), "event") + " that came before the next"}
}

// events streams the events of the caller's account. It reads every subject, because only then does a gap in the sequence mean a loss.
func events(ctx context.Context, c *call, q *ebbv1.EventsQuery) error {
	if i := slices.IndexFunc(q.Subject, func(s string) bool { return !wire.IsEvent(s) }); i >= 0 {
		return failf(http.StatusBadRequest, "%q is not the subject of an event", words.Clip(q.Subject[i], 100))
	} else if wire.IsNode(c.session.Caller) {
		return failf(http.StatusForbidden, "a node's login cannot read events")
	} else if !c.limits.streams.TryAcquire(1) {
		return failf(http.StatusServiceUnavailable, "the API has %d streams of events, which is the limit", maxStreams)
	}
	defer c.limits.streams.Release(1)
	out := &eventWriter{w: c.w}
	reader, loss, err := c.openEvents(ctx, cmp.Or(c.r.Header.Get(lastEventHeader), q.After), &out.at)
	if err != nil {
		return err
	}
	defer reader.Close()

	// nginx would otherwise hold events back.
	c.w.Header().Set("X-Accel-Buffering", "no")
	writeHeader(c.w, http.StatusOK, "text/event-stream")
	if loss != nil {
		err = out.send(streamLost, loss)
	} else {
		err = out.sendPosition()
	}
	for err == nil {
		err = out.relay(ctx, reader, q.Subject)
	}
	if c.session.NATS.IsClosed() {
		err = weblogin.ErrDisconnected
	}
	_ = out.send(streamEnded, &ebbv1.StreamNotice{Message: err.Error()})
	return nil
}

func (c *call) openEvents(ctx context.Context, lastID string, at *position) (_ *streams.Reader, loss *ebbv1.StreamNotice, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	js, err := jetstream.New(c.session.NATS)
	if err != nil {
		return nil, nil, err
	}
	info, err := streams.Info(ctx, js, wire.Events)
	if err == nil {
		*at, loss, err = resume(lastID, info)
	}
	if err != nil {
		return nil, nil, err
	}
	reader, err := streams.Read(ctx, js, wire.Events, at.sequence)
	return reader, loss, err
}

// eventWriter writes server-sent events.
type eventWriter struct {
	w http.ResponseWriter
	// at is the last event that was read, whether or not the client wanted it.
	at      position
	written time.Time
}

// relay passes on the next event, or tells the client its position if nothing has been written for a while.
func (e *eventWriter) relay(ctx context.Context, reader *streams.Reader, subjects []string) error {
	waiting, cancel := context.WithDeadline(ctx, e.written.Add(keepAlive))
	defer cancel()
	msg, err := reader.Next(waiting)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return e.sendPosition()
	} else if err != nil {
		return err
	}
	if gap := msg.Sequence - e.at.sequence - 1; gap > 0 {
		e.at.sequence += gap
		if err := e.send(streamLost, lost(gap)); err != nil {
			return err
		}
	}
	e.at.sequence = msg.Sequence
	subject, event, err := wire.DecodeEvent(msg.Subject, msg.Data)
	switch {
	case len(subjects) > 0 && !slices.Contains(subjects, msg.Subject):
		return nil
	case err != nil || event == nil:
		return e.send(streamLost, &ebbv1.StreamNotice{Lost: 1, Message: "this release cannot read an event on " + msg.Subject})
	default:
		return e.send(subject, event)
	}
}

func (e *eventWriter) send(name string, m proto.Message) error {
	data, err := wire.CompactJSON(m)
	if err != nil {
		return err
	}
	return e.write(fmt.Sprintf("event: %s\ndata: %s\n", name, data))
}

// sendPosition writes an id with no event. A client that reconnects then misses nothing, even if it has had no event yet.
func (e *eventWriter) sendPosition() error { return e.write("") }

func (e *eventWriter) write(fields string) error {
	control := http.NewResponseController(e.w)
	e.written = time.Now()
	_ = control.SetWriteDeadline(e.written.Add(ioTimeout))
	_, err := fmt.Fprintf(e.w, "id: %s\n%s\n", e.at, fields)
	return cmp.Or(err, control.Flush())
}

package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	lagInterval = 5 * time.Second
	// tidyInterval is how often the other accounts' event streams are checked.
	tidyInterval = time.Minute
)

// inputs reads the coordinator's three input streams. Requests are read from the log's
// cursor. Watchers repeat whatever still matters, so their streams are read from the end.
type inputs struct {
	stream   jetstream.Stream // of requests
	log      jetstream.Stream
	requests *streams.Reader
	watchers []*streams.Reader
	// answered is the stored request cursor.
	answered atomic.Uint64
	// advanced is signalled when answered has changed.
	advanced chan struct{}
	meters   *metrics.Coordinator
}

// open creates the readers. The caller closes the inputs, also after an error.
func (in *inputs) open(ctx context.Context, js jetstream.JetStream, loop *coordinator.Loop) (opened coordinator.InputsOpened, err error) {
	mirror, err := streams.Info(ctx, js, wire.Mirror)
	if err != nil {
		return opened, err
	}
	if in.stream, err = js.Stream(ctx, string(wire.Requests)); err != nil {
		return opened, fmt.Errorf("look up %s: %w", wire.Requests, err)
	}
	if in.log, err = js.Stream(ctx, string(wire.Log)); err != nil {
		return opened, fmt.Errorf("look up %s: %w", wire.Log, err)
	}
	opened.MirrorEnd = mirror.State.LastSeq
	if opened.Requests, err = store.InspectRequests(ctx, js, in.stream, loop.Head().GetRequestCursor()); err != nil {
		return opened, err
	}
	in.answered.Store(opened.Requests.Resume(loop.Head()).RequestCursor)
	if in.requests, err = streams.Read(ctx, js, wire.Requests, in.answered.Load()); err != nil {
		return opened, err
	}
	for _, stream := range []wire.Stream{wire.Allocs, wire.Nodes} {
		info, err := streams.Info(ctx, js, stream)
		if err != nil {
			return opened, err
		}
		reader, err := streams.Read(ctx, js, stream, info.State.LastSeq)
		if err != nil {
			return opened, err
		}
		in.watchers = append(in.watchers, reader)
	}
	return opened, nil
}

func (in *inputs) close() {
	if in == nil {
		return
	}
	if in.requests != nil {
		in.requests.Close()
	}
	for _, reader := range in.watchers {
		reader.Close()
	}
}

// start begins to deliver requests and reports.
func (in *inputs) start(ctx context.Context, s *service.Session) (<-chan coordinator.RequestRead, <-chan coordinator.Report) {
	requests, reports := make(chan coordinator.RequestRead, 16), make(chan coordinator.Report, 256)
	s.Go(func() error { return in.readRequests(ctx, requests) })
	for _, reader := range in.watchers {
		s.Go(func() error { return in.readReports(ctx, s, reader, reports) })
	}
	s.Go(func() error { return in.maintain(ctx, s) })
	s.Go(func() error { return in.purge(ctx) })
	return requests, reports
}

func (in *inputs) readRequests(ctx context.Context, requests chan<- coordinator.RequestRead) error {
	for {
		msg, err := in.requests.Next(ctx)
		if err != nil {
			return err
		}
		origin := wire.OriginOf(msg.Subject, msg.Header.Get(wire.DirectHeader))
		request := coordinator.RequestRead{
			Subject: origin.Subject, Caller: origin.Caller, Refusal: origin.Err,
			Sequence: msg.Sequence, StoredAt: msg.StoredAt, Body: wire.BodyOf(msg.Header.Get("Content-Type"), msg.Data),
		}
		if err := store.Send(ctx, requests, request); err != nil {
			return err
		}
	}
}

var reportTypes = map[string]proto.Message{
	wire.AllocProposal: (*ebbv1.AllocProposal)(nil),
	wire.AllocMigrated: (*ebbv1.AllocsMigrated)(nil),
	wire.NodeChanged:   (*ebbv1.NodesChanged)(nil),
	wire.NodeDeadline:  (*ebbv1.NodesDue)(nil),
}

func (in *inputs) readReports(ctx context.Context, s *service.Session, reader *streams.Reader, reports chan<- coordinator.Report) error {
	for {
		msg, err := reader.Next(ctx)
		if err != nil {
			return err
		}
		in.meters.Lag(reader.Stream(), msg.Pending)
		kind, known := reportTypes[msg.Subject]
		if !known {
			continue
		}
		report := coordinator.Report{Message: kind.ProtoReflect().New().Interface(), At: s.Now()}
		if err := proto.Unmarshal(msg.Data, report.Message); err != nil {
			s.Log.Warn().Err(err).Str("subject", msg.Subject).Msg("skipped a message that does not decode")
			continue
		}
		if msg.Subject == wire.NodeDeadline {
			if report.LastCancel, err = in.lastCancel(ctx); err != nil {
				return err
			}
		}
		if err := store.Send(ctx, reports, report); err != nil {
			return err
		}
	}
}

// lastCancel returns the sequence of the last cancel or pause, which a deadline has to wait for. Other requests do not delay a deadline.
func (in *inputs) lastCancel(ctx context.Context) (uint64, error) {
	subjects := []string{wire.DrainCancel, wire.DrainPause, wire.FromAnyone(wire.DrainCancel), wire.FromAnyone(wire.DrainPause)}
	last := make([]uint64, len(subjects))
	var group errgroup.Group
	for i, subject := range subjects {
		group.Go(func() error {
			msg, err := in.stream.GetLastMsgForSubject(ctx, subject)
			if err == nil {
				last[i] = msg.Sequence
			} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
				return fmt.Errorf("look for %s in %s: %w", subject, wire.Requests, err)
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.Max(last), err
}

// maintain does the housekeeping that no drain waits for.
func (in *inputs) maintain(ctx context.Context, s *service.Session) error {
	lag, tidy := time.NewTicker(lagInterval), time.NewTicker(tidyInterval)
	defer lag.Stop()
	defer tidy.Stop()
	for {
		select {
		case <-lag.C:
			info, err := streams.Info(ctx, s.JS, wire.Requests)
			if err != nil {
				return err
			}
			in.meters.Lag(wire.Requests, info.State.LastSeq-min(in.answered.Load(), info.State.LastSeq))
		case <-tidy.C:
			if _, err := streams.OpenCopies(ctx, s.JS); err != nil {
				s.Log.Warn().Err(err).Msg("could not set up the event streams of other accounts")
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

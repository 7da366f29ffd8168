package nomad

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/driver"
)

const (
	readTimeout = 30 * time.Second
	// probeInterval is how often the watch checks that it has missed no event.
	probeInterval = time.Second
	// relistInterval limits how long the mirror can stay wrong in a way that no probe detects.
	relistInterval = 5 * time.Minute
)

// errResubscribe ends a subscription that is to be opened again at once.
var errResubscribe = errors.New("the subscription is out of date")

// Watch implements driver.Driver. Nomad silently loses events when a stream is resumed, so Watch never
// resumes one. Each subscription opens a new stream first, and then reads the lists.
func (d *Driver) Watch(ctx context.Context, report func(driver.Report)) error {
	t, report := newTracker(d), d.withTags(report)
	for {
		if err := d.subscribe(ctx, t, report); !errors.Is(err, errResubscribe) {
			return err
		}
	}
}

func (d *Driver) subscribe(ctx context.Context, t *tracker, report func(driver.Report)) error {
	// The stream keeps the token that opened it, so the probes must check the same token.
	if _, err := d.client.secret.read(); err != nil {
		return err
	}
	first, err := d.probe(ctx)
	if err == nil {
		err = d.client.checkVersion(ctx)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	s, err := d.openStream(ctx)
	if err != nil {
		return err
	}
	frames, probes := make(chan frame, frameBuffer), make(chan probe)
	group.Go(func() error {
		return fmt.Errorf("lost the event stream of Nomad at %s: %w", d.client.address, s.read(ctx, frames))
	})
	group.Go(func() error { return d.keepProbing(ctx, probes) })
	checks := &healthChecker{client: d.client, group: group, results: make(chan []recheckResult, 1)}
	group.Go(func() error {
		full, err := t.read(ctx)
		if err != nil {
			return err
		}
		full.Unchecked = d.uncheckedReason(ctx)
		report(full)
		return t.follow(ctx, first.namespaces, frames, probes, checks, report)
	})
	return group.Wait()
}

// follow reports events. It also sends an empty report whenever a probe confirms that the stream is up to date.
func (t *tracker) follow(ctx context.Context, namespaces []string, frames <-chan frame, probes <-chan probe, checks *healthChecker, report func(driver.Report)) error {
	relist := time.NewTimer(relistInterval)
	defer relist.Stop()
	var lastProbe probe // The stream has until the next probe to reach its indexes.
	for {
		select {
		case f := <-frames:
			r, err := t.apply(ctx, f)
			if err != nil {
				return err
			}
			if len(f.Events) > 0 {
				report(r)
			}
		case p := <-probes:
			// Nomad expands "*" once, when the stream is opened. And an index that the stream
			// still has not reached means that it is stuck, or that records were deleted with no event.
			reached := t.index >= lastProbe.allocsIndex && t.lastNodeIndex >= lastProbe.nodesIndex
			if !slices.Equal(p.namespaces, namespaces) || !reached && len(frames) == 0 || t.client.nodeMissing.Swap(false) {
				return errResubscribe
			}
			if reached {
				report(driver.Report{})
				lastProbe = p
			}
			checks.start(ctx, t.dueForRecheck(time.Now()))
		case found := <-checks.results:
			checks.busy = false
			if r := t.applyRechecks(found, time.Now()); len(r.Allocs) > 0 {
				report(r)
			}
		case <-relist.C:
			return errResubscribe
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// probe is the servers' state as read directly, to compare with the stream.
type probe struct {
	namespaces []string
	// The indexes of the last writes to a node and to an alloc.
	nodesIndex, allocsIndex uint64
}

func (d *Driver) keepProbing(ctx context.Context, probes chan<- probe) error {
	for {
		select {
		case <-time.After(probeInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
		// A file that cannot be read may be in the middle of a rewrite. It matters only once the old token is refused.
		if changed, _ := d.client.secret.read(); changed {
			return errResubscribe
		}
		p, err := d.probe(ctx)
		if err != nil {
			return err
		}
		select {
		case probes <- p:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (d *Driver) probe(ctx context.Context) (p probe, err error) {
	if err := d.tokens.checkToken(ctx); err != nil {
		return p, err
	}
	if p.namespaces, err = d.client.namespaces(ctx); err != nil {
		return p, err
	}
	for path, index := range map[string]*uint64{"/v1/nodes": &p.nodesIndex, "/v1/allocations": &p.allocsIndex} {
		meta, err := d.client.get(ctx, path, &[]struct{}{}, api.QueryOptions{Namespace: api.AllNamespacesNamespace, PerPage: 1})
		if err != nil {
			return p, err
		}
		*index = meta.LastIndex
	}
	return p, nil
}

const (
	// firstHeartbeatTimeout is how long a new stream may take to send its first heartbeat.
	firstHeartbeatTimeout = 5 * time.Second
	// frameBuffer holds the events that come while the lists are being read.
	frameBuffer = 8192
)

// frame is the events of one Raft write. A heartbeat has none.
type frame struct {
	Index  uint64
	Events []event
}

// event is identified by its payload, because its Type names the Raft write and not the kind of object.
type event struct {
	Type    string
	Payload struct {
		Node       *node
		Allocation *alloc
		Job        *job
		Deployment *deployment
		Deleted    bool
	}
}

// purgesJob reports whether a job's event, at this index, deletes the job. Nomad 1.9 does not set Deleted.
// It sends the job as it was before the purge, whereas a job that is only stopped has the event's index.
func (e event) purgesJob(index uint64) bool {
	return e.Payload.Deleted || strings.HasSuffix(e.Type, "Deregistered") && e.Payload.Job.ModifyIndex < index
}

// stream is Nomad's event stream. It is read here and not by Nomad's client, which
// hides the heartbeat: the only sign that a stream was not denied.
type stream struct {
	body    io.ReadCloser
	decoder *json.Decoder
}

// openStream returns once Nomad has accepted the subscription. It starts with old events,
// which the lists that are read afterwards supersede. It ends with ctx.
func (d *Driver) openStream(ctx context.Context) (*stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	timeout := time.AfterFunc(firstHeartbeatTimeout, cancel)
	defer timeout.Stop()
	q := &api.QueryOptions{Namespace: api.AllNamespacesNamespace, AuthToken: d.client.secret.get(), Headers: map[string]string{"Accept-Encoding": "identity"}}
	body, err := d.client.api.Raw().Response("/v1/event/stream?topic=Node&topic=Job&topic=Allocation&topic=Deployment", q.WithContext(ctx))
	if err != nil {
		return nil, d.client.explain("open the event stream", err)
	}
	s := &stream{body: body, decoder: json.NewDecoder(body)}
	if err := s.decoder.Decode(&frame{}); err != nil {
		_ = body.Close()
		return nil, fmt.Errorf("the event stream of Nomad at %s sends nothing, as it does when the token is denied", d.client.address)
	}
	return s, nil
}

// read sends frames until the stream ends.
func (s *stream) read(ctx context.Context, frames chan<- frame) error {
	defer func() { _ = s.body.Close() }()
	for {
		var f frame
		if err := s.decoder.Decode(&f); err != nil {
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return errors.New("the server closed it")
			}
			return err
		}
		select {
		case frames <- f:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

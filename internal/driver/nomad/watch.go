package nomad

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/driver"
)

const (
	readTimeout = 30 * time.Second
	// probeInterval is how often the watch proves that it is still whole.
	probeInterval = time.Second
	// relistInterval bounds the life of a mistake that no probe can find.
	relistInterval = 5 * time.Minute
)

// errResubscribe ends a subscription that is to be opened again at once.
var errResubscribe = errors.New("the subscription is out of date")

// Watch implements cluster.Driver. Nomad loses events silently when a stream is resumed,
// so it never is: each subscription opens the stream first and then reads the lists.
func (d *Driver) Watch(ctx context.Context, report func(driver.Report)) error {
	t := newTracker(d)
	for {
		if err := d.subscribe(ctx, t, report); !errors.Is(err, errResubscribe) {
			return err
		}
	}
}

func (d *Driver) subscribe(ctx context.Context, t *tracker, report func(driver.Report)) error {
	// The stream keeps the token that opened it, and so the probes must vouch for the same one.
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
		full, err := t.relist(ctx)
		if err != nil {
			return err
		}
		full.Unchecked = d.capacityChecker.uncheckedReason(ctx)
		report(full)
		return t.follow(ctx, first.namespaces, frames, probes, checks, report)
	})
	return group.Wait()
}

// follow reports events, and vouches for the mirror whenever a probe bears it out.
func (t *tracker) follow(ctx context.Context, namespaces []string, frames <-chan frame, probes <-chan probe, checks *healthChecker, report func(driver.Report)) error {
	relist := time.NewTimer(relistInterval)
	defer relist.Stop()
	var lastProbe probe // the last one, which the stream may not have reached then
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

// probe is what the servers say of themselves, apart from the stream.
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

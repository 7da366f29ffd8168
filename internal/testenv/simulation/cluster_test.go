package simulation

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/testenv/simulation/checker"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// clusterWatch is a driver's watch. Reports of nodes and of allocs come on separate lanes, and each may lag.
type clusterWatch struct {
	lanes [2]*lane
	// asOf has, for each lane, the time of the cluster state that it last reported.
	asOf    [2]time.Time
	observe func(driver.Report)
	lose    func(error)
}

var errUnreachable = driver.Because(errors.New("cannot reach the cluster"), driver.ErrUnreachable)

func (w *world) watch(p *process, observe func(driver.Report), lose func(error)) *clusterWatch {
	cw := &clusterWatch{lanes: [2]*lane{p.lane(), p.lane()}, observe: observe, lose: lose}
	if w.elapsed < w.clusterBackAt {
		cw.fail()
		return cw
	}
	w.publishChanges()
	whole, _ := w.cluster.Snapshot()
	w.checker.Relisted()
	at := w.now()
	// The full report must arrive before any other, so it comes by whichever lane is quicker.
	listed := false
	for _, l := range cw.lanes {
		l.post(0, func() {
			if !listed {
				listed, cw.asOf = true, [2]time.Time{at, at}
				observe(whole)
			}
		})
	}
	w.watches = append(w.watches, cw)
	return cw
}

func (cw *clusterWatch) fail() { cw.lanes[0].post(0, func() { cw.lose(errUnreachable) }) }

func (cw *clusterWatch) close() {
	cw.lanes[0].close()
	cw.lanes[1].close()
	cw.asOf = [2]time.Time{}
}

func (cw *clusterWatch) waiting() bool {
	return cw != nil && (cw.lanes[0].ready() || cw.lanes[1].ready())
}

func (cw *clusterWatch) send(i int, r driver.Report) {
	l := cw.lanes[i]
	at := l.p.now()
	l.post(0, func() {
		cw.asOf[i] = at
		cw.observe(r)
	})
}

// knownAt returns the time up to which the watch has reported everything, or zero if it has broken.
func (cw *clusterWatch) knownAt() time.Time {
	if cw == nil {
		return time.Time{}
	}
	return slices.MinFunc(cw.asOf[:], time.Time.Compare)
}

// publishChanges advances the cluster to the present, and sends its changes to the watches. It is called after every action on the cluster.
func (w *world) publishChanges() {
	news, next, _ := w.cluster.News()
	if len(news) > 0 {
		w.noteTagStatuses()
	}
	for _, name := range w.surgers {
		w.checker.Extra(name, w.cluster.Extra(name))
	}
	w.watches = slices.DeleteFunc(w.watches, func(cw *clusterWatch) bool { return cw.lanes[0].closed })
	for _, r := range news {
		for _, status := range r.Budgets {
			w.checker.Counted(status)
		}
		for _, cw := range w.watches {
			cw.send(min(len(r.Jobs)+len(r.Allocs)+len(r.Budgets)+len(r.DeletedJobs), 1), r)
		}
	}
	if !next.IsZero() && !next.Equal(w.nextChange) {
		w.after(next.Sub(w.now()), w.publishChanges)
	}
	w.nextChange = next
}

func (w *world) heartbeat() {
	w.publishChanges()
	for _, cw := range w.watches {
		cw.send(0, driver.Report{})
		cw.send(1, driver.Report{})
	}
	w.after(2*time.Second, w.heartbeat)
}

// listener is a driver that only records what a call asks for.
type listener struct {
	driver.Driver
	checker.Call
}

func (l *listener) Inspect(_ context.Context, node *ebbv1.Node) (driver.Inspection, error) {
	l.Call = checker.Call{Kind: checker.Read, Node: node.Name}
	return driver.Inspection{}, nil
}

func (l *listener) Mark(_ context.Context, d *ebbv1.Drain) error {
	l.Call = checker.Call{Kind: checker.Read, Node: d.Node.Name}
	return nil
}

func (l *listener) SetCordon(_ context.Context, node *ebbv1.Node, drainID string, cordoned bool) error {
	if l.Call = (checker.Call{Kind: checker.Uncordon, Node: node.Name, DrainID: drainID}); cordoned {
		l.Kind = checker.Cordon
	}
	return nil
}

func (l *listener) Stop(_ context.Context, stop driver.Stop) error {
	l.Call = checker.Call{Kind: checker.Stop, AllocID: stop.Alloc.Id, Forced: stop.Forced, CheckCapacity: stop.CheckCapacity}
	return nil
}

func (l *listener) CheckCapacity(context.Context, driver.Placement) error {
	l.Call = checker.Call{Kind: checker.Read}
	return nil
}

func (l *listener) AddCopies(_ context.Context, surge *ebbv1.Surge, _ bool) (driver.Added, error) {
	l.Call = checker.Call{Kind: checker.Add, Job: surge.JobId, DrainIDs: slices.Sorted(maps.Values(surge.DrainIds))}
	return driver.Added{}, nil
}

func (l *listener) UndoSurge(_ context.Context, surge *ebbv1.Surge) error {
	l.Call = checker.Call{Kind: checker.Undo, Job: surge.JobId}
	return nil
}

// call delivers a call to the cluster, and tells finish the result and how long that takes to arrive.
func (b *bridgeShell) call(call *bridge.Call, finish func(time.Duration, error)) {
	// The calls of a driver's optional interfaces change no cordon and no alloc.
	asked := &listener{Call: checker.Call{Kind: checker.Read}}
	_ = call.Do(context.Background(), asked)
	var certain error
	if b.elapsed < b.clusterBackAt || b.chance(b.weather.failedCalls) {
		certain = errUnreachable
	} else if b.chance(b.weather.failedCalls / 4) {
		certain = driver.ErrRefused
		b.checker.Forbidden(asked.Call)
	}
	asked.KnownAt, asked.NoEffect, asked.LeaderID = b.watch.knownAt(), certain != nil, b.leaderID
	b.note("%s clears %+v", b.name, asked.Call)
	b.checker.Cleared(asked.Call)

	land := func(heard bool) error {
		b.publishChanges()
		defer b.publishChanges()
		b.checker.Landed(asked.Call)
		before := b.cluster.Extra(asked.Job)
		err := call.Do(context.Background(), b.cluster)
		if extra := b.cluster.Extra(asked.Job); extra > before {
			b.checker.Added(asked.Call, extra)
		}
		if later, refused := errors.AsType[driver.LaterError](err); refused {
			b.note("the cluster answers: %v", later)
			b.checker.Refused(asked.Call, later, heard)
		}
		return err
	}
	answer := func() error {
		err := land(true)
		if errors.Is(err, driver.ErrNoCapacity) {
			b.checker.NoRoom(asked.Call)
		}
		return err
	}
	b.meddle(asked.Call)
	clearedAt := b.elapsed
	b.calls.post(0, func() {
		switch asked.Late = b.elapsed > clearedAt; {
		case certain != nil:
			finish(b.latency(), certain)
		case !b.chance(b.weather.timedOutCalls):
			b.after(b.latency(), func() { finish(b.latency(), answer()) })
		case b.chance(0.3):
			b.after(b.between(0, 4*time.Second), func() { finish(b.between(0, 4*time.Second), answer()) })
		default:
			// The call times out. It may have taken effect or not, and a stop may also take effect long after its caller gave up.
			timeout := pick(&b.engine, 50*ms, bridge.CallTimeout)
			finish(timeout, errTimeout)
			if asked.Kind == checker.Stop {
				timeout += pick(&b.engine, 0, 20*time.Second)
			}
			if b.chance(0.7) {
				b.after(b.between(0, timeout), func() { _ = land(false) })
			}
		}
	})
}

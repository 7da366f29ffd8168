package bridge

import (
	"errors"
	"iter"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
)

// Event is an input of a Loop.
type Event interface{ handle(*Loop) }

// MirrorRead is an update of the mirror. Only a standby reads the mirror.
type MirrorRead state.MirrorUpdate

func (e MirrorRead) handle(l *Loop) {
	l.mirror.Apply(state.MirrorUpdate(e), l.now.Wall, nil)
	l.standby.Saw(e.Sequence, l.mirror.Head.GetLease(), l.now.Monotonic)
	l.heads++
}

// LogRead is an update of the log.
type LogRead state.LogUpdate

func (e LogRead) handle(l *Loop) {
	switch l.logRead = true; {
	case l.core == nil:
		l.stored.Apply(state.LogUpdate(e), nil)
	case l.reading != nil:
		l.reading.deferred = append(l.reading.deferred, state.LogUpdate(e))
	default:
		l.core.applyLog(state.LogUpdate(e))
	}
}

// Tick has a leader retry its calls, and a standby see whether to take over. The shell sends it several times a second.
type Tick struct {
	// MirrorWaiting is set if the shell has read updates of the mirror that it has yet to send.
	MirrorWaiting bool
}

func (e Tick) handle(l *Loop) {
	switch {
	case l.core != nil:
		l.core.tick(l.now.Wall)
		l.out.PurgeBefore = l.core.duePurge()
	case l.logEnd != nil:
		l.leadIfCaughtUp()
	default:
		l.standBy(e.MirrorWaiting)
	}
}

// Probed answers Effects.Probe with the cluster's full report, or with an error.
type Probed struct {
	Report driver.Report
	Err    error
}

func (e Probed) handle(l *Loop) {
	if l.probe = (probe{err: e.Err, endedAt: l.now.Monotonic}); e.Err == nil && !l.config.Adopt {
		l.probe.err = recognise(l.mirror, l.mirror.Head.GetCluster(), e.Report)
	}
}

// LogEnd answers Effects.AskLogEnd with the log's last sequence.
type LogEnd uint64

func (e LogEnd) handle(l *Loop) {
	l.logEnd = new(uint64(e))
	l.leadIfCaughtUp()
}

// Reported is a report of the watch.
type Reported driver.Report

// partialRead is a full report that is being read, with pauses in which to store what has changed and to renew the lease.
type partialRead struct {
	// next reads on to the next pause, and returns false at the end.
	next func() (struct{}, bool)
	stop func()
	err  error
	// deferred has the log updates that arrived meanwhile. NATS drops a reader that waits for as long as a large cluster takes.
	deferred []state.LogUpdate
}

func (e Reported) handle(l *Loop) {
	r := &partialRead{}
	if e.Full == nil {
		r.err = l.core.observer.observe(driver.Report(e), l.now.Wall, nil)
		l.observed(r)
		return
	}
	r.next, r.stop = iter.Pull(func(yield func(struct{}) bool) {
		r.err = l.core.observer.observe(driver.Report(e), l.now.Wall, func() { yield(struct{}{}) })
	})
	l.reading = r
	Resume{}.handle(l)
}

// Resume answers Effects.Yield.
type Resume struct{}

func (Resume) handle(l *Loop) {
	if _, paused := l.reading.next(); paused {
		l.store(l.core.partialCommits(l.writer.RenewalDue(l.now.Monotonic)), func() { l.out.Yield = true })
	} else {
		l.observed(l.reading)
	}
}

func (l *Loop) observed(r *partialRead) {
	if l.reading = nil; r.err != nil {
		WatchEnded{r.err}.handle(l)
	} else {
		l.watchErr, l.losses = nil, 0
	}
	for _, u := range r.deferred {
		l.core.applyLog(u)
	}
}

// WatchEnded means that the watch has failed.
type WatchEnded struct{ Err error }

func (e WatchEnded) handle(l *Loop) {
	l.watchErr, l.losses = e.Err, l.losses+1
	l.restartWatch(e.Err, rewatchDelay)
}

// WatchOutdated means that the driver has to read the cluster again, because the policy has changed.
type WatchOutdated struct{}

func (WatchOutdated) handle(l *Loop) {
	l.restartWatch(errors.New("the policy has changed, and the bridge is reading the whole cluster again"), 0)
}

// CallReturned answers Effects.Call.
type CallReturned struct {
	Call *Call
	Err  error
}

func (e CallReturned) handle(l *Loop) {
	l.running--
	l.core.finish(e.Call, e.Err, l.now.Wall)
}

// Idle means that the shell has sent the log updates and the call results that were waiting. Only then does a leader make calls and commit.
type Idle struct {
	// ReportsWaiting is set if the watch has reports that the shell has yet to send.
	ReportsWaiting bool
	// Spare is set if the rate limit allows many more calls at once. One more call then delays no other.
	Spare bool
}

func (e Idle) handle(l *Loop) {
	l.widenFocus()
	l.core.events.spare = e.Spare
	l.reportsWaiting = e.ReportsWaiting
	if l.out.AskPermit = l.mayCall(); !l.out.AskPermit {
		l.gatherOrFlush()
	}
}

// Permit answers Effects.AskPermit. The call is chosen only now, so that no wait comes between its check and the call itself.
type Permit bool

func (e Permit) handle(l *Loop) {
	if bool(e) && l.mayCall() {
		l.out.Call = l.core.next(l.now.Wall)
	}
	if l.out.Call == nil {
		l.gatherOrFlush()
		return
	}
	l.running++
	Idle{}.handle(l)
}

// Stored answers Effects.Commit with the sequence of the batch's head, or with an error.
type Stored struct {
	Sequence uint64
	Err      error
}

func (e Stored) handle(l *Loop) { l.onStored(e) }

// Stop ends the session. A leader releases its lease first, so that a standby takes over at once.
type Stop struct{}

func (Stop) handle(l *Loop) {
	resign := func() {
		l.writer.Resign()
		l.store([]state.MirrorCommit{l.core.finalCommit()}, func() { l.out.Exit = true })
	}
	switch {
	case l.core == nil:
		l.out.Exit = true
	case l.gathering:
		// The gathered changes may include an exit of which the cluster no longer has a record.
		l.flush(false, resign)
	default:
		resign()
	}
}

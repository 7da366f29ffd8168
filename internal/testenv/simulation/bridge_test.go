package simulation

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
)

// bridgeShell runs the real bridge loop, with a simulated cluster, streams and timers in place of those of services/bridge.
type bridgeShell struct {
	*process
	loop                                              *bridge.Loop
	watch                                             *clusterWatch
	fromMirror, fromLog, probe, calls, results, timer *lane
	// leaderID is a number that is unique to this time as the leader.
	leaderID int
	// then runs when the loop has finished with the present event, which may take several commits. It is nil between events.
	then func()
}

func (b *bridgeShell) begin() {
	*b = bridgeShell{process: b.process, loop: bridge.NewLoop(bridge.Config{CommitSize: b.commitSize, SnapshotAfter: b.snapshotAfter}, &b.standby)}
	b.recoverMirror(b.follow)
}

func (b *bridgeShell) follow() {
	b.fromMirror = b.followMirror(everyRecord, func(u state.MirrorUpdate) { b.input(bridge.MirrorRead(u)) })
	b.fromLog = b.followLog(func(u state.LogUpdate) {
		if e := bridge.LogRead(u); b.then == nil {
			b.input(e)
		} else {
			b.loop.Handle(e, b.clock())
		}
	})
	b.tick(func() { b.input(bridge.Tick{MirrorWaiting: b.fromMirror.ready()}) })
}

// input sends an event from outside, and then lets a leader act.
func (b *bridgeShell) input(e bridge.Event) {
	b.then = b.idle
	b.handle(e)
}

// idle takes the next input that is waiting, or else sends Idle. It sometimes leaves reports waiting, as a busy process does.
func (b *bridgeShell) idle() {
	if !b.loop.Leading() {
		return
	}
	waiting := []*lane{b.fromLog, b.results}
	if b.watch.waiting() && b.chance(0.9) {
		waiting = slices.Concat(b.watch.lanes[:], waiting)
	}
	if i := slices.IndexFunc(waiting, (*lane).ready); i >= 0 {
		waiting[i].take()
		return
	}
	b.handle(bridge.Idle{ReportsWaiting: b.watch.waiting()})
}

func (b *bridgeShell) handle(e bridge.Event) {
	out := b.loop.Handle(e, b.clock())
	if mirror, connection := b.mirror, b.connection; out.PurgeBefore != 0 {
		b.checker.Tally["purge after a snapshot"]++
		b.after(b.latency(), func() {
			if connection == b.powerCuts {
				mirror.purgeBefore(out.PurgeBefore)
			}
		})
	}
	if b.start(out); out.Call != nil {
		if b.maybeFail(decisiveRisk); b.dead {
			return
		}
	}
	switch then := b.then; {
	case out.AskPermit:
		b.handle(bridge.Permit(!b.chance(b.weather.throttling)))
	case out.AskLogEnd:
		b.fromMirror.close()
		b.handle(bridge.LogEnd(b.log.last))
	case out.Yield:
		b.fromLog.takeAll()
		b.handle(bridge.Resume{})
	case out.Commit != nil:
		b.probe.close()
		b.noteFlush(e)
		b.commit(*out.Commit, b.now(), func(head uint64, err error) { b.handle(bridge.Stored{Sequence: head, Err: err}) })
	case out.Exit:
		b.restart()
	case then != nil:
		b.then = nil
		then()
	}
}

// start carries out the effects that need no answer at once.
func (b *bridgeShell) start(out bridge.Effects) {
	if out.Probe {
		b.probe.close()
		b.probe = b.lane()
		b.probe.post(b.latency(), b.finishProbe)
	}
	if out.Lead != 0 {
		b.note("%s leads", b.name)
		b.leaderCount++
		b.leaderID, b.calls, b.results, b.timer = b.leaderCount, b.lane(), b.lane(), b.lane()
		b.calls.background = true
	}
	if out.StopWatch {
		b.note("%s loses its watch: %v", b.name, b.loop.Readiness(b.clock()))
		b.watch.close()
	}
	if out.WatchAt != nil {
		b.timer.post(out.WatchAt.Sub(b.now()), b.startWatch)
	}
	if results := b.results; out.IdleAt != nil {
		b.after(out.IdleAt.Sub(b.now()), func() { results.post(0, b.idle) })
	}
	if results := b.results; out.Call != nil {
		b.call(out.Call, func(delay time.Duration, err error) {
			b.after(delay, func() { results.post(0, func() { b.input(bridge.CallReturned{Call: out.Call, Err: err}) }) })
		})
	}
}

func (b *bridgeShell) finishProbe() {
	probed := bridge.Probed{Err: errUnreachable}
	if b.elapsed >= b.clusterBackAt {
		b.publishChanges()
		probed.Report, probed.Err = b.cluster.Snapshot()
	}
	b.input(probed)
}

// noteFlush prepares to tell the checker how current the mirror is, if the commit that follows e begins a flush.
func (b *bridgeShell) noteFlush(e bridge.Event) {
	switch mirror, knownAt := b.mirror, b.watch.knownAt(); e.(type) {
	case bridge.Idle, bridge.Permit:
		b.then = func() {
			if mirror == b.mirror {
				b.checker.Mirrored(knownAt)
			}
		}
	}
}

func (b *bridgeShell) startWatch() {
	b.watch = b.world.watch(b.process, func(r driver.Report) {
		b.then = func() {
			if !b.watch.lanes[0].closed {
				b.checker.Told(b.watch.knownAt())
			}
			b.idle()
		}
		b.handle(bridge.Reported(r))
	}, func(err error) { b.input(bridge.WatchEnded{Err: err}) })
}

func (b *bridgeShell) stop() {
	if b.timer != nil && !b.timer.closed {
		b.handle(bridge.Stop{})
	} else {
		b.restart()
	}
}

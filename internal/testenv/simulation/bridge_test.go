package simulation

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// bridgeShell runs the real bridge loop, with a simulated cluster, streams and timers in place of those of services/bridge.
type bridgeShell struct {
	*process
	loop                                       *bridge.Loop
	watch                                      *clusterWatch
	fromMirror, fromLog, calls, results, timer *lane
	// term is a number that is unique to this time as the leader.
	term int
	// collecting is set while idle sends the inputs that are waiting.
	collecting bool
	// flushed tells the checker about the flush that is being stored. It is nil at other times.
	flushed func()
}

func (b *bridgeShell) begin() {
	*b = bridgeShell{process: b.process, loop: bridge.NewLoop(bridge.Config{CommitSize: b.commitSize}, &b.standby)}
	b.fromMirror = b.mirror.follow(b.process, func(sequence uint64, messages []message) {
		b.handle(bridge.MirrorRead{Sequence: sequence, Records: recordsOf[*ebbv1.MirrorRecord](messages)})
	})
	b.fromLog = b.world.log.follow(b.process, func(sequence uint64, messages []message) {
		b.input(bridge.LogRead{Sequence: sequence, Records: recordsOf[*ebbv1.LogRecord](messages)})
	})
	b.tick(func() {
		if !b.loop.Leading() {
			kind, mirror := b.loop.Mirror()
			probed := bridge.Probed{Report: driver.Report{Full: &driver.Identity{Name: kind}, Nodes: slices.Collect(mirror.Nodes())}}
			if b.elapsed < b.clusterBackAt {
				probed.Err = errUnreachable
			}
			b.handle(probed)
		}
		b.input(bridge.Tick{MirrorWaiting: b.fromMirror.ready()})
	})
}

// input sends an event from outside, and then lets a leader act on it.
func (b *bridgeShell) input(e bridge.Event) {
	leading := b.loop.Leading()
	if b.handle(e); leading {
		b.idle()
	}
}

func (b *bridgeShell) idle() {
	if b.collecting {
		return
	}
	b.collecting = true
	b.watch.takeAll()
	b.fromLog.takeAll()
	b.results.takeAll()
	b.collecting = false
	b.handle(bridge.Idle{})
}

func (b *bridgeShell) handle(e bridge.Event) {
	out := b.loop.Handle(e, b.clock())
	b.start(out)
	if out.Call != nil {
		if b.tempt(decisiveRisk); b.dead {
			return
		}
	}
	switch {
	case out.AskPermit:
		b.handle(bridge.Permit(!b.chance(b.weather.throttling)))
	case out.AskLogEnd:
		b.fromMirror.close()
		b.handle(bridge.LogEnd(b.world.log.last))
	case out.Commit != nil:
		b.noteFlush(e)
		b.commit(*out.Commit, b.now(), func(head uint64, err error) { b.handle(bridge.Stored{Sequence: head, Err: err}) })
	case out.Exit:
		b.restart()
	case b.flushed != nil:
		b.flushed()
		b.flushed = nil
	}
}

// start carries out the effects that need no answer at once.
func (b *bridgeShell) start(out bridge.Effects) {
	if out.Lead != 0 {
		b.note("%s leads", b.name)
		b.terms++
		b.term, b.calls, b.results, b.timer = b.terms, b.lane(), b.lane(), b.lane()
		b.calls.aside = true
	}
	if out.StopWatch {
		b.note("%s loses its watch: %v", b.name, b.loop.Readiness(b.clock()))
		b.watch.close()
	}
	if out.WatchAt != nil && out.WatchAt.After(b.now()) {
		b.timer.post(out.WatchAt.Sub(b.now()), b.startWatch)
	} else if out.WatchAt != nil {
		b.startWatch()
	}
	if results := b.results; out.Call != nil {
		b.call(out.Call, func(delay time.Duration, err error) {
			b.after(delay, func() { results.post(0, func() { b.input(bridge.CallReturned{Call: out.Call, Err: err}) }) })
		})
	}
}

// noteFlush prepares to tell the checker how current the mirror is, if the commit that follows e begins a flush.
func (b *bridgeShell) noteFlush(e bridge.Event) {
	switch mirror, knownAt := b.mirror, b.watch.knownAt(); e.(type) {
	case bridge.Idle, bridge.Permit:
		b.flushed = func() {
			if mirror == b.mirror {
				b.checker.Mirrored(knownAt)
			}
		}
	}
}

func (b *bridgeShell) startWatch() {
	b.watch = b.world.watch(b.process, func(r driver.Report) {
		if b.handle(bridge.Reported(r)); !b.watch.lanes[0].closed {
			b.checker.Told(b.watch.knownAt())
		}
		b.idle()
	}, func(err error) { b.input(bridge.WatchEnded{Err: err}) })
}

func (b *bridgeShell) stop() {
	if b.timer != nil && !b.timer.closed {
		b.handle(bridge.Stop{})
	} else {
		b.restart()
	}
}

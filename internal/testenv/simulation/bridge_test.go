package simulation

import (
	"errors"
	"time"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// bridgeShell plays the loop of services/bridge.
type bridgeShell struct {
	*process
	view                *state.Mirror
	log                 *state.State
	fromMirror, fromLog *lane
	logRead             bool
	// tookOver is set from the takeover, and awaited is how much of the log is to be read before the term begins.
	tookOver bool
	awaited  uint64

	// term is a number that no other time as the leader has.
	term int

	core                   *bridge.Bridge
	writer                 *lease.Writer
	watch                  *clusterWatch
	calls, outcomes, timer *lane
	// losses is how many watches have ended since the last report, and running how many calls have yet to return.
	losses, running int
	offered         bool
	// turning is set within turn, which takes in whatever else is waiting.
	turning bool
}

func (b *bridgeShell) begin() {
	*b = bridgeShell{process: b.process, view: state.NewMirror(), log: state.New()}
	b.fromMirror = b.mirror.follow(b.process, func(sequence uint64, messages []message) {
		b.view.Apply(state.MirrorUpdate{Sequence: sequence, Records: recordsOf[*ebbv1.MirrorRecord](messages)}, b.wall(), ignore)
		b.standby.Saw(sequence, b.view.Head.GetLease(), b.now())
	})
	b.fromLog = b.world.log.follow(b.process, func(sequence uint64, messages []message) {
		u := state.LogUpdate{Sequence: sequence, Records: recordsOf[*ebbv1.LogRecord](messages)}
		if b.logRead = true; b.core == nil {
			b.log.Apply(u, ignore)
			return
		}
		b.core.ApplyLog(u)
		b.turn()
	})
	b.tick(func() {
		switch {
		case b.core != nil:
			b.core.Tick(b.wall())
			b.turn()
		case b.tookOver:
			b.lead()
		case b.logRead && (b.standby.Due(b.now()) || b.standby.Offered() && b.elapsed >= b.clusterBackAt) && !b.fromMirror.ready():
			b.takeOver()
		}
	})
}

func (b *bridgeShell) takeOver() {
	b.writer = b.standby.Writer(b.now(), b.wall())
	b.commit(b.writer, b.writer.Mirror(bridge.Takeover(b.view), b.now()), b.now(), func(err error) {
		if err == nil {
			b.fromMirror.close()
			b.tookOver, b.awaited = true, b.world.log.last
			b.lead()
		} else if !errors.Is(err, lease.ErrDeposed) {
			b.restart()
		}
	})
}

func (b *bridgeShell) lead() {
	if b.log.Sequence < b.awaited {
		return
	}
	b.note("%s leads", b.name)
	b.terms++
	b.term = b.terms
	b.core = bridge.New(b.view, b.log, false, b.wall())
	b.core.CommitSize = b.commitSize
	shift := b.core.Shift(b.writer.Skew())
	b.writer.Shift(len(shift))
	b.calls, b.outcomes, b.timer = b.lane(), b.lane(), b.lane()
	b.calls.aside = true
	b.store(shift, b.startWatch)
}

func (b *bridgeShell) startWatch() { b.watch = b.world.watch(b.process, b.observe, b.lose) }

func (b *bridgeShell) observe(r driver.Report) {
	if err := b.core.Observe(r, b.wall()); err != nil {
		b.lose(err)
		return
	}
	b.losses = 0
	b.checker.Told(b.watch.knownAt())
	b.turn()
}

func (b *bridgeShell) lose(err error) {
	b.note("%s loses its watch: %v", b.name, err)
	b.watch.close()
	b.losses++
	b.core.Lost(err)
	b.timer.post(time.Second, b.startWatch)
	b.turn()
}

// turn is what follows every input.
func (b *bridgeShell) turn() {
	if b.turning {
		return
	}
	b.turning = true
	b.watch.takeAll()
	b.fromLog.takeAll()
	b.outcomes.takeAll()
	b.turning = false
	for !b.offered && b.writer.Valid(b.now()) && !b.chance(b.weather.throttling) {
		call, ok := b.core.Next(b.wall())
		if !ok {
			break
		}
		outcomes := b.outcomes
		b.running++
		b.call(call, func(delay time.Duration, err error) {
			b.after(delay, func() {
				outcomes.post(0, func() {
					b.running--
					b.core.Finish(call, err, b.wall())
					b.turn()
				})
			})
		})
		if b.tempt(decisiveRisk); b.dead {
			return
		}
	}
	b.flush()
}

func (b *bridgeShell) flush() {
	doubt := ""
	if !b.writer.Valid(b.now()) {
		doubt = "the bridge was held up"
	}
	if offer := b.losses >= 2 && b.running == 0; b.core.Dirty(b.wall(), doubt) || b.writer.RenewalDue(b.now()) || offer != b.offered {
		b.writer.Offer(&b.standby, offer)
		b.offered = offer
		mirror, knownAt := b.mirror, b.watch.knownAt()
		b.store(b.core.Flush(b.wall(), doubt), func() {
			if mirror == b.mirror {
				b.checker.Mirrored(knownAt)
			}
		})
	}
}

func (b *bridgeShell) store(commits []state.MirrorCommit, then func()) {
	if len(commits) == 0 {
		then()
		return
	}
	b.commit(b.writer, b.writer.Mirror(commits[0], b.now()), b.now(), func(err error) {
		if err != nil {
			b.restart()
			return
		}
		b.store(commits[1:], then)
	})
}

func (b *bridgeShell) resign(done func()) {
	if b.core == nil || b.timer.closed {
		done()
		return
	}
	b.writer.Resign()
	b.store([]state.MirrorCommit{b.core.Farewell()}, done)
}

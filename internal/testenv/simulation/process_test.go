package simulation

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/lease"
)

// service is what runs in a process, one session after another.
type service interface {
	begin()
	// stop ends the session and restarts the process. A leader hands over first.
	stop()
}

// process takes one step at a time, from whichever of its lanes has one waiting, as a select does.
type process struct {
	*world
	name       string
	service    service
	newService func() service
	standby    lease.Standby
	starts     int
	// connection is the number of power cuts before the session began. NATS takes nothing from a session that began before the last one.
	connection int

	lanes []*lane
	// io delivers the steps of a commit. signals delivers whatever ends a session.
	io, signals *lane
	// busy is set while the process waits for a commit.
	busy, frozen, dead bool
	// skew is how far the process's wall clock is ahead. sessionSkew is what that was when the session began.
	skew, sessionSkew time.Duration
}

// lane delivers steps in order, as a channel does. It ends with its session.
type lane struct {
	p     *process
	steps []step
	// background is set for a lane that stands for a goroutine, and so runs while the service's loop is blocked.
	background, closed bool
	lag                time.Duration
	// clearAt is when the last step will have arrived, or a stall will have ended.
	clearAt time.Duration
}

type step struct {
	at time.Duration
	do func()
}

func (p *process) lane() *lane {
	l := &lane{p: p}
	p.lanes = append(p.lanes, l)
	return l
}

func (l *lane) post(delay time.Duration, do func()) {
	if l.closed {
		return
	}
	l.clearAt = max(l.clearAt, l.p.elapsed+delay+l.lag)
	l.steps = append(l.steps, step{l.clearAt, do})
	l.p.after(l.clearAt-l.p.elapsed, l.p.run)
}

// stall delays the steps that have yet to arrive, and all later ones.
func (l *lane) stall(d time.Duration) {
	l.delayFrom(slices.IndexFunc(l.steps, func(s step) bool { return s.at > l.p.elapsed }), d)
}

// delayFrom delays the steps from this index on. With a negative index it delays only future steps.
func (l *lane) delayFrom(from int, d time.Duration) {
	until := l.p.elapsed + d
	for i := from; i >= 0 && i < len(l.steps); i++ {
		l.steps[i].at = max(l.steps[i].at, until)
	}
	l.clearAt = max(l.clearAt, until)
	l.p.after(d, l.p.run)
}

func (l *lane) ready() bool { return l != nil && len(l.steps) > 0 && l.steps[0].at <= l.p.elapsed }

func (l *lane) take() {
	next := l.steps[0]
	l.steps = l.steps[1:]
	next.do()
}

func (l *lane) takeAll() {
	for l.ready() {
		l.take()
	}
}

func (l *lane) close() {
	if l != nil {
		l.steps, l.closed = nil, true
	}
}

func (p *process) run() {
	for !p.frozen {
		var next *lane
		candidates := 0
		for _, l := range p.lanes {
			if l.ready() && (!p.busy || l.background) {
				if candidates++; candidates == 1 || p.IntN(candidates) == 0 {
					next = l
				}
			}
		}
		if next == nil {
			return
		}
		next.take()
		p.maybeFail(idleRisk)
	}
}

// wall is the time that the session decides by.
func (p *process) wall() time.Time { return p.now().Add(p.sessionSkew) }

// tick has do called a few times a second.
func (p *process) tick(do func()) {
	l := p.lane()
	var again func()
	again = func() {
		l.post(p.between(100*ms, 500*ms), again)
		do()
	}
	l.post(100*ms, again)
}

func (p *process) closeLanes() {
	if b, ok := p.service.(*bridgeShell); ok && b.loop != nil {
		b.loop.Close()
	}
	for _, l := range p.lanes {
		l.close()
	}
	p.lanes, p.busy = nil, false
	p.io, p.signals = p.lane(), p.lane()
	p.io.background = true
}

// restart drops all that the session knew, and begins the next once NATS is there.
func (p *process) restart() {
	p.closeLanes()
	p.io.post(max(250*ms, p.natsBackAt-p.elapsed), func() {
		p.note("%s begins a session", p.name)
		p.sessionSkew, p.connection = p.skew, p.powerCuts
		p.standby.Begin(p.now())
		p.service.begin()
	})
}

// interrupt ends the session, as a reader's error or a jump of the clock does.
func (p *process) interrupt(delay time.Duration) {
	if !p.dead {
		p.signals.post(delay, func() { p.service.stop() })
	}
}

func (p *process) start() {
	p.starts++
	p.dead, p.standby = false, lease.Standby{Holder: p.name + "/" + string(rune('a'+p.starts))}
	p.service = p.newService()
	p.restart()
}

func (p *process) crash() {
	if !p.dead {
		p.note("%s crashes", p.name)
		p.closeLanes()
		p.dead, p.frozen = true, false
		p.after(pick(&p.engine, p.between(0, time.Second), p.between(0, longestFreeze)), p.start)
	}
}

func (p *process) freeze() {
	if p.dead || p.frozen {
		return
	}
	p.note("%s freezes", p.name)
	p.frozen = true
	starts := p.starts
	p.after(pick(&p.engine, p.between(0, 4*time.Second), p.between(0, longestFreeze)), func() {
		if p.starts != starts || p.dead {
			return
		}
		p.note("%s thaws", p.name)
		p.frozen = false
		// The data that has gathered in the process's sockets does not reach it all at once.
		for _, l := range slices.Clone(p.lanes) {
			l.delayFrom(0, p.between(0, 50*ms))
		}
	})
}

// These say how much likelier a process is to die or freeze at some steps than at others.
const (
	idleRisk     = 1
	decisiveRisk = 40
)

func (p *process) maybeFail(risk float64) {
	if p.chance(risk * p.weather.crashes) {
		p.crash()
	} else if p.chance(risk * p.weather.freezes) {
		p.freeze()
	}
}

func (p *process) clock() lease.Now { return lease.Now{Monotonic: p.now(), Wall: p.wall()} }

package simulation

import (
	"time"

	"github.com/ebb/ebb/internal/store/streams"
)

// The bounds of the faults. The checker's allowances rest on them.
const (
	longestFreeze   = 20 * time.Second
	longestOutage   = 35 * time.Second
	longestWatchLag = 3 * time.Second
	longestBusLag   = 8 * time.Second
)

// weather is the chance of each fault that can strike at any step. The zero weather is calm.
type weather struct {
	crashes, freezes                          float64
	lostCommits, slowCommits                  float64
	lostReports, lateReports, repeatedReports float64
	failedCalls, timedOutCalls, throttling    float64
}

// drawWeather leaves out some kinds of fault in each run, so that the others get further.
func (w *world) drawWeather() {
	some := func(most float64) float64 { return pick(&w.engine, 0, most*w.Float64()) }
	w.weather = weather{
		crashes: some(0.0015), freezes: some(0.0015), lostCommits: some(0.001), slowCommits: some(0.001),
		lostReports: some(0.5), lateReports: some(0.5), repeatedReports: some(0.5),
		failedCalls: some(0.3), timedOutCalls: some(0.6), throttling: some(0.9),
	}
	for _, fault := range []func(){w.stallLane, w.lagLane, w.lagWatch, w.stallWatch, w.loseCluster, w.loseNATS, w.endSession} {
		if w.chance(0.4) {
			w.faults = append(w.faults, fault)
		}
	}
	// A jump cannot be told from time that has passed if nothing remembers the old clock.
	if w.clocksJump {
		w.weather.crashes, w.faults = 0, append(w.faults, w.jumpClocks, w.jumpClocks)
	} else if w.chance(0.2) {
		w.faults = append(w.faults, w.deleteMirror)
	}
}

// readers is the lanes by which processes hear from NATS.
func (w *world) readers() (lanes []*lane) {
	for _, s := range []*stream{w.mirror, w.log} {
		for _, r := range s.readers {
			lanes = append(lanes, r.lane)
		}
	}
	for _, c := range w.leaders() {
		lanes = append(lanes, c.requests, c.reports)
	}
	return lanes
}

func (w *world) stallLane() {
	l := pick(&w.engine, w.readers()...)
	w.note("a reader of %s stalls", l.p.name)
	l.stall(w.between(0, longestBusLag))
}

func (w *world) lagLane() {
	for range 3 {
		l := pick(&w.engine, w.readers()...)
		l.lag = w.between(0, longestBusLag)
		w.note("a reader of %s lags by %s", l.p.name, l.lag)
	}
}

func (w *world) lagWatch() {
	for _, cw := range w.watches {
		cw.lanes[0].lag, cw.lanes[1].lag = w.between(0, longestWatchLag), w.between(0, longestWatchLag)
		w.note("the watch lags by %s for nodes and %s for allocs", cw.lanes[0].lag, cw.lanes[1].lag)
	}
}

// stallWatch leaves the cluster taking calls, and saying nothing.
func (w *world) stallWatch() {
	d := w.between(0, longestOutage)
	w.note("the watch is silent for %s", d)
	for _, cw := range w.watches {
		cw.lanes[0].stall(d)
		cw.lanes[1].stall(d)
	}
}

func (w *world) loseCluster() {
	w.clusterBackAt = w.elapsed + pick(&w.engine, 0, w.between(0, longestOutage))
	w.note("the cluster is out of reach until %s", w.clusterBackAt)
	for _, cw := range w.watches {
		cw.fail()
	}
	w.watches = nil
}

// loseNATS kills or freezes the server.
func (w *world) loseNATS() {
	d, killed := w.between(0, longestBusLag), w.chance(0.5)
	w.natsBackAt = max(w.natsBackAt, w.elapsed+d)
	w.note("NATS is away for %s", d)
	for _, l := range w.readers() {
		l.stall(d)
	}
	for _, p := range w.processes {
		if killed {
			p.interrupt(w.hop())
		}
	}
}

// endSession is what comes of a message that a stream's reader has lost.
func (w *world) endSession() {
	p := pick(&w.engine, w.processes...)
	w.note("%s has lost a message", p.name)
	p.interrupt(0)
}

func (w *world) deleteMirror() {
	w.note("the mirror is deleted")
	w.checker.MirrorDeleted()
	for _, p := range w.processes {
		p.interrupt(w.between(0, 4*time.Second))
	}
	w.mirror = newStream(streams.FirstSequence(w.now()))
}

// jumpClocks sets the clock of every process, as on one machine, or of one.
func (w *world) jumpClocks() {
	skew := pick(&w.engine, 0, time.Minute, -time.Minute, 3*time.Hour, -3*time.Hour)
	if w.chance(0.3) {
		w.setClock(pick(&w.engine, w.processes...), skew)
		return
	}
	for _, p := range w.processes {
		w.setClock(p, skew)
	}
}

func (w *world) setClock(p *process, skew time.Duration) {
	if p.skew != skew {
		w.note("the clock of %s is now %s ahead", p.name, skew)
		p.skew = skew
		p.interrupt(w.between(0, 250*ms))
	}
}

// calm ends all faults, though those that have begun run their course.
func (w *world) calm() {
	w.note("the faults stop")
	w.weather = weather{}
	for _, p := range w.processes {
		w.setClock(p, w.processes[0].skew)
		for _, l := range p.lanes {
			l.lag = 0
		}
	}
}

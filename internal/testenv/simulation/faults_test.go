package simulation

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv/simulation/checker"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These are the longest durations of the faults. The checker's time limits depend on them.
const (
	longestFreeze   = 20 * time.Second
	longestOutage   = 35 * time.Second
	longestWatchLag = 3 * time.Second
	longestBusLag   = 8 * time.Second
)

// faultRates holds the probability of each fault that can occur at any step. The zero value injects no faults.
type faultRates struct {
	crashes, freezes                          float64
	lostCommits, slowCommits                  float64
	lostReports, lateReports, repeatedReports float64
	failedCalls, timedOutCalls, throttling    float64
}

// injector injects faults into the processes, NATS and the connection to the cluster.
type injector struct {
	*world
	// faults holds the kinds of fault that this run schedules at random times.
	faults []func()
	// surgeFaults is the probability that meddle acts on a call.
	surgeFaults float64
}

// chooseFaults chooses the faults of this run. It leaves some kinds out, so that the run makes progress under the others.
func (f *injector) chooseFaults() {
	some := func(most float64) float64 { return pick(&f.engine, 0, most*f.Float64()) }
	f.weather = faultRates{
		crashes: some(0.0015), freezes: some(0.0015), lostCommits: some(0.001), slowCommits: some(0.001),
		lostReports: some(0.5), lateReports: some(0.5), repeatedReports: some(0.5),
		failedCalls: some(0.3), timedOutCalls: some(0.6), throttling: some(0.9),
	}
	for _, fault := range []func(){f.stallLane, f.lagLane, f.lagWatch, f.stallWatch, f.loseCluster, f.loseNATS, f.endSession} {
		if f.chance(0.4) {
			f.faults = append(f.faults, fault)
		}
	}
	// A process that has crashed does not remember the old time, so it cannot tell a clock jump from time that has passed.
	if f.clocksJump {
		f.weather.crashes, f.faults = 0, append(f.faults, f.jumpClocks, f.jumpClocks)
	} else if f.chance(0.2) {
		f.faults = append(f.faults, f.deleteMirror)
	}
	if !f.clocksJump && f.chance(0.3) {
		f.faults = append(f.faults, f.cutStreams, f.cutStreams)
	}
	if !f.clocksJump && f.chance(0.1) {
		f.planLoss()
	}
}

// readers returns the lanes on which processes receive from NATS.
func (f *injector) readers() (lanes []*lane) {
	for _, s := range []*stream{f.mirror, f.log} {
		for _, r := range s.readers {
			lanes = append(lanes, r.lane)
		}
	}
	for _, c := range f.leaders() {
		lanes = append(lanes, c.requests, c.reports)
	}
	return lanes
}

func (f *injector) stallLane() {
	if len(f.readers()) == 0 {
		return
	}
	l := pick(&f.engine, f.readers()...)
	f.note("a reader of %s stalls", l.p.name)
	l.stall(f.between(0, longestBusLag))
}

func (f *injector) lagLane() {
	for range min(3, len(f.readers())) {
		l := pick(&f.engine, f.readers()...)
		l.lag = f.between(0, longestBusLag)
		f.note("a reader of %s lags by %s", l.p.name, l.lag)
	}
}

func (f *injector) lagWatch() {
	for _, cw := range f.watches {
		cw.lanes[0].lag, cw.lanes[1].lag = f.between(0, longestWatchLag), f.between(0, longestWatchLag)
		f.note("the watch lags by %s for nodes and %s for allocs", cw.lanes[0].lag, cw.lanes[1].lag)
	}
}

// stallWatch makes the watches silent for a while. The cluster still accepts calls.
func (f *injector) stallWatch() {
	d := f.between(0, longestOutage)
	f.note("the watch is silent for %s", d)
	for _, cw := range f.watches {
		cw.lanes[0].stall(d)
		cw.lanes[1].stall(d)
	}
}

func (f *injector) loseCluster() {
	f.clusterBackAt = f.elapsed + pick(&f.engine, 0, f.between(0, longestOutage))
	f.note("the cluster is out of reach until %s", f.clusterBackAt)
	for _, cw := range f.watches {
		cw.fail()
	}
	f.watches = nil
}

// loseNATS kills or freezes the server.
func (f *injector) loseNATS() {
	d, killed := f.between(0, longestBusLag), f.chance(0.5)
	f.natsBackAt = max(f.natsBackAt, f.elapsed+d)
	f.note("NATS is away for %s", d)
	for _, l := range f.readers() {
		l.stall(d)
	}
	for _, p := range f.processes {
		if killed {
			p.interrupt(f.latency())
		}
	}
}

// endSession ends a process's session, as happens when its stream reader detects a lost message.
func (f *injector) endSession() {
	p := pick(&f.engine, f.processes...)
	f.note("%s has lost a message", p.name)
	p.interrupt(0)
}

func (f *injector) deleteMirror() {
	f.note("the mirror is deleted")
	f.checker.MirrorDeleted()
	for _, p := range f.processes {
		p.interrupt(f.between(0, 4*time.Second))
	}
	f.mirror = newStream(streams.FirstSequence(f.now()))
}

// jumpClocks changes the wall clock of one process, or of all of them as if they shared a machine.
func (f *injector) jumpClocks() {
	skew := pick(&f.engine, 0, time.Minute, -time.Minute, 3*time.Hour, -3*time.Hour)
	if f.chance(0.3) {
		f.setClock(pick(&f.engine, f.processes...), skew)
		return
	}
	for _, p := range f.processes {
		f.setClock(p, skew)
	}
}

func (f *injector) setClock(p *process, skew time.Duration) {
	if p.skew != skew {
		f.note("the clock of %s is now %s ahead", p.name, skew)
		p.skew = skew
		p.interrupt(f.between(0, 250*ms))
	}
}

// stopFaults stops injecting faults. Freezes and outages that have begun last until their planned end.
func (f *injector) stopFaults() {
	f.note("the faults stop")
	f.weather = faultRates{}
	for _, p := range f.processes {
		f.setClock(p, f.processes[0].skew)
		for _, l := range p.lanes {
			l.lag = 0
		}
	}
}

// meddle sometimes cancels all drains or crashes a process just after the bridge has made a call for a surging job.
func (w *world) meddle(call checker.Call) {
	surging := slices.ContainsFunc(w.surgers, func(name string) bool {
		return name == call.Job || slices.Contains(w.checker.Running(name), call.AllocID)
	})
	if !surging || !w.chance(w.injector.surgeFaults) {
		return
	}
	w.later(pick(&w.engine, 0, w.between(0, 50*ms), w.between(0, 3*time.Second)), func() {
		if w.clocksJump || w.chance(0.5) {
			w.users.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: w.users.nextID(), All: true})
		} else {
			pick(&w.engine, w.processes...).crash()
		}
	})
}

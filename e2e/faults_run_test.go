package e2e

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// fault is a kind of failure, and the processes of a service that it is injected into.
type fault struct {
	kind    faultKind
	target  faultTarget
	service string
}

func (f fault) String() string { return fmt.Sprintf("%s %s %s", f.kind, f.service, f.target) }

type faultKind string

const (
	kill   faultKind = "kill"
	freeze faultKind = "freeze"
	// briefFreeze lasts about as long as a lease, so that the process resumes at about the time of the takeover.
	briefFreeze faultKind = "brief freeze"
	reset       faultKind = "reset"
	silence     faultKind = "silence"
	// delay slows a process's link down, within what a lease allows. longDelay goes beyond that.
	delay     faultKind = "delay"
	longDelay faultKind = "long delay"
	// split cuts a NATS server off from its peers, while its clients stay connected.
	split faultKind = "split"
)

// These are the delays, each way, that are within and beyond what a lease allows.
const (
	workableDelay = 250 * time.Millisecond
	tooLongDelay  = 500 * time.Millisecond
)

type faultTarget string

const (
	// leader is the service's leader. For NATS, it is the server that leads the log stream.
	leader         faultTarget = "leader"
	mirrorLeader   faultTarget = "leader of the mirror"
	requestsLeader faultTarget = "leader of the requests"
	anyOne         faultTarget = "at random"
	all            faultTarget = "all"
)

// leaderStreams has the stream that the leader of each service writes.
var leaderStreams = map[string]wire.Stream{"coordinator": wire.Log, "bridge": wire.Mirror}

// faultRun injects one fault after another into a replicated ebb, while a requestLoad sends requests.
type faultRun struct {
	*testing.T
	*requestLoad
	ebb    *testenv.Replicated
	random *rand.Rand
	// counts has the number of copies of each service workload.
	counts map[string]int
	// took has how long ebb took to recover from each fault.
	took map[string][]time.Duration

	stopCancelling, stopRotating func()
}

// newFaultRun starts ebb on a cluster that runs these services. The nodes of each pair take turns to be drained.
func newFaultRun(t *testing.T, c testenv.Cluster, pairs [][]string, services ...testenv.Workload) *faultRun {
	t.Helper()
	o := &faultRun{T: t, random: rand.New(rand.NewPCG(*faultSeed, 0)), counts: map[string]int{}, took: map[string][]time.Duration{}}
	for _, w := range services {
		nodes := slices.Concat(slices.Concat(pairs...), pairs[0][:1])
		slices.Sort(nodes)
		c.Run(w, nodes...)
		o.counts[w.Name] = len(nodes)
	}
	c.Run(report, stuckNode)
	c.Run(shipper)
	c.Cordon(stuckNode, true)

	o.ebb = testenv.NewReplicated(t, c)
	o.requestLoad = newRequestLoad(t, c, o.ebb, newStreamRecorder(t, o.ebb.Connect(natsd.OwnUser)))
	var rotations []func(context.Context) error
	for _, pair := range pairs {
		rotations = append(rotations, o.rotate(pair...))
	}
	o.runInBackground(o.subscribe)
	o.stopCancelling, o.stopRotating = o.runInBackground(o.drainAndCancel), o.runInBackground(rotations...)
	o.awaitProgress(time.Now())
	return o
}

// await is like testenv.Await, but stops early if another goroutine has failed the test.
func (fr *faultRun) await(what string, done func() bool) {
	fr.Helper()
	testenv.Await(fr, what, func() bool {
		if fr.Failed() {
			fr.FailNow()
		}
		return done()
	})
}

// awaitProgress waits for a completion and a deadline, which between them need every service.
func (fr *faultRun) awaitProgress(since time.Time) {
	fr.Helper()
	fr.await("a drain to complete", func() bool { return fr.recorder.endedSince(ebbv1.EndReason_END_REASON_EMPTY, since) })
	fr.await("a deadline to pass", func() bool { return fr.recorder.endedSince(ebbv1.EndReason_END_REASON_DEADLINE, since) })
}

// inject injects a fault and then undoes it. Unless the fault hits every process of a service, drains must make progress while it lasts.
func (fr *faultRun) inject(f fault) {
	fr.Helper()
	defer fr.dumpIfFailed()
	targets, start := fr.targets(f), time.Now()
	fr.Log(start.Format(time.StampMilli), f, targets[0].Name)
	for _, m := range targets {
		fr.apply(f.kind, m)
	}
	injectedAt, undo := time.Now(), func() {
		for _, m := range targets {
			fr.undo(f.kind, m)
		}
	}
	switch {
	case f.kind == briefFreeze:
		sleep(fr.Context(), lease.Duration*3/4+time.Duration(fr.random.Int64N(int64(lease.Duration/2))))
		undo()
		fr.awaitProgress(time.Now())
	case f.kind == delay:
		fr.awaitProgress(injectedAt)
		undo()
	case f.kind == split:
		fr.awaitNotReady(targets[0], "no quorum")
		fr.ebb.MoveClients(targets[0])
		fr.awaitProgress(time.Now())
		fr.recordTime("split nats, until a drain has completed and a deadline passed", time.Since(start))
		fr.awaitServices()
		undo()
	case f.target == all:
		undo()
		fr.awaitProgress(time.Now())
	default:
		if stream, leads := leaderStreams[f.service]; leads && f.target == leader {
			fr.recordTime(f.String()+", until the standby commits", fr.awaitTakeover(stream, targets[0], start).Sub(start))
		}
		if f.kind == longDelay {
			fr.awaitNotReady(targets[0], "is too slow: a round trip takes")
		}
		fr.awaitProgress(injectedAt)
		if f.service == "nats" {
			fr.recordTime(fmt.Sprint(f.kind, " nats, until a drain has completed and a deadline passed"), time.Since(start))
		}
		undo()
	}
	fr.awaitHealthy()
}

// dumpIfFailed makes each service write its goroutine stacks to its log, since a service that hangs logs nothing.
func (fr *faultRun) dumpIfFailed() {
	for name, members := range fr.ebb.Members {
		for _, m := range members {
			if fr.Failed() && name != "nats" && !m.Exited() {
				m.Signal(syscall.SIGCONT).Signal(syscall.SIGQUIT).Exits(2).HideOutput()
			}
		}
	}
}

func (fr *faultRun) targets(f fault) []*testenv.Member {
	fr.Helper()
	members := fr.ebb.Members[f.service]
	switch {
	case f.target == all:
		return members
	case f.target == anyOne:
		return []*testenv.Member{members[fr.random.IntN(len(members))]}
	case f.service == "nats":
		return []*testenv.Member{fr.ebb.StreamLeader(map[faultTarget]wire.Stream{leader: wire.Log, mirrorLeader: wire.Mirror, requestsLeader: wire.Requests}[f.target])}
	default:
		return []*testenv.Member{fr.leader(f.service)}
	}
}

func (fr *faultRun) apply(h faultKind, m *testenv.Member) {
	switch h {
	case kill:
		m.Kill()
	case freeze, briefFreeze:
		m.Signal(syscall.SIGSTOP)
	case reset:
		m.Link.Reset()
	case silence:
		m.Link.Silence()
	case delay:
		m.Link.Delay(workableDelay)
	case longDelay:
		m.Link.Delay(tooLongDelay)
	case split:
		for _, route := range fr.ebb.Routes(m) {
			route.Silence()
		}
	}
}

func (fr *faultRun) undo(h faultKind, m *testenv.Member) {
	switch h {
	case kill:
		m.Start()
	case freeze, briefFreeze:
		if slices.Contains(fr.ebb.Members["bridge"], m) {
			fr.locked(func() { fr.resumedAt = time.Now() })
		}
		m.Signal(syscall.SIGCONT)
	case reset, silence, delay, longDelay:
		m.Link.Restore()
	case split:
		for _, route := range fr.ebb.Routes(m) {
			route.Restore()
		}
	}
}

func (fr *faultRun) awaitNotReady(m *testenv.Member, why string) {
	fr.Helper()
	fr.await(m.Name+" to say "+why, func() bool {
		_, body := m.Get("/readyz")
		return strings.Contains(body, why)
	})
}

// awaitServices waits until each service has a leader, if it needs one, and all of its processes are ready.
func (fr *faultRun) awaitServices() {
	fr.Helper()
	for service, members := range fr.ebb.Members {
		if _, leads := leaderStreams[service]; leads {
			fr.leader(service)
		}
		for _, m := range members {
			if service != "nats" {
				m.Ready()
			}
		}
	}
}

// leader waits until exactly one process of a service reports that it leads, which means that any former leader has stepped down.
func (fr *faultRun) leader(service string) *testenv.Member {
	fr.Helper()
	var leaders []*testenv.Member
	fr.await("one leading "+service, func() bool {
		leaders = slices.DeleteFunc(slices.Clone(fr.ebb.Members[service]), func(m *testenv.Member) bool {
			_, metrics := m.Get("/metrics")
			return !strings.Contains(metrics, fmt.Sprintf("ebb_leader{service=%q} 1", service))
		})
		return len(leaders) == 1
	})
	return leaders[0]
}

func (fr *faultRun) awaitHealthy() {
	fr.Helper()
	for service := range leaderStreams {
		fr.leader(service)
	}
	fr.ebb.AwaitHealthy()
}

// awaitTakeover waits for a commit by a process other than old, and returns when that commit was received.
func (fr *faultRun) awaitTakeover(stream wire.Stream, old *testenv.Member, since time.Time) (at time.Time) {
	fr.Helper()
	fr.await("a standby to take over "+string(stream), func() bool {
		for _, h := range fr.recorder.headsSince(stream, since) {
			if h.GetHolder() != "" && !old.HoldsLease(h.GetHolder()) {
				at = h.heardAt
				return true
			}
		}
		return false
	})
	return at
}

func (fr *faultRun) recordTime(what string, took time.Duration) {
	fr.took[what] = append(fr.took[what], took)
}

// logTimes logs the recovery times. It asserts nothing, because they depend on the machine.
func (fr *faultRun) logTimes() {
	for _, what := range slices.Sorted(maps.Keys(fr.took)) {
		times := slices.Sorted(slices.Values(fr.took[what]))
		fr.Logf("%s: median %.2fs, worst %.2fs, of %d", what, times[len(times)/2].Seconds(), times[len(times)-1].Seconds(), len(times))
	}
}

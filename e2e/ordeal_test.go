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

// fault is a harm, and which processes of a service it is done to.
type fault struct {
	harm    harm
	whom    whom
	service string
}

func (f fault) String() string { return fmt.Sprintf("%s %s %s", f.harm, f.service, f.whom) }

type harm string

const (
	kill   harm = "kill"
	freeze harm = "freeze"
	// stutter is a freeze of about a lease, so that the thaw races the takeover.
	stutter harm = "stutter"
	reset   harm = "reset"
	silence harm = "silence"
)

type whom string

const (
	// leader is that of the service, or for NATS that of the log.
	leader         whom = "leader"
	mirrorLeader   whom = "leader of the mirror"
	requestsLeader whom = "leader of the requests"
	anyOne         whom = "at random"
	all            whom = "all"
)

// written is the stream of each service that has a leader.
var written = map[string]wire.Stream{"coordinator": wire.Log, "bridge": wire.Mirror}

// ordeal is a replicated ebb that is given one fault after another, under a flow of requests.
type ordeal struct {
	*testing.T
	*flow
	ebb    *testenv.Replicated
	random *rand.Rand
	// counts has the number of copies of each service workload.
	counts map[string]int
	// took has how long ebb took to get over each fault.
	took map[string][]time.Duration

	stopPestering, stopRotating func()
}

// newOrdeal starts ebb on a cluster that runs these services. The nodes of each pair take turns to be drained.
func newOrdeal(t *testing.T, c testenv.Cluster, pairs [][]string, services ...testenv.Workload) *ordeal {
	t.Helper()
	o := &ordeal{T: t, random: rand.New(rand.NewPCG(*faultSeed, 0)), counts: map[string]int{}, took: map[string][]time.Duration{}}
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
	o.flow = newFlow(t, c, o.ebb, newLedger(t, o.ebb.Connect(natsd.OwnUser)))
	var rotations []func(context.Context) error
	for _, pair := range pairs {
		rotations = append(rotations, o.rotate(pair...))
	}
	o.keep(o.subscribe)
	o.stopPestering, o.stopRotating = o.keep(o.pester), o.keep(rotations...)
	o.awaitProgress(time.Now())
	return o
}

// await is lab.Await, cut short by a failure on another goroutine.
func (o *ordeal) await(what string, done func() bool) {
	o.Helper()
	testenv.Await(o, what, func() bool {
		if o.Failed() {
			o.FailNow()
		}
		return done()
	})
}

// awaitProgress waits for a completion and a deadline, which between them need every service.
func (o *ordeal) awaitProgress(since time.Time) {
	o.Helper()
	o.await("a drain to complete", func() bool { return o.ledger.endedSince(ebbv1.EndReason_END_REASON_EMPTY, since) })
	o.await("a deadline to pass", func() bool { return o.ledger.endedSince(ebbv1.EndReason_END_REASON_DEADLINE, since) })
}

// suffer does a fault. Unless it takes all of a service, drains have to go on before it is undone.
func (o *ordeal) suffer(f fault) {
	o.Helper()
	defer o.dumpIfFailed()
	victims, start := o.victims(f), time.Now()
	o.Log(start.Format(time.StampMilli), f, victims[0].Name)
	for _, m := range victims {
		o.harm(f.harm, m)
	}
	harmed, undo := time.Now(), func() {
		for _, m := range victims {
			o.mend(f.harm, m)
		}
	}
	switch {
	case f.harm == stutter:
		pause(o.Context(), lease.Duration*3/4+time.Duration(o.random.Int64N(int64(lease.Duration/2))))
		undo()
		o.awaitProgress(time.Now())
	case f.whom == all:
		undo()
		o.awaitProgress(time.Now())
	default:
		if stream, leads := written[f.service]; leads && f.whom == leader {
			o.timed(f.String()+", until the standby commits", o.successor(stream, victims[0], start).Sub(start))
		}
		o.awaitProgress(harmed)
		if f.service == "nats" {
			o.timed(fmt.Sprint(f.harm, " nats, until a drain has completed and a deadline passed"), time.Since(start))
		}
		undo()
	}
	o.awaitWhole()
}

// dumpIfFailed has each service write its stacks to its log, since one that hangs says nothing.
func (o *ordeal) dumpIfFailed() {
	for name, members := range o.ebb.Members {
		for _, m := range members {
			if o.Failed() && name != "nats" && !m.Exited() {
				m.Signal(syscall.SIGCONT).Signal(syscall.SIGQUIT).Exits(2).Forget()
			}
		}
	}
}

func (o *ordeal) victims(f fault) []*testenv.Member {
	o.Helper()
	members := o.ebb.Members[f.service]
	switch {
	case f.whom == all:
		return members
	case f.whom == anyOne:
		return []*testenv.Member{members[o.random.IntN(len(members))]}
	case f.service == "nats":
		return []*testenv.Member{o.ebb.StreamLeader(map[whom]wire.Stream{leader: wire.Log, mirrorLeader: wire.Mirror, requestsLeader: wire.Requests}[f.whom])}
	default:
		return []*testenv.Member{o.leader(f.service)}
	}
}

func (o *ordeal) harm(h harm, m *testenv.Member) {
	switch h {
	case kill:
		m.Kill()
	case freeze, stutter:
		m.Signal(syscall.SIGSTOP)
	case reset:
		m.Link.Reset()
	case silence:
		m.Link.Silence()
	}
}

func (o *ordeal) mend(h harm, m *testenv.Member) {
	switch h {
	case kill:
		m.Start()
	case freeze, stutter:
		if slices.Contains(o.ebb.Members["bridge"], m) {
			o.locked(func() { o.thawedAt = time.Now() })
		}
		m.Signal(syscall.SIGCONT)
	case reset, silence:
		m.Link.Mend()
	}
}

// leader waits until just one process of a service takes itself for the leader. So one that was deposed has found out.
func (o *ordeal) leader(service string) *testenv.Member {
	o.Helper()
	var leaders []*testenv.Member
	o.await("one leading "+service, func() bool {
		leaders = slices.DeleteFunc(slices.Clone(o.ebb.Members[service]), func(m *testenv.Member) bool {
			_, metrics := m.Get("/metrics")
			return !strings.Contains(metrics, fmt.Sprintf("ebb_leader{service=%q} 1", service))
		})
		return len(leaders) == 1
	})
	return leaders[0]
}

func (o *ordeal) awaitWhole() {
	o.Helper()
	for service := range written {
		o.leader(service)
	}
	o.ebb.AwaitWhole()
}

// successor waits for a commit by a process other than old, and returns when that was heard.
func (o *ordeal) successor(stream wire.Stream, old *testenv.Member, since time.Time) (at time.Time) {
	o.Helper()
	o.await("a standby to take over "+string(stream), func() bool {
		for _, h := range o.ledger.headsSince(stream, since) {
			if h.GetHolder() != "" && !old.Holds(h.GetHolder()) {
				at = h.heardAt
				return true
			}
		}
		return false
	})
	return at
}

func (o *ordeal) timed(what string, took time.Duration) { o.took[what] = append(o.took[what], took) }

// logTimes reports, and asserts nothing: how long things take depends on the machine.
func (o *ordeal) logTimes() {
	for _, what := range slices.Sorted(maps.Keys(o.took)) {
		times := slices.Sorted(slices.Values(o.took[what]))
		o.Logf("%s: median %.2fs, worst %.2fs, of %d", what, times[len(times)/2].Seconds(), times[len(times)-1].Seconds(), len(times))
	}
}

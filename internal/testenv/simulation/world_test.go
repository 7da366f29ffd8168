package simulation

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/deadline"
	"github.com/ebb/ebb/internal/core/jobwatcher"
	"github.com/ebb/ebb/internal/core/nodewatcher"
	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv/simulation/checker"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// world is one run: ebb's processes, NATS, the cluster, and the parts that act on them.
type world struct {
	engine
	checker   *checker.Checker
	processes []*process
	workload  *workload
	users     *users
	injector  *injector
	fleet     *fleet
	gates     *gates

	mirror, log *stream
	storage
	natsBackAt time.Duration
	// commitSize is small in some runs, so that the work of one step spans several commits, as it does in a large cluster.
	commitSize int
	// snapshotAfter is small in some runs, so that the bridge writes snapshots.
	snapshotAfter int
	// policy is what every coordinator is started with. It may be nil.
	policy *ebbv1.Policy
	// reloads has the policy of each coordinator that has reloaded its file.
	reloads map[*process]coordinator.PolicyRead

	cluster *sim.Cluster
	// surgers holds the services that have opted in to surge.
	surgers       []string
	watches       []*clusterWatch
	nextChange    time.Time
	clusterBackAt time.Duration

	weather    faultRates
	clocksJump bool
	// names counts the calls of newName, and pendingChanges the actions that later has scheduled and not yet run.
	names, pendingChanges int
	// leaderCount counts how often a bridge has become the leader.
	leaderCount int
}

// settleTime is how long ebb has to settle after the faults stop. Runs with surges, Retry-After or triggers have longer waits, and get
// longSettleTime.
const (
	settleTime     = 5 * time.Minute
	longSettleTime = 50 * time.Minute
)

// run runs one seed. It returns the situations that occurred, and the first broken promise, if any.
func run(seed uint64, trace func(string)) (tally checker.Tally, err error) {
	w := &world{engine: engine{Rand: rand.New(rand.NewPCG(seed, 0)), trace: trace}, mirror: newStream(1), log: newStream(1)}
	w.workload, w.users, w.injector, w.fleet = &workload{world: w}, &users{world: w}, &injector{world: w}, &fleet{world: w}
	w.gates = &gates{world: w}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic at %s: %v\n%s", w.elapsed, cause, debug.Stack())
		}
	}()
	w.setUp()
	w.pass(3*time.Second, w.failed)
	w.runWithFaults()
	w.injector.stopFaults()
	if w.lossy {
		w.awaitRepaired()
		return w.checker.Tally, w.err()
	}
	w.gates.open()
	w.awaitSettled(w.checker.WhyUnsettled)
	w.watchOffers()
	w.workload.clearConditions()
	w.users.cleanUp()
	w.awaitSettled(w.checker.WhyNotCleanedUp)
	return w.checker.Tally, w.err()
}

func (w *world) failed() bool { return w.err() != nil }

// newName returns a name that nothing else in the run has.
func (w *world) newName(prefix string) string {
	w.names++
	return fmt.Sprint(prefix, w.names)
}

func (w *world) setUp() {
	// A clock jump that takes several commits to correct may delay a deadline, so runs with jumps use large commits.
	if w.clocksJump, w.commitSize = w.chance(0.15), 800; !w.clocksJump && w.chance(0.5) {
		w.commitSize = pick(&w.engine, 1, 4)
	}
	w.snapshotAfter = pick(&w.engine, 0, 1, 10)
	w.checker, w.cluster = checker.New(w.now), sim.New(w.now)
	w.damage = checker.NewDamage(w.now, w.checker.Tally)
	if w.clocksJump {
		w.checker.Slack = 3 * time.Second
	}
	if w.checker.Signed = w.chance(0.5); w.checker.Signed {
		w.cluster.SignCordons()
	}
	w.cluster.Witness(func(c sim.Change) {
		if w.trace != nil {
			w.note("the cluster has %s %s %.8s %s cordoned=%t, by ebb=%t", c.Node, c.Job, c.Alloc, c.State, c.Cordoned, c.Called)
		}
		w.checker.Change(c)
	})
	w.checker.HasCapacity = func(name string, surge bool) bool {
		return w.cluster.CheckCapacity(context.Background(), driver.Placement{Job: &ebbv1.Job{Id: name}, Surge: surge}) == nil
	}
	w.policy, w.reloads = choosePolicy(&w.engine, w.clocksJump), map[*process]coordinator.PolicyRead{}
	if w.chance(0.15) {
		w.policy = cmp.Or(w.policy, &ebbv1.Policy{})
		w.policy.Reboots = chooseReboots(&w.engine)
	}
	if w.chance(0.25) {
		w.policy = cmp.Or(w.policy, &ebbv1.Policy{})
		w.gates.chooseSteps()
	}
	w.cluster.DeclareTags(tagKeys...)
	if w.checker.Policy = w.policy; w.policy != nil {
		w.note("the coordinators have the %s", describe(w.policy))
	}
	w.workload.populate()
	w.heartbeat()

	nodes := func(r *ebbv1.MirrorRecord) bool { return r.GetBatch() == nil }
	w.spawn("coordinator", 0.8, func(p *process) service { return &coordinatorShell{process: p} })
	w.spawn("bridge", 0.8, func(p *process) service { return &bridgeShell{process: p} })
	w.spawn("nodewatcher", 0.2, func(p *process) service {
		return &watcherShell{process: p, reads: nodes, newCore: func() watcher.Watcher { return nodewatcher.New() }}
	})
	w.spawn("jobwatcher", 0.2, func(p *process) service {
		return &watcherShell{process: p, reads: everyRecord, newCore: func() watcher.Watcher { return jobwatcher.New() }}
	})
	w.spawn("deadline", 0.2, func(p *process) service {
		return &watcherShell{process: p, newCore: func() watcher.Watcher { return deadline.New() }}
	})
}

// spawn starts one process of a service, and a second one with the given probability.
func (w *world) spawn(name string, twice float64, newService func(*process) service) {
	for i := 1; i == 1 || i == 2 && w.chance(twice); i++ {
		p := &process{world: w, name: fmt.Sprint(name, i)}
		p.newService = func() service { return newService(p) }
		w.processes = append(w.processes, p)
		p.start()
	}
}

// runWithFaults runs the phase in which requests are sent, the cluster changes and faults are injected.
func (w *world) runWithFaults() {
	w.injector.chooseFaults()
	length := w.between(10*time.Second, 40*time.Second)
	u, load := w.users, w.workload
	actions := []func(){u.drain, u.drain}
	for _, action := range []func(){
		u.drain, u.join, u.uncordonAndDrain, u.cancel, u.cancelRequest, u.cancelLate, u.restore, u.pause,
		load.uncordon, load.cordon, load.scale, load.redeploy, load.purge, load.changeHealth, load.killNode, load.addNode,
	} {
		if w.chance(0.5) {
			actions = append(actions, action)
		}
	}
	if w.workload.kubernetes && w.chance(0.5) {
		actions = append(actions, w.workload.changeBudget)
	}
	if len(w.gates.runners) > 0 && w.chance(0.6) {
		actions = append(actions, w.gates.killRunner)
	}
	if w.workload.kubernetes && w.chance(0.4) {
		w.later(0, func() { w.workload.autoscale(40) })
	}
	first, others, rolls := u.drain, 2+w.IntN(14), true
	// A run with a roll has fewer drains, so that the roll gets somewhere.
	if f := w.fleet; w.policy.GetReboots() != nil {
		first, others, actions = func() { f.install(length) }, w.IntN(8), append(actions[2:], f.killAgent, f.killAgent, f.removeSentinel, f.tend, u.roll)
	} else if w.chance(0.25) {
		first, others, actions = u.roll, w.IntN(8), append(actions[2:], u.killRunner, u.killRunner, u.tendRoll, u.roll)
	} else {
		rolls = false
	}
	w.later(0, first)
	if rolls && w.chance(0.6) {
		for range 1 + w.IntN(8) {
			w.later(w.between(0, length), u.updateRoll)
		}
	}
	for range others {
		w.later(w.between(0, length), pick(&w.engine, actions...))
	}
	if w.chance(0.3) {
		for range 1 + w.IntN(4) {
			w.later(w.between(0, length), pick(&w.engine, u.cordon, u.cordon, u.uncordon))
		}
	}
	for range w.IntN(2*len(w.injector.faults) + 1) {
		w.later(w.between(0, length), pick(&w.engine, w.injector.faults...))
	}
	for range len(w.policy.GetTriggers()) * (1 + w.IntN(4)) {
		w.later(w.between(0, length), load.raiseCondition)
	}
	if w.policy != nil && !w.clocksJump && w.chance(0.4) {
		w.later(w.between(0, length), w.editPolicy)
	}
	for range 6 {
		w.after(w.between(0, length+longestOutage), w.ask)
	}
	w.injector.surgeFaults = pick(&w.engine, 0, 0.1, 0.3)
	w.pass(length, w.failed)
	w.injector.surgeFaults = 0
}

// awaitSettled advances time until whyNot accepts the leader's status. The run fails if that takes too long.
func (w *world) awaitSettled(whyNot func(*ebbv1.StatusReply) string) {
	last, allowed := "no coordinator answers", settleTime
	if len(w.surgers)+len(w.users.rollers)+len(w.fleet.machines)+len(w.gates.specs) > 0 || w.workload.kubernetes || len(w.policy.GetTriggers()) > 0 {
		allowed = longSettleTime
	}
	for end := w.elapsed + allowed; w.elapsed < end && !w.failed(); {
		w.pass(w.between(time.Second, 2*time.Second), w.failed)
		quiet := w.pendingChanges == 0 && (w.nextChange.IsZero() || w.nextChange.Sub(w.now()) > settleTime)
		for _, c := range w.leaders() {
			if quiet && c.answers() {
				if last = cmp.Or(whyNot(c.status()), w.whyRollsUnsettled(c), w.whyPolicyUnsettled(c)); last == "" {
					w.ask()
					return
				}
				w.gates.retryReturns(c)
			}
		}
	}
	w.checker.Fail(7, "%s after the faults stopped, %s", allowed, last)
}

// describe formats a message on one line. It normalizes the spacing, which prototext varies between builds on purpose.
func describe(m proto.Message) string {
	text := prototext.MarshalOptions{}.Format(m)
	return string(m.ProtoReflect().Descriptor().Name()) + " " + strings.Join(strings.Fields(text), " ")
}

// later schedules an action that may change the cluster, and reports its changes to the watches.
func (w *world) later(d time.Duration, do func()) {
	w.pendingChanges++
	w.after(d, func() {
		w.pendingChanges--
		w.publishChanges()
		do()
		w.publishChanges()
	})
}

// watchOffers lets the cluster refuse a few more evictions after ebb has settled, to check that drain.blocked does not flap.
func (w *world) watchOffers() {
	if w.checker.HasRefusedStops() && !w.failed() {
		// First the last faults must end, and the calls with unknown outcomes must expire.
		w.pass(longestOutage+75*time.Second, w.failed)
		w.checker.WatchBlocked()
		w.pass(40*time.Second, w.failed)
		w.awaitSettled(w.checker.WhyUnsettled)
	}
}

// ask sends status and check queries to every coordinator that would answer, and has the checker judge the replies.
func (w *world) ask() {
	for _, c := range w.leaders() {
		if c.answers() {
			w.checker.Status(c.status())
			c.judgeReadiness()
			for _, node := range w.workload.nodes {
				w.checker.Checked(node, c.check(node))
			}
		}
	}
}

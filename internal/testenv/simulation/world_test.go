package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/core/deadline"
	"github.com/ebb/ebb/internal/core/jobwatcher"
	"github.com/ebb/ebb/internal/core/nodewatcher"
	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv/simulation/checker"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// world is one run.
type world struct {
	engine
	checker   *checker.Checker
	processes []*process

	mirror, log *stream
	requests    []intake.Request
	natsBackAt  time.Duration
	// commitSize is small in some runs, so that a step's work spans commits as it does in a large cluster.
	commitSize int
	// policy is what every coordinator is started with. It may be nil.
	policy *ebbv1.Policy

	cluster         *sim.Cluster
	nodes, services []string
	// surgers is the services that have opted in to surge.
	surgers []string
	// kubernetes is set in the runs that have budgets, and ownJobs is then the chance that a service is a part of ebb.
	kubernetes    bool
	ownJobs       float64
	budgets       []sim.Budget
	watches       []*clusterWatch
	nextNews      time.Time
	clusterBackAt time.Duration

	weather    weather
	faults     []func()
	clocksJump bool
	// meddling is the chance, while the storm lasts, that a call that concerns a surge meets a cancel or a crash.
	meddling float64
	// ids is the last number given out for a name, and plans how much has yet to be done to the cluster.
	ids, plans int
	// terms is how often a bridge has begun to lead.
	terms int
}

// recovery is how long ebb has to come to rest, once the faults have stopped. A surge's waits are longer, and so is Retry-After.
const (
	recovery      = 5 * time.Minute
	surgeRecovery = 30 * time.Minute
)

// run plays a seed, and returns what went wrong, if anything, and what it came across.
func run(seed uint64, trace func(string)) (tally checker.Tally, err error) {
	w := &world{engine: engine{Rand: rand.New(rand.NewPCG(seed, 0)), trace: trace}, mirror: newStream(1), log: newStream(1)}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic at %s: %v\n%s", w.elapsed, cause, debug.Stack())
		}
	}()
	w.setUp()
	w.pass(3*time.Second, w.failed)
	w.storm()
	w.calm()
	w.awaitRest(w.checker.Unrest)
	w.watchOffers()
	w.cleanUp()
	w.awaitRest(w.checker.Untidy)
	return w.checker.Tally, w.checker.Err()
}

func (w *world) failed() bool { return w.checker.Err() != nil }

func (w *world) setUp() {
	// Times that take several commits to move may come out late, if never early.
	if w.clocksJump, w.commitSize = w.chance(0.15), 800; !w.clocksJump && w.chance(0.5) {
		w.commitSize = pick(&w.engine, 1, 4)
	}
	w.checker, w.cluster = checker.New(w.now), sim.New(w.now)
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
	w.checker.HasRoom = func(name string, surge bool) bool {
		return w.cluster.CheckCapacity(context.Background(), driver.Placement{Job: &ebbv1.Job{Id: name}, Surge: surge}) == nil
	}
	w.populate()
	w.heartbeat()

	all := func(*ebbv1.MirrorRecord) bool { return true }
	nodes := func(r *ebbv1.MirrorRecord) bool { return r.GetAlloc() == nil && r.GetJob() == nil }
	w.spawn("coordinator", 0.8, func(p *process) service { return &coordinatorShell{process: p} })
	w.spawn("bridge", 0.8, func(p *process) service { return &bridgeShell{process: p} })
	w.spawn("nodewatcher", 0.2, func(p *process) service {
		return &watcherShell{process: p, reads: nodes, newCore: func() watcher.Watcher { return nodewatcher.New() }}
	})
	w.spawn("jobwatcher", 0.2, func(p *process) service {
		return &watcherShell{process: p, reads: all, newCore: func() watcher.Watcher { return jobwatcher.New() }}
	})
	w.spawn("deadline", 0.2, func(p *process) service {
		return &watcherShell{process: p, newCore: func() watcher.Watcher { return deadline.New() }}
	})
}

// spawn starts a service, and with some chance a second.
func (w *world) spawn(name string, twice float64, newService func(*process) service) {
	for i := 1; i == 1 || i == 2 && w.chance(twice); i++ {
		p := &process{world: w, name: fmt.Sprint(name, i)}
		p.newService = func() service { return newService(p) }
		w.processes = append(w.processes, p)
		p.start()
	}
}

// storm is the time in which things are asked for, and go wrong.
func (w *world) storm() {
	w.drawWeather()
	length := w.between(10*time.Second, 40*time.Second)
	deeds := []func(){w.drain, w.drain}
	for _, deed := range []func(){
		w.drain, w.cancel, w.changeMind, w.restore, w.pause, w.uncordon, w.cordon, w.scale, w.redeploy, w.purge, w.sicken, w.killNode, w.addNode,
	} {
		if w.chance(0.5) {
			deeds = append(deeds, deed)
		}
	}
	if w.kubernetes && w.chance(0.5) {
		deeds = append(deeds, w.changeBudget)
	}
	if w.kubernetes && w.chance(0.4) {
		w.later(0, func() { w.autoscale(40) })
	}
	w.later(0, w.drain)
	for range 2 + w.IntN(14) {
		w.later(w.between(0, length), pick(&w.engine, deeds...))
	}
	for range w.IntN(2*len(w.faults) + 1) {
		w.later(w.between(0, length), pick(&w.engine, w.faults...))
	}
	for range 6 {
		w.after(w.between(0, length+longestOutage), w.ask)
	}
	w.meddling = pick(&w.engine, 0, 0.1, 0.3)
	w.pass(length, w.failed)
	w.meddling = 0
}

// awaitRest lets time pass until the checker has nothing to object to in ebb's status.
func (w *world) awaitRest(objection func(*ebbv1.StatusReply) string) {
	last, allowed := "no coordinator answers", recovery
	if len(w.surgers) > 0 || w.kubernetes {
		allowed = surgeRecovery
	}
	for end := w.elapsed + allowed; w.elapsed < end && !w.failed(); {
		w.pass(w.between(time.Second, 2*time.Second), w.failed)
		quiet := w.plans == 0 && (w.nextNews.IsZero() || w.nextNews.Sub(w.now()) > recovery)
		for _, c := range w.leaders() {
			if quiet && c.answers() {
				if last = objection(c.status()); last == "" {
					w.ask()
					return
				}
			}
		}
	}
	w.checker.Fail(7, "%s after the faults stopped, %s", allowed, last)
}

// describe is a message on one line. The spacing of prototext varies between builds on purpose.
func describe(m proto.Message) string {
	text := prototext.MarshalOptions{}.Format(m)
	return string(m.ProtoReflect().Descriptor().Name()) + " " + strings.Join(strings.Fields(text), " ")
}

package scenario

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/core/deadline"
	"github.com/ebb/ebb/internal/core/jobwatcher"
	"github.com/ebb/ebb/internal/core/nodewatcher"
	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const tick = 100 * time.Millisecond

// service is a part of the rig that can be stopped and started.
type service string

const (
	bridgeProcess      service = "bridge"
	coordinatorProcess service = "coordinator"
	nodewatcherProcess service = "nodewatcher"
	jobwatcherProcess  service = "jobwatcher"
	deadlineProcess    service = "deadline"
)

var services = []service{bridgeProcess, nodewatcherProcess, jobwatcherProcess, deadlineProcess, coordinatorProcess}

// deployment runs the real loops and watchers, joined by streams in memory. Messages take no time.
type deployment struct {
	*testing.T
	*sim.Cluster
	now, began time.Time
	witness    *witness

	// steps counts the times that the clock has moved.
	steps int

	// A process that is not running is nil, or missing from watchers. coordinator is the core of coordinatorLoop.
	bridge          *bridge.Loop
	coordinatorLoop *coordinator.Loop
	coordinator     *coordinator.Coordinator
	watchers        map[service]watcher.Watcher

	mirror stream[*ebbv1.MirrorRecord]
	log    stream[*ebbv1.LogRecord]
	// follower reads the mirror for all running processes.
	follower *state.MirrorReader
	// logReader reads each commit before log keeps it, so log has whole drains.
	logReader state.LogReader
	// onLogRecord, if set, is called with each record as the coordinator sent it.
	onLogRecord func(*ebbv1.LogRecord)
	requests    []intake.Request
	events      []state.Event
	archive     map[string]archived

	// stride is how far the clock moves at a time. Tests that cover hours take longer steps.
	stride time.Duration
	policy *ebbv1.Policy
	// own, if set, is what a coordinator that starts has read, in place of policy.
	own *coordinator.PolicyRead
	// adopt lets a bridge that starts accept the state of another cluster.
	adopt bool
	// lag is how late the cluster's reports reach the bridge.
	lag      time.Duration
	inFlight []lateReport
	// watching is set once a watch has sent its full report.
	watching bool
	// undeclared is a feature of the cluster that a bridge leaves out when it starts to watch.
	undeclared ebbv1.Feature
	// holdCalls keeps the bridge from making calls, as its rate limit may.
	holdCalls bool
	// sent has the time at which each stop was sent to the cluster, whatever the answer was.
	sent []time.Time
	// stepRunner is nil unless the policy has steps.
	stepRunner *stepRunner
	// loseProposals keeps the jobwatcher's proposals from reaching the coordinator.
	loseProposals bool
	// commitsLeft, unless negative, is how many more commits the coordinator stores before it dies.
	commitsLeft int
}

type lateReport struct {
	driver.Report
	at time.Time
}

type archived struct {
	*ebbv1.Accepted
	at time.Time
}

// stream keeps the last record of each subject, as JetStream does.
type stream[R interface {
	proto.Message
	GetRemoved() bool
}] struct {
	sequence uint64
	records  map[string]R
	head     R
}

func (s *stream[R]) commit(records []R, head R, subject func(R) string) []R {
	if s.records == nil {
		s.records = map[string]R{}
	}
	for _, r := range records {
		if s.records[subject(r)] = r; r.GetRemoved() {
			delete(s.records, subject(r))
		}
	}
	s.sequence, s.head = s.sequence+uint64(len(records))+1, head
	return append(slices.Clone(records), head)
}

func (s *stream[R]) replay() []R {
	var records []R
	for _, subject := range slices.Sorted(maps.Keys(s.records)) {
		records = append(records, proto.CloneOf(s.records[subject]))
	}
	if s.sequence > 0 {
		records = append(records, proto.CloneOf(s.head))
	}
	return records
}

// newRig returns a running ebb on a cluster of empty nodes.
func newRig(t *testing.T, nodes ...string) *rig {
	t.Helper()
	t.Parallel()
	d := &deployment{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), watchers: map[service]watcher.Watcher{}, commitsLeft: -1, stride: tick}
	r := &rig{assertions{d}}
	r.archive = map[string]archived{}
	r.began, r.Cluster = r.now, sim.New(func() time.Time { return r.now })
	r.witness = newWitness(r)
	r.AddNodes(nodes...)
	r.start(services...)
	r.pass(tick)
	return r
}

func (r *deployment) mirrorSoFar() state.MirrorUpdate {
	records := r.mirror.replay()
	slices.SortStableFunc(records[:max(len(records)-1, 0)], func(a, b *ebbv1.MirrorRecord) int {
		return cmp.Compare(a.GetBatch().GetNumber(), b.GetBatch().GetNumber())
	})
	return r.read(&state.MirrorReader{}, records)
}

func (r *deployment) read(reader *state.MirrorReader, records []*ebbv1.MirrorRecord) state.MirrorUpdate {
	for _, record := range records {
		if err := reader.Read(record, nil); err != nil {
			r.Fatal(err)
		}
	}
	return reader.Take(r.mirror.sequence)
}

func (r *deployment) logSoFar() state.LogUpdate {
	return state.LogUpdate{Sequence: r.log.sequence, Records: r.log.replay()}
}

// clock returns the present. The monotonic clock moves by one renewal interval in each step, however long that is, so that a test can take long
// steps without a lease lapsing.
func (r *deployment) clock() lease.Now {
	return lease.Now{Monotonic: time.Unix(1<<30, 0).Add(time.Duration(r.steps) * lease.RenewInterval), Wall: r.now}
}

// start starts services from what is stored, in place of any that are running.
func (r *deployment) start(names ...service) {
	// A new process has already watched the last leader's head for as long as a lease lasts, so it takes over at once.
	earlier := lease.Now{Monotonic: r.clock().Monotonic.Add(-lease.Duration), Wall: r.now}
	for _, name := range names {
		switch r.crash(name); name {
		case bridgeProcess:
			r.bridge, r.watching = bridge.NewLoop(bridge.Config{Adopt: r.adopt}, &lease.Standby{Holder: "bridge"}), false
			r.bridge.Handle(bridge.MirrorRead(r.mirrorSoFar()), earlier)
			r.bridge.Handle(bridge.LogRead(r.logSoFar()), earlier)
			r.toBridge(bridge.Tick{})
		case coordinatorProcess:
			r.coordinatorLoop = coordinator.NewLoop(coordinator.Config{Policy: r.policy}, &lease.Standby{Holder: "coordinator"}, earlier)
			if r.commitsLeft = -1; r.own != nil {
				r.coordinatorLoop.Handle(*r.own, earlier)
			}
			r.coordinatorLoop.Handle(coordinator.MirrorRead(r.mirrorSoFar()), earlier)
			r.coordinatorLoop.Handle(coordinator.LogRead(r.logSoFar()), earlier)
			r.toCoordinator(coordinator.Tick{})
		case nodewatcherProcess:
			r.startWatcher(name, nodewatcher.New())
		case jobwatcherProcess:
			r.startWatcher(name, jobwatcher.New())
		case deadlineProcess:
			r.startWatcher(name, deadline.New())
		}
	}
}

func (r *deployment) startWatcher(name service, w watcher.Watcher) {
	w.ApplyMirror(r.mirrorSoFar(), r.now)
	w.ApplyLog(r.logSoFar())
	r.watchers[name] = w
}

func (r *deployment) crash(names ...service) {
	for _, name := range names {
		delete(r.watchers, name)
		if name == bridgeProcess {
			r.bridge = nil
		}
		if name == coordinatorProcess {
			r.coordinatorLoop, r.coordinator = nil, nil
		}
	}
}

// pass lets time pass.
func (r *deployment) pass(d time.Duration) {
	r.Helper()
	r.quiesce()
	for end := r.now.Add(d); r.now.Before(end); {
		r.now, r.steps = r.now.Add(r.stride), r.steps+1
		r.readCluster()
		if r.bridge != nil {
			r.inFlight = append(r.inFlight, lateReport{at: r.now.Add(r.lag)})
			r.toBridge(bridge.Tick{})
			r.runBridge()
		}
		r.toCoordinator(coordinator.Tick{})
		r.quiesce()
	}
}

// quiesce runs everything until nothing more happens at this instant.
func (r *deployment) quiesce() {
	r.Helper()
	for range 1000 {
		before := r.mirror.sequence + r.log.sequence
		r.readCluster()
		called := r.runBridge()
		r.runWatchers()
		r.runCoordinator()
		if reported := r.stepRunner.report(); !called && !reported && r.mirror.sequence+r.log.sequence == before {
			return
		}
	}
	r.Fatal("the services never come to rest")
}

func (r *deployment) readCluster() {
	news, _, err := r.News()
	if r.bridge != nil && err == nil && !r.watching {
		var whole driver.Report
		if whole, err = r.Snapshot(); err == nil {
			identity := *whole.Full
			identity.Features = slices.DeleteFunc(slices.Clone(identity.Features), func(f ebbv1.Feature) bool { return f == r.undeclared })
			whole.Full = &identity
		}
		news, r.inFlight, r.watching = []driver.Report{whole}, nil, true
	}
	for _, report := range news {
		r.inFlight = append(r.inFlight, lateReport{report, r.now.Add(r.lag)})
	}
	if r.bridge != nil && err != nil {
		r.toBridge(bridge.WatchEnded{Err: err})
	}
}

func (r *deployment) runWatchers() {
	for _, name := range services {
		if w := r.watchers[name]; w != nil {
			messages, _ := w.Poll(r.now)
			for _, m := range messages {
				r.report(m)
			}
		}
	}
}

// report hands the coordinator a watcher's message.
func (r *deployment) report(m proto.Message) {
	report := coordinator.Report{Message: m, At: r.now}
	for _, request := range r.requests {
		if request.Subject == wire.DrainCancel || request.Subject == wire.DrainPause {
			report.LastCancel = request.Sequence
		}
	}
	if _, proposal := m.(*ebbv1.AllocProposal); !proposal || !r.loseProposals {
		r.toCoordinator(report)
	}
}

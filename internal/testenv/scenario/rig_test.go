package scenario

import (
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/deadline"
	"github.com/ebb/ebb/internal/core/jobwatcher"
	"github.com/ebb/ebb/internal/core/nodewatcher"
	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/limits"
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

// rig is the services' cores, joined by streams in memory. Messages take no time.
type rig struct {
	*testing.T
	*sim.Cluster
	now, began time.Time
	witness    *witness

	bridge      *bridge.Bridge
	coordinator *coordinator.Coordinator
	watchers    map[service]watcher.Watcher

	mirror   stream[*ebbv1.MirrorRecord]
	log      stream[*ebbv1.LogRecord]
	epoch    uint64
	requests []coordinator.Request
	events   []state.Event
	archive  map[string]archived

	// stride is how far the clock moves at a time. Stories that last for hours take longer steps.
	stride time.Duration
	policy *ebbv1.Policy
	// lag is how late the cluster's news reaches the bridge.
	lag      time.Duration
	inFlight []lateReport
	watching bool
	// undeclared is a feature of the cluster that a bridge leaves out when it starts to watch.
	undeclared ebbv1.Feature
	// holdCalls keeps the bridge from making calls, as its rate limit may.
	holdCalls bool
	// sent is when each stop was sent to the cluster, whatever came of it.
	sent []time.Time
	// loseProposals keeps them from the coordinator.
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
	r := &rig{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), watchers: map[service]watcher.Watcher{}, commitsLeft: -1, stride: tick}
	r.archive = map[string]archived{}
	r.began, r.Cluster = r.now, sim.New(func() time.Time { return r.now })
	r.witness = newWitness(r)
	r.AddNodes(nodes...)
	r.start(services...)
	r.pass(tick)
	return r
}

func ignore(string, string) {}

func (r *rig) mirrorSoFar() state.MirrorUpdate {
	return state.MirrorUpdate{Sequence: r.mirror.sequence, Records: r.mirror.replay()}
}

func (r *rig) logSoFar() state.LogUpdate {
	return state.LogUpdate{Sequence: r.log.sequence, Records: r.log.replay()}
}

// start starts services from what is stored, in place of any that are running.
func (r *rig) start(names ...service) {
	for _, name := range names {
		view, log := state.NewMirror(), state.New()
		view.Apply(r.mirrorSoFar(), r.now, ignore)
		log.Apply(r.logSoFar(), ignore)
		switch name {
		case bridgeProcess:
			r.commitMirror(bridge.Takeover(view))
			r.bridge, r.watching = bridge.New(view, log, false, r.now), false
		case coordinatorProcess:
			r.coordinator, r.commitsLeft = coordinator.New(view, log, uint64(len(r.requests)), r.now), -1
			for _, request := range r.requests[log.Head.GetRequestCursor():] {
				r.coordinator.Request(request)
			}
			r.epoch++
			r.commitLog(r.coordinator.Idle())
			r.coordinator.SetPolicy(r.policy)
		case nodewatcherProcess:
			r.startWatcher(name, nodewatcher.New())
		case jobwatcherProcess:
			r.startWatcher(name, jobwatcher.New())
		case deadlineProcess:
			r.startWatcher(name, deadline.New())
		}
	}
}

func (r *rig) startWatcher(name service, w watcher.Watcher) {
	w.ApplyMirror(r.mirrorSoFar(), r.now)
	w.ApplyLog(r.logSoFar())
	r.watchers[name] = w
}

func (r *rig) crash(names ...service) {
	for _, name := range names {
		delete(r.watchers, name)
		if name == bridgeProcess {
			r.bridge = nil
		}
		if name == coordinatorProcess {
			r.coordinator = nil
		}
	}
}

// pass lets time pass.
func (r *rig) pass(d time.Duration) {
	r.Helper()
	r.quiesce()
	for end := r.now.Add(d); r.now.Before(end); {
		r.now = r.now.Add(r.stride)
		r.readCluster()
		if r.bridge != nil {
			r.inFlight = append(r.inFlight, lateReport{at: r.now.Add(r.lag)})
			r.bridge.Tick(r.now)
			r.runBridge()
			r.flushBridge()
		}
		r.quiesce()
	}
}

// quiesce runs everything until nothing more happens at this instant.
func (r *rig) quiesce() {
	r.Helper()
	for range 1000 {
		before := r.mirror.sequence + r.log.sequence
		r.readCluster()
		called := r.runBridge()
		r.runWatchers()
		r.runCoordinator()
		if !called && r.mirror.sequence+r.log.sequence == before {
			return
		}
	}
	r.Fatal("the services never come to rest")
}

func (r *rig) readCluster() {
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
		r.bridge.Lost(err)
		r.inFlight, r.watching = nil, false
	}
}

func (r *rig) runBridge() (called bool) {
	if r.bridge == nil {
		return false
	}
	for ; len(r.inFlight) > 0 && !r.inFlight[0].at.After(r.now); r.inFlight = r.inFlight[1:] {
		if err := r.bridge.Observe(r.inFlight[0].Report, r.now); err != nil {
			r.Fatal(err)
		}
	}
	for !r.holdCalls {
		call, ok := r.bridge.Next(r.now)
		if !ok {
			break
		}
		if call.What == "stop" {
			r.sent = append(r.sent, r.now)
		}
		r.bridge.Finish(call, call.Do(r.Context(), r.Cluster), r.now)
		called = true
	}
	if r.bridge.Dirty(r.now, "") {
		r.flushBridge()
	}
	return called
}

func (r *rig) flushBridge() {
	for _, commit := range r.bridge.Flush(r.now, "") {
		r.commitMirror(commit)
	}
}

func (r *rig) commitMirror(c state.MirrorCommit) {
	checkLimits(r.T, c.Records, nil)
	records := r.mirror.commit(c.Records, &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Head{Head: c.Head}}, wire.MirrorSubject)
	u := state.MirrorUpdate{Sequence: r.mirror.sequence, Records: records}
	for _, w := range r.watchers {
		w.ApplyMirror(u, r.now)
	}
	if r.coordinator != nil {
		r.coordinator.ApplyMirror(u, r.now)
	}
}

func (r *rig) runWatchers() {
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
func (r *rig) report(m proto.Message) {
	report := coordinator.Report{Message: m, At: r.now}
	for _, request := range r.requests {
		if request.Subject == wire.DrainCancel || request.Subject == wire.DrainPause {
			report.LastCancel = request.Sequence
		}
	}
	if _, proposal := m.(*ebbv1.AllocProposal); r.coordinator != nil && (!proposal || !r.loseProposals) {
		r.coordinator.Report(report)
	}
}

func (r *rig) runCoordinator() {
	if r.coordinator == nil {
		return
	}
	r.recall(r.coordinator.Wanted()...)
	for _, commit := range r.coordinator.Step(r.now) {
		if r.commitsLeft == 0 {
			r.crash(coordinatorProcess)
			return
		}
		r.commitsLeft--
		r.commitLog(commit)
	}
}

// recall serves the coordinator from the archive, whose answers expire as they do in JetStream.
func (r *rig) recall(ids ...string) {
	for _, id := range ids {
		if r.now.Sub(r.archive[id].at) >= limits.Retention {
			delete(r.archive, id)
		}
		r.coordinator.Recall(id, r.archive[id].Accepted)
	}
}

func (r *rig) commitLog(c state.LogCommit) {
	checkLimits(r.T, c.Records, c.Events, c.Archived...)
	for _, accepted := range c.Archived {
		r.archive[accepted.RequestId] = archived{proto.CloneOf(accepted), r.now}
	}
	c.Head.Lease = &ebbv1.Lease{Epoch: r.epoch}
	records := r.log.commit(c.Records, &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Head{Head: c.Head}}, wire.LogSubject)
	u := state.LogUpdate{Sequence: r.log.sequence, Records: records}
	for _, w := range r.watchers {
		w.ApplyLog(u)
	}
	if r.bridge != nil {
		r.bridge.ApplyLog(u)
	}
	for _, event := range c.Events {
		r.witness.event(event)
		r.events = append(r.events, event)
	}
}

// checkLimits fails a commit that JetStream would refuse.
func checkLimits[R proto.Message](t *testing.T, records []R, events []state.Event, archived ...*ebbv1.Accepted) {
	t.Helper()
	if n := len(records) + len(events) + len(archived) + 1; n > 1000 {
		t.Fatalf("a commit has %d messages", n)
	}
	size := 0
	for _, r := range records {
		size = max(size, proto.Size(r))
	}
	for _, e := range events {
		size = max(size, proto.Size(e.Message))
	}
	if size > limits.MaxPayload {
		t.Fatalf("a commit has a message of %d bytes", size)
	}
}

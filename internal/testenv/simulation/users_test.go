package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/testenv/simulation/checker"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// users sends requests to ebb.
type users struct {
	*world
	// drains holds the drain requests that have been sent.
	drains  []*ebbv1.DrainRequest
	rollers []*roller
	// cordoned holds the nodes that cordon requests have named.
	cordoned []string
}

func (u *users) nextID() string { return u.newName("r") }

// send stores a request. Sometimes it stores it again later, as a sender does after a lost acknowledgement.
func (u *users) send(subject string, m checker.Request) {
	data, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	store := func() {
		u.checker.Stored(m)
		u.storeRequest(m.GetId(), subject, data)
	}
	if u.trace != nil {
		u.note("someone sends %s", describe(m))
	}
	if store(); u.chance(u.weather.repeatedReports) {
		u.after(u.between(0, 10*time.Second), store)
	}
}

func (u *users) drain() { u.drainNodes(u.workload.someNodes()) }

// join sends a few more requests for a node that has just been asked for, and cancels some of them.
func (u *users) join() {
	nodes := u.workload.someNodes()[:1]
	for range 2 + u.IntN(2) {
		u.later(u.between(0, 4*time.Second), func() { u.drainNodes(nodes) })
	}
	u.later(u.between(0, 15*time.Second), u.cancelRequest)
}

// uncordonAndDrain uncordons a node by hand, and at once asks for its drain.
func (u *users) uncordonAndDrain() {
	nodes := u.workload.someNodes()[:1]
	if len(u.drains) > 0 {
		nodes = pick(&u.engine, u.drains...).Nodes[:1]
	}
	if u.checker.Cordoned(nodes[0]) {
		u.note("someone uncordons %s", nodes[0])
		u.cluster.Cordon(nodes[0], false)
		u.checker.Tally["drain just after an uncordon"]++
		u.drainNodes(nodes)
	}
}

func (u *users) cancelRequest() {
	if recent := u.drains[max(len(u.drains)-3, 0):]; len(recent) > 0 {
		u.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: u.nextID(), RequestId: pick(&u.engine, recent...).Id})
	}
}

func (u *users) drainNodes(nodes []string) {
	r := &ebbv1.DrainRequest{
		Id: u.nextID(), Nodes: nodes, Concurrency: u.Uint32N(3), Update: u.chance(0.15),
		Settle: durationpb.New(u.between(0, 8*time.Second)), MaxFailures: new(u.Uint32N(2)),
	}
	switch n := u.IntN(20); {
	case n == 0:
		r.Now = true
	case n == 1 && !u.clocksJump:
		r.TerminatesAt = timestamppb.New(u.now().Add(u.between(0, 40*time.Second)))
	case n < 10:
		r.Deadline = durationpb.New(u.between(ms, 25*time.Second))
		r.OnDeadline = pick(&u.engine, ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED, ebbv1.OnDeadline_ON_DEADLINE_FORCE, ebbv1.OnDeadline_ON_DEADLINE_FAIL)
	case n < 13:
		r.NoDeadline = true
	default:
		r.CordonFirst = u.chance(0.3)
	}
	if u.chance(0.2) {
		r.IgnoreSystem = new(true)
	}
	if u.chance(0.2) {
		r.StopBatch = new(true)
	}
	if u.chance(0.3) {
		r.Surge = new(true)
	}
	if u.chance(0.15) {
		r.NoRoomCheck = new(true)
	}
	u.drains = append(u.drains, r)
	u.send(wire.DrainRequest, r)
}

func (u *users) cancel() {
	r := &ebbv1.CancelRequest{Id: u.nextID(), KeepCordon: u.chance(0.2), All: u.chance(0.2)}
	if !r.All {
		r.Nodes = u.workload.someNodes()[:1]
	}
	u.send(wire.DrainCancel, r)
}

// cancelLate requests a drain and cancels it just before its deadline, while the coordinator is slow to read requests.
func (u *users) cancelLate() {
	nodes, allowed := u.workload.someNodes()[:1], u.between(time.Second, 4*time.Second)
	u.send(wire.DrainRequest, &ebbv1.DrainRequest{Id: u.nextID(), Nodes: nodes, Deadline: durationpb.New(allowed)})
	u.later(allowed-u.between(0, time.Second), func() {
		for _, c := range u.leaders() {
			c.requests.stall(u.between(0, 3*time.Second))
		}
		u.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: u.nextID(), Nodes: nodes})
	})
}

func (u *users) restore() {
	u.send(wire.NodeRestore, &ebbv1.RestoreRequest{Id: u.nextID(), Nodes: u.workload.someNodes()[:1]})
}

// cordon sends what 'ebb cordon' does. It often picks a node that has a drain, and often drains the node and cancels that afterwards.
func (u *users) cordon() {
	r := &ebbv1.CordonRequest{Id: u.nextID(), Nodes: u.workload.someNodes()}
	if len(u.drains) > 0 && u.chance(0.3) {
		r.Nodes = pick(&u.engine, u.drains...).Nodes
	}
	nodes := r.Nodes[:1]
	if u.cordoned = append(u.cordoned, nodes...); u.chance(0.1) {
		r.Nodes, r.Selector = nil, "zone=1"
	}
	if u.send(wire.NodeCordon, r); u.chance(0.4) {
		u.later(u.between(0, 3*time.Second), func() { u.drainNodes(nodes) })
		u.later(u.between(0, 6*time.Second), func() { u.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: u.nextID(), Nodes: nodes}) })
	}
}

// uncordon sends what 'ebb uncordon' does, for a node that a cordon request has named. Sometimes it cordons the node again soon.
func (u *users) uncordon() {
	if len(u.cordoned) == 0 {
		return
	}
	nodes := []string{pick(&u.engine, u.cordoned...)}
	if u.send(wire.NodeRestore, &ebbv1.RestoreRequest{Id: u.nextID(), Nodes: nodes}); u.chance(0.3) {
		u.later(u.between(0, 2*time.Second), func() { u.send(wire.NodeCordon, &ebbv1.CordonRequest{Id: u.nextID(), Nodes: nodes}) })
	}
}

var pauseNames = []string{"", "freeze", "incident"}

// pause sets one or two pauses, and usually lifts each later.
func (u *users) pause() {
	for range 1 + u.IntN(2) {
		name := pick(&u.engine, pauseNames...)
		u.send(wire.DrainPause, &ebbv1.PauseRequest{Id: u.nextID(), Name: name})
		if u.chance(0.93) {
			u.after(u.between(0, 25*time.Second), func() { u.resume(name) })
		}
	}
}

func (u *users) resume(name string) {
	u.send(wire.DrainResume, &ebbv1.ResumeRequest{Id: u.nextID(), Name: name})
}

// cleanUp resumes and cancels all drains, and restores every node.
func (u *users) cleanUp() {
	for _, name := range pauseNames {
		u.resume(name)
	}
	u.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: u.nextID(), All: true})
	u.restoreEach()
	if len(u.rollers)+len(u.fleet.machines) > 0 {
		// A restore is refused while the command of a cancelled roll still runs.
		u.after(10*time.Minute, u.restoreEach)
	}
}

func (u *users) restoreEach() {
	for node := range slices.Chunk(u.workload.nodes, 1) {
		u.send(wire.NodeRestore, &ebbv1.RestoreRequest{Id: u.nextID(), Nodes: node})
	}
}

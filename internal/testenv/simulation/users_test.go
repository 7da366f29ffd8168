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
type users struct{ *world }

func (u *users) nextID() string { return u.newName("r") }

// send stores a request. Sometimes it stores it again later, as a sender does after a lost acknowledgement.
func (u *users) send(subject string, m checker.Request) {
	data, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	store := func() { u.storeRequest(m.GetId(), subject, data) }
	if u.trace != nil {
		u.note("someone sends %s", describe(m))
	}
	u.checker.Stored(m)
	if store(); u.chance(u.weather.repeatedReports) {
		u.after(u.between(0, 10*time.Second), store)
	}
}

func (u *users) drain() {
	r := &ebbv1.DrainRequest{
		Id: u.nextID(), Nodes: u.workload.someNodes(), Concurrency: u.Uint32N(3), Update: u.chance(0.15),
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
	if u.chance(0.1) {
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

func (u *users) pause() {
	u.send(wire.DrainPause, &ebbv1.PauseRequest{Id: u.nextID()})
	if u.chance(0.9) {
		u.after(u.between(0, 25*time.Second), u.resume)
	}
}

func (u *users) resume() { u.send(wire.DrainResume, &ebbv1.ResumeRequest{Id: u.nextID()}) }

// cleanUp resumes and cancels all drains, and restores every node.
func (u *users) cleanUp() {
	u.resume()
	u.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: u.nextID(), All: true})
	for node := range slices.Chunk(u.workload.nodes, 1) {
		u.send(wire.NodeRestore, &ebbv1.RestoreRequest{Id: u.nextID(), Nodes: node})
	}
}

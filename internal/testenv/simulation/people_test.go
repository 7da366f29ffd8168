package simulation

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/testenv/simulation/checker"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// What is asked of ebb.

func (w *world) nextID() string {
	w.ids++
	return fmt.Sprint("r", w.ids)
}

// send stores a request, and sometimes once more later, as a sender does that has missed the acknowledgement.
func (w *world) send(subject string, m checker.Request) {
	data, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	store := func() {
		r := intake.Request{Subject: subject, Sequence: uint64(len(w.requests) + 1), Body: wire.BodyOf("", data)}
		w.requests = append(w.requests, r)
		for _, c := range w.leaders() {
			c.request(r)
		}
	}
	if w.trace != nil {
		w.note("someone sends %s", describe(m))
	}
	w.checker.Stored(m)
	if store(); w.chance(w.weather.repeatedReports) {
		w.after(w.between(0, 10*time.Second), store)
	}
}

// someNodes favours the first few, so that requests meet.
func (w *world) someNodes() []string {
	nodes := []string{w.nodes[min(w.IntN(len(w.nodes)), w.IntN(len(w.nodes)))]}
	for w.chance(0.3) {
		nodes = append(nodes, pick(&w.engine, w.nodes...))
	}
	return nodes
}

func (w *world) drain() {
	r := &ebbv1.DrainRequest{
		Id: w.nextID(), Nodes: w.someNodes(), Concurrency: w.Uint32N(3), Update: w.chance(0.15),
		Settle: durationpb.New(w.between(0, 8*time.Second)), MaxFailures: new(w.Uint32N(2)),
	}
	switch n := w.IntN(20); {
	case n == 0:
		r.Now = true
	case n == 1 && !w.clocksJump:
		r.TerminatesAt = timestamppb.New(w.now().Add(w.between(0, 40*time.Second)))
	case n < 10:
		r.Deadline = durationpb.New(w.between(ms, 25*time.Second))
		r.OnDeadline = pick(&w.engine, ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED, ebbv1.OnDeadline_ON_DEADLINE_FORCE, ebbv1.OnDeadline_ON_DEADLINE_FAIL)
	case n < 13:
		r.NoDeadline = true
	default:
		r.CordonFirst = w.chance(0.3)
	}
	if w.chance(0.1) {
		r.IgnoreSystem = new(true)
	}
	if w.chance(0.2) {
		r.StopBatch = new(true)
	}
	if w.chance(0.3) {
		r.Surge = new(true)
	}
	if w.chance(0.15) {
		r.NoRoomCheck = new(true)
	}
	w.send(wire.DrainRequest, r)
}

// meddle aims a cancel or a crash at a step of a surge, as its call leaves the bridge or soon after.
func (w *world) meddle(call checker.Call) {
	surging := slices.ContainsFunc(w.surgers, func(name string) bool {
		return name == call.Job || slices.Contains(w.checker.Running(name), call.AllocID)
	})
	if !surging || !w.chance(w.meddling) {
		return
	}
	w.later(pick(&w.engine, 0, w.between(0, 50*ms), w.between(0, 3*time.Second)), func() {
		if w.clocksJump || w.chance(0.5) {
			w.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: w.nextID(), All: true})
		} else {
			pick(&w.engine, w.processes...).crash()
		}
	})
}

func (w *world) cancel() {
	r := &ebbv1.CancelRequest{Id: w.nextID(), KeepCordon: w.chance(0.2), All: w.chance(0.2)}
	if !r.All {
		r.Nodes = w.someNodes()[:1]
	}
	w.send(wire.DrainCancel, r)
}

// changeMind cancels a drain just before its deadline, from behind a queue of other requests.
func (w *world) changeMind() {
	nodes, allowed := w.someNodes()[:1], w.between(time.Second, 4*time.Second)
	w.send(wire.DrainRequest, &ebbv1.DrainRequest{Id: w.nextID(), Nodes: nodes, Deadline: durationpb.New(allowed)})
	w.later(allowed-w.between(0, time.Second), func() {
		for _, c := range w.leaders() {
			c.requests.stall(w.between(0, 3*time.Second))
		}
		w.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: w.nextID(), Nodes: nodes})
	})
}

func (w *world) restore() {
	w.send(wire.NodeRestore, &ebbv1.RestoreRequest{Id: w.nextID(), Nodes: w.someNodes()[:1]})
}

func (w *world) pause() {
	w.send(wire.DrainPause, &ebbv1.PauseRequest{Id: w.nextID()})
	if w.chance(0.9) {
		w.after(w.between(0, 25*time.Second), w.resume)
	}
}

func (w *world) resume() { w.send(wire.DrainResume, &ebbv1.ResumeRequest{Id: w.nextID()}) }

// ask puts the queries to whoever would answer them.
func (w *world) ask() {
	for _, c := range w.leaders() {
		if c.answers() {
			w.checker.Status(c.status())
			for _, node := range w.nodes {
				w.checker.Checked(node, c.check(node))
			}
		}
	}
}

// cleanUp asks for every node back.
func (w *world) cleanUp() {
	w.resume()
	w.send(wire.DrainCancel, &ebbv1.CancelRequest{Id: w.nextID(), All: true})
	for node := range slices.Chunk(w.nodes, 1) {
		w.send(wire.NodeRestore, &ebbv1.RestoreRequest{Id: w.nextID(), Nodes: node})
	}
}

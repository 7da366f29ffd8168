package e2e

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// eventCounts summarizes the events of a stream.
type eventCounts struct {
	events map[uint64]proto.Message
	// answers is by request id. endings is by drain id, and has every drain that an answer names.
	answers, endings map[string]int
	completions      []*ebbv1.DrainEnded
	// stuckDrain is the latest drain of the stuck node. lostCancels has the cancels that were rejected while that drain was open.
	stuckDrain  string
	lostCancels []*ebbv1.Rejected
}

// countEventsAs reads all the events that are stored in a user's account.
func (fr *faultRun) countEventsAs(user string, enough func(eventCounts) bool) (t eventCounts) {
	fr.Helper()
	nc := fr.ebb.Connect(user)
	fr.await("the events that "+user+" can read", func() bool {
		b, err := bus.Open(fr.Context(), nc)
		if err != nil {
			return false
		}
		t = eventCounts{events: map[uint64]proto.Message{}, answers: map[string]int{}, endings: map[string]int{}}
		for event, err := range b.History(fr.Context(), 0) {
			if err != nil {
				return false
			}
			t.count(event)
		}
		return enough(t)
	})
	return t
}

func (t *eventCounts) count(event bus.Event) {
	t.events[event.Sequence] = event.Message
	switch m := event.Message.(type) {
	case *ebbv1.Accepted:
		t.answers[m.RequestId]++
		for _, node := range m.Nodes {
			t.endings[node.DrainId] += 0
			if node.Node.Name == stuckNode {
				t.stuckDrain = node.DrainId
			}
		}
	case *ebbv1.Rejected:
		t.answers[m.RequestId]++
		if m.Kind == ebbv1.RequestKind_REQUEST_KIND_CANCEL && t.stuckDrain != "" && t.endings[t.stuckDrain] == 0 {
			t.lostCancels = append(t.lostCancels, m)
		}
	case *ebbv1.DrainEnded:
		t.endings[m.DrainId]++
		if m.Phase == ebbv1.Phase_PHASE_COMPLETE {
			t.completions = append(t.completions, m)
		}
	}
}

// verify stops the requests, and checks the stored events and the cluster's history against docs/reference/promises.md.
func (fr *faultRun) verify() eventCounts {
	fr.Helper()
	fr.stopRotating()
	fr.stopCancelling()
	last := fr.lastDrain()
	hasLast := func(t eventCounts) bool { return t.endings[last] > 0 }
	stored := fr.countEventsAs(natsd.OwnUser, hasLast)
	fr.wantOneAnswerAndEnding("the log", stored)
	fr.wantOneAnswerAndEnding("the operator's copy of the events", fr.countEventsAs("operator", hasLast))
	fr.wantNoEventLost(stored)
	for _, r := range stored.lostCancels {
		fr.Errorf("a cancel is rejected, though %s had a drain: %v", stuckNode, r)
	}
	fr.await("the subscriber to be given the last ending", func() (given bool) {
		fr.locked(func() { given = fr.delivered[last] })
		return given
	})
	fr.locked(func() {
		for id := range stored.endings {
			if !fr.delivered[id] {
				fr.Errorf("the subscriber was not given the ending of %s", id)
			}
		}
	})
	stops := fr.wantBudgetsKept()
	fr.Logf("%d requests acknowledged; %d drains ended, %d of them complete; %d stops of services; %d nodes hit by a late call",
		len(fr.acknowledged), len(stored.endings), len(stored.completions), stops, len(fr.hitByLateCall))
	fr.logTimes()
	return stored
}

// lastDrain starts or joins a drain of the stuck node, and waits for its deadline. Requests are
// answered in order, so after that nothing is left to come.
func (fr *faultRun) lastDrain() string {
	fr.Helper()
	ctx, cancel := context.WithTimeout(fr.Context(), testenv.Timeout)
	defer cancel()
	answer, err := fr.client.Drain(ctx, failingDrain("last"))
	testenv.Check(fr, err)
	ending, err := fr.client.Wait(ctx, answer.Nodes[0].DrainId)
	testenv.Check(fr, err)
	return ending.DrainId
}

func (fr *faultRun) wantOneAnswerAndEnding(where string, t eventCounts) {
	fr.Helper()
	for _, id := range nonEmpty(fr, "acknowledged requests", fr.acknowledged) {
		if t.answers[id] == 0 {
			fr.Errorf("%s has no answer to %s, which was acknowledged", where, id)
		}
	}
	for id, n := range t.answers {
		if n > 1 {
			fr.Errorf("%s has %d answers to %s", where, n, id)
		}
	}
	for id, n := range t.endings {
		if n != 1 {
			fr.Errorf("%s has %d endings of %s", where, n, id)
		}
	}
}

// wantNoEventLost checks that no event that the recorder read has since been lost or replaced.
func (fr *faultRun) wantNoEventLost(stored eventCounts) {
	fr.Helper()
	fr.recorder.mu.Lock()
	defer fr.recorder.mu.Unlock()
	if len(fr.recorder.events) == 0 {
		fr.Error("the recorder has read no events")
	}
	for sequence, event := range fr.recorder.events {
		if !proto.Equal(event, stored.events[sequence]) {
			fr.Errorf("event %d was {%v}, and is now {%v}", sequence, event, stored.events[sequence])
		}
	}
	fr.Logf("%d stored messages were read as they came, and %d were replaced first", fr.recorder.read, fr.recorder.missed)
}

// wantBudgetsKept checks every stop against its budget, and returns how many stops it checked.
func (fr *faultRun) wantBudgetsKept() (checked int) {
	fr.Helper()
	history := fr.cluster.History()
	for workload, count := range fr.counts {
		history.AwaitHealthy(workload, count)
		stops := nonEmpty(fr, "stops of "+workload, history.Stops(workload))
		for _, stop := range stops {
			if stop.HealthyLeft < count-1 || !stop.Cordoned && !fr.hitByLateCall[stop.Node] {
				fr.Errorf("%s has %d copies, and was stopped so: %+v", workload, count, stop)
			}
		}
		checked += len(stops)
	}
	equal(fr, "the stops of batch work", history.Stops(report.Name), nil)
	return checked
}

// wantEmptyWhenDecided checks that each node was empty when its completion was decided, which may be long before the event was received. It
// needs a history that does not lag.
func (fr *faultRun) wantEmptyWhenDecided(completions []*ebbv1.DrainEnded) {
	fr.Helper()
	lifetimes := fr.cluster.History().Lifetimes()
	for _, ending := range nonEmpty(fr, "completions", completions) {
		at := ending.EndedAt.AsTime()
		for _, lifetime := range lifetimes {
			if lifetime.Node == ending.Node.Name && lifetime.From.Before(at) && (lifetime.Until.IsZero() || lifetime.Until.After(at)) && !fr.hitByLateCall[ending.Node.Name] {
				fr.Errorf("%s was complete at %s, with %+v", ending.DrainId, at, lifetime)
			}
		}
	}
}

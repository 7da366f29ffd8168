package e2e

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// tally counts the events of a stream.
type tally struct {
	events map[uint64]proto.Message
	// answers is by request id. endings is by drain id, and has every drain that an answer names.
	answers, endings map[string]int
	completions      []*ebbv1.DrainEnded
	// stuckDrain is the stuck node's latest, and lostCancels the cancels that were turned down while it was open.
	stuckDrain  string
	lostCancels []*ebbv1.Rejected
}

// tallyAs reads all the events that are stored in a user's account.
func (o *ordeal) tallyAs(user string, enough func(tally) bool) (t tally) {
	o.Helper()
	nc := o.ebb.Connect(user)
	o.await("the events that "+user+" can read", func() bool {
		b, err := bus.Open(o.Context(), nc)
		if err != nil {
			return false
		}
		t = tally{events: map[uint64]proto.Message{}, answers: map[string]int{}, endings: map[string]int{}}
		for event, err := range b.History(o.Context(), 0) {
			if err != nil {
				return false
			}
			t.count(event)
		}
		return enough(t)
	})
	return t
}

func (t *tally) count(event bus.Event) {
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

// judge ends the flow, and holds what is stored and what the cluster saw to the promises.
func (o *ordeal) judge() tally {
	o.Helper()
	o.stopRotating()
	o.stopPestering()
	last := o.lastDrain()
	hasLast := func(t tally) bool { return t.endings[last] > 0 }
	stored := o.tallyAs(natsd.OwnUser, hasLast)
	o.wantOneAnswerAndEnding("the log", stored)
	o.wantOneAnswerAndEnding("the operator's copy of the events", o.tallyAs("operator", hasLast))
	o.wantNothingUnstored(stored)
	for _, r := range stored.lostCancels {
		o.Errorf("a cancel is rejected, though %s had a drain: %v", stuckNode, r)
	}
	o.await("the subscriber to be given the last ending", func() (given bool) {
		o.locked(func() { given = o.delivered[last] })
		return given
	})
	o.locked(func() {
		for id := range stored.endings {
			if !o.delivered[id] {
				o.Errorf("the subscriber was not given the ending of %s", id)
			}
		}
	})
	stops := o.wantBudgetsKept()
	o.Logf("%d requests acknowledged; %d drains ended, %d of them complete; %d stops of services; %d nodes upset by a late call",
		len(o.acknowledged), len(stored.endings), len(stored.completions), stops, len(o.upset))
	o.logTimes()
	return stored
}

// lastDrain starts or joins a drain of the stuck node, and waits for its deadline. Requests are
// answered in order, so after that nothing is left to come.
func (o *ordeal) lastDrain() string {
	o.Helper()
	ctx, cancel := context.WithTimeout(o.Context(), testenv.Patience)
	defer cancel()
	answer, err := o.client.Drain(ctx, hopelessDrain("last"))
	testenv.Check(o, err)
	ending, err := o.client.Wait(ctx, answer.Nodes[0].DrainId)
	testenv.Check(o, err)
	return ending.DrainId
}

func (o *ordeal) wantOneAnswerAndEnding(where string, t tally) {
	o.Helper()
	for _, id := range o.acknowledged {
		if t.answers[id] == 0 {
			o.Errorf("%s has no answer to %s, which was acknowledged", where, id)
		}
	}
	for id, n := range t.answers {
		if n > 1 {
			o.Errorf("%s has %d answers to %s", where, n, id)
		}
	}
	for id, n := range t.endings {
		if n != 1 {
			o.Errorf("%s has %d endings of %s", where, n, id)
		}
	}
}

// wantNothingUnstored checks that no event that was read on the way has since been lost or replaced.
func (o *ordeal) wantNothingUnstored(stored tally) {
	o.Helper()
	o.ledger.mu.Lock()
	defer o.ledger.mu.Unlock()
	for sequence, event := range o.ledger.events {
		if !proto.Equal(event, stored.events[sequence]) {
			o.Errorf("event %d was {%v}, and is now {%v}", sequence, event, stored.events[sequence])
		}
	}
	o.Logf("%d stored messages were read as they came, and %d were replaced first", o.ledger.read, o.ledger.missed)
}

// wantBudgetsKept returns how many stops it has judged.
func (o *ordeal) wantBudgetsKept() (judged int) {
	o.Helper()
	history := o.cluster.History()
	for workload, count := range o.counts {
		history.AwaitHealthy(workload, count)
		stops := history.Stops(workload)
		if len(stops) == 0 {
			o.Errorf("%s was never stopped", workload)
		}
		for _, stop := range stops {
			if stop.HealthyLeft < count-1 || !stop.Cordoned && !o.upset[stop.Node] {
				o.Errorf("%s has %d copies, and was stopped so: %+v", workload, count, stop)
			}
		}
		judged += len(stops)
	}
	equal(o, "the stops of batch work", history.Stops(report.Name), nil)
	return judged
}

// wantEmptyWhenDecided looks at each node as it was when its completion was decided, which may be
// long before that was heard. It needs a history that does not lag.
func (o *ordeal) wantEmptyWhenDecided(completions []*ebbv1.DrainEnded) {
	o.Helper()
	stays := o.cluster.History().Stays()
	for _, ending := range completions {
		at := ending.EndedAt.AsTime()
		for _, stay := range stays {
			if stay.Node == ending.Node.Name && stay.From.Before(at) && (stay.Until.IsZero() || stay.Until.After(at)) && !o.upset[ending.Node.Name] {
				o.Errorf("%s was complete at %s, with %+v", ending.DrainId, at, stay)
			}
		}
	}
}

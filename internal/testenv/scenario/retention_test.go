package scenario

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// skip lets a long time pass in which nothing happens.
func (r *rig) skip(d time.Duration) {
	r.Helper()
	r.pass(2 * time.Second)
	r.now = r.now.Add(d)
	r.pass(2 * time.Second)
}

// state counts the log's records of each kind, which every process holds and reads when it starts.
func (r *rig) state() map[string]int {
	kinds := map[string]int{}
	for subject := range r.log.records {
		kinds[strings.Split(subject, ".")[3]]++
	}
	// The journal is a copy of one commit, and no process holds it.
	delete(kinds, "journal")
	return kinds
}

func (r *rig) answerTo(id string) *ebbv1.StatusReply {
	if !r.coordinator.Inbox.Knows(id) {
		r.coordinator.Inbox.Recall(r.lookUp(id))
	}
	return r.coordinator.Reporter.Status(&ebbv1.StatusQuery{RequestId: id, AnswerOnly: true}, r.now)
}

func (r *rig) wantAnswers(accepted, rejected int) {
	r.Helper()
	r.equal("acceptances and rejections", []int{len(eventsOf[*ebbv1.Accepted](r)), len(eventsOf[*ebbv1.Rejected](r))}, []int{accepted, rejected})
}

func TestRequestsThatAreOverLeaveNothingToHold(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web", StartDelay: tick, StopDelay: tick}, "n1", "n2")
	var mirrored []int
	for round := range 20 {
		node := []string{"n1", "n2"}[round%2]
		r.drain(node)
		r.awaitComplete(node)
		r.restore(node)
		r.pass(2 * time.Second)
		stored := r.mirrorSoFar()
		mirrored = append(mirrored, stored.Workloads.Count()+len(stored.Records))
	}
	r.wantAnswers(40, 0)
	r.equal("the state", r.state(), map[string]int{"drain": 2})
	r.equal("the sizes of the mirror", slices.Compact(mirrored[1:]), mirrored[1:2])
	r.skip(limits.Retention)
	r.equal("the state after a week", r.state(), map[string]int{})
}

func TestARepeatChangesNothingForAWeekAndAcrossTakeovers(t *testing.T) {
	const request, restore = `{"id":"a","nodes":["n1"]}`, `{"id":"b","nodes":["n1"]}`
	r := newRig(t, "n1")
	r.request(request)
	first := r.awaitComplete("n1")
	r.send(wire.NodeRestore, restore, restore)
	r.skip(limits.Retention - time.Minute)
	r.start(coordinatorProcess)
	r.request(request, `{"id":"a","nods":[]}`, restore)
	r.pass(time.Second)
	r.wantAnswers(2, 0)
	r.equal("the drain in the answer", r.answerTo("a").GetAccepted().GetNodes()[0].DrainId, first.DrainId)

	for _, subject := range []string{wire.DrainPause, wire.DrainResume, wire.DrainCancel} {
		r.start(coordinatorProcess)
		r.send(subject, `{"request_id":"a"}`)
	}
	r.wantAnswers(5, 0)

	r.skip(time.Minute)
	r.request(request)
	r.wantAnswers(6, 0)
}

func TestAnIDOutlastsTheWeekWhileItsDrainIsOpen(t *testing.T) {
	const request = `{"id":"a","nodes":["n1"],"no_deadline":true}`
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.request(request)
	r.skip(0)
	r.skip(2 * limits.Retention)
	r.start(coordinatorProcess)
	r.request(request)
	r.wantAnswers(1, 0)
	r.send(wire.DrainCancel, `{"request_id":"a"}`)
	r.await("n1", cancelled)
	r.skip(limits.Retention - time.Minute)
	r.request(request)
	r.wantAnswers(2, 0)
}

func TestARepeatThatWaitsWhileItsRequestIsArchivedChangesNothing(t *testing.T) {
	r := newRig(t, "n1")
	r.crash(bridgeProcess)
	r.pass(4 * time.Second)
	// The resume is answered at once. The others wait for the mirror, their id having been looked up before that.
	r.coordinator.Inbox.Add(r.store(wire.DrainResume, `{"id":"a"}`))
	r.request(`{"id":"a","nodes":["n1"]}`)
	r.start(bridgeProcess)
	r.pass(2 * time.Second)
	r.equal("requests read", r.answerTo("a").AnsweredThrough, uint64(2))
	r.wantAnswers(1, 0)
	r.wantCalls()
}

func TestARequestWaitsUntilItsIDHasBeenLookedUp(t *testing.T) {
	r := newRig(t, "n1")
	r.coordinator.Inbox.Add(r.store(wire.DrainCancel, `{"id":"b","request_id":"a"}`))
	for _, id := range []string{"a", "b"} {
		r.equal("commits", len(r.coordinator.Step(r.now)), 0)
		r.equal("the next to look up", r.coordinator.Inbox.Wanted()[0], id)
		r.coordinator.Inbox.Recall(r.lookUp(id))
	}
	r.equal("commits", len(r.coordinator.Step(r.now)), 1)
	r.pass(tick)
	r.equal("what it still holds", []bool{r.coordinator.Inbox.Knows("a"), r.coordinator.Inbox.Knows("b")}, []bool{false, false})
}

func TestJunkPushesOutOnlyOlderJunk(t *testing.T) {
	const request, extra = `{"id":"good","nodes":["n1"]}`, 500
	junk := func(i int) string { return fmt.Sprintf(`{"id":"junk-%d","nodes":["nowhere"]}`, i) }
	r := newRig(t, "n1")
	r.request(request)
	r.awaitComplete("n1")
	for i := range limits.MaxRejections + extra {
		if r.coordinator.Inbox.Add(r.store(wire.DrainRequest, junk(i))); r.coordinator.Inbox.Full() {
			r.runCoordinator()
		}
	}
	r.pass(2 * time.Second)
	r.wantAnswers(1, limits.MaxRejections+extra)
	r.equal("the state", r.state(), map[string]int{"drain": 1, "hold": 1, "rejection": limits.MaxRejections})
	stored := map[string]bool{}
	for _, event := range r.events {
		stored[wire.EventSubject(event.Subject, event.Serial)] = true
	}
	r.equal("events replaced", len(r.events)-len(stored), extra)

	for range 2 {
		r.equal("the last one pushed out", r.answerTo(fmt.Sprint("junk-", extra-1)).Answer == nil, true)
		r.wantText(r.answerTo(fmt.Sprint("junk-", extra)).GetRejected().GetCause(), "nowhere")
		r.start(coordinatorProcess)
	}
	// The next leader continues in the ring buffer where the last one stopped.
	r.request(request, junk(-1))
	r.pass(time.Second)
	r.wantAnswers(1, limits.MaxRejections+extra+1)
	r.equal("the oldest is pushed out", r.answerTo(fmt.Sprint("junk-", extra)).Answer == nil, true)
	r.skip(limits.Retention + time.Hour)
	r.equal("the state after a week", r.state(), map[string]int{"drain": 1, "hold": 1})
}

func TestOnlyTheLatestDrainsOfDeletedNodesAreKept(t *testing.T) {
	const kept, extra = 10_000, 500
	r := newRig(t, "n1")
	r.drain("n1")
	r.restore("n1")
	r.pass(2 * time.Second)
	var records []*ebbv1.LogRecord
	for i := range kept + extra {
		node, at := &ebbv1.NodeRef{Id: fmt.Sprint("gone-", i)}, timestamppb.New(r.now.Add(time.Duration(i)))
		d := &ebbv1.Drain{Node: node, Phase: ebbv1.Phase_PHASE_COMPLETE, Ending: &ebbv1.DrainEnded{EndedAt: at}}
		records = append(records, &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: d}})
	}
	r.log.commit(records, r.log.head, wire.LogSubject)
	r.start(coordinatorProcess)
	r.pass(time.Second)
	r.equal("the state", r.state(), map[string]int{"drain": kept + 1})
	r.equal("the last to be forgotten", r.coordinator.State.Drain(fmt.Sprint("gone-", extra-1)) == nil, true)
	r.wantPhase(fmt.Sprint("gone-", extra), ebbv1.Phase_PHASE_COMPLETE)
	r.wantPhase("n1", ebbv1.Phase_PHASE_COMPLETE)
}

func TestLargeRequestsAreTakenAFewAtATime(t *testing.T) {
	r := newRig(t, "n1")
	taken := 0
	for ; !r.coordinator.Inbox.Full(); taken++ {
		r.coordinator.Inbox.Add(r.store(wire.DrainRequest, strings.Repeat("x", 300<<10)))
	}
	r.equal("requests taken", taken, 4)
}

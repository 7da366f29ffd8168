package scenario

import (
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// runBridge sends the reports that have arrived, lets the bridge act, and reports whether it made a call.
func (r *deployment) runBridge() (called bool) {
	for r.bridge != nil && len(r.inFlight) > 0 && !r.inFlight[0].at.After(r.now) {
		report := r.inFlight[0].Report
		r.inFlight = r.inFlight[1:]
		r.toBridge(bridge.Reported(report))
	}
	return r.toBridge(bridge.Idle{})
}

// toBridge sends an event to the bridge, if it runs, and carries out the effects at once.
func (r *deployment) toBridge(e bridge.Event) (called bool) {
	for r.bridge != nil {
		out := r.bridge.Handle(e, r.clock())
		if out.StopWatch {
			r.inFlight, r.watching = nil, false
		}
		if out.Call != nil {
			if called = true; out.Call.What == "stop" {
				r.sent = append(r.sent, r.now)
			}
			r.bridge.Handle(bridge.CallReturned{Call: out.Call, Err: out.Call.Do(r.Context(), r.Cluster)}, r.clock())
		}
		switch {
		case out.AskPermit:
			e = bridge.Permit(!r.holdCalls)
		case out.AskLogEnd:
			e = bridge.LogEnd(r.log.sequence)
		case out.Yield:
			e = bridge.Resume{}
		case out.Commit != nil:
			e = bridge.Stored{Sequence: r.storeMirror(out.Commit)}
		default:
			return called
		}
	}
	return called
}

func (r *deployment) bridgeMirror() *state.Mirror {
	_, mirror := r.bridge.Mirror()
	return mirror
}

func (r *deployment) storeMirror(b *lease.Batch) (sequence uint64) {
	records := bodies[*ebbv1.MirrorRecord](r, b)
	if r.mirror.sequence == 0 {
		r.follower = &state.MirrorReader{}
		r.follower.Take(0)
	}
	u := r.read(r.follower, r.mirror.commit(records[:len(records)-1], records[len(records)-1], wire.MirrorSubject))
	for _, w := range r.watchers {
		w.ApplyMirror(u, r.now)
	}
	r.toCoordinator(coordinator.MirrorRead(u))
	return u.Sequence
}

func (r *deployment) runCoordinator() { r.toCoordinator(coordinator.StepDue{}) }

// toCoordinator sends an event to the coordinator, if it runs, and carries out the effects at once.
func (r *deployment) toCoordinator(e coordinator.Event) {
	for r.coordinatorLoop != nil {
		out := r.coordinatorLoop.Handle(e, r.clock())
		r.noteCommits(out.Committed)
		if out.Lead != nil {
			r.coordinator = r.coordinatorLoop.Core()
			for _, request := range r.requests[out.Lead.RequestCursor:] {
				r.toCoordinator(coordinator.RequestRead(request))
			}
		}
		switch {
		case out.OpenInputs:
			e = coordinator.InputsOpened{Requests: recovery.Requests{End: uint64(len(r.requests)), Last: uint64(len(r.requests))}}
		case out.CatchUp:
			e = coordinator.CaughtUp{Archived: r.lookUp(out.Lookup...)}
		case out.Commit != nil && r.commitsLeft == 0:
			r.crash(coordinatorProcess)
		case out.Commit != nil:
			r.commitsLeft--
			e = coordinator.Stored{Sequence: r.storeLog(out.Commit)}
		default:
			return
		}
	}
}

// lookUp reads the archive, whose answers expire as they do in JetStream.
func (r *deployment) lookUp(ids ...string) map[string]*ebbv1.Accepted {
	found := map[string]*ebbv1.Accepted{}
	for _, id := range ids {
		if r.now.Sub(r.archive[id].at) >= limits.Retention {
			delete(r.archive, id)
		}
		found[id] = r.archive[id].Accepted
	}
	return found
}

func (r *deployment) storeLog(b *lease.Batch) (sequence uint64) {
	for _, record := range bodies[*ebbv1.LogRecord](r, b) {
		if r.logReader.Read(record); r.onLogRecord != nil {
			r.onLogRecord(record)
		}
	}
	records := r.logReader.Take(0).Records
	u := state.LogUpdate{Records: r.log.commit(records[:len(records)-1], records[len(records)-1], wire.LogSubject)}
	u.Sequence = r.log.sequence
	for _, w := range r.watchers {
		w.ApplyLog(u)
	}
	r.toBridge(bridge.LogRead(u))
	return u.Sequence
}

func (r *deployment) noteCommits(commits []state.LogCommit) {
	for _, c := range commits {
		for _, accepted := range c.Archived {
			r.archive[accepted.RequestId] = archived{proto.CloneOf(accepted), r.now}
		}
		for _, event := range c.Events {
			r.witness.event(event)
			r.events = append(r.events, event)
		}
	}
}

// bodies returns a batch's messages of one type. It fails the test for a batch that JetStream would refuse.
func bodies[M proto.Message](r *deployment, b *lease.Batch) (found []M) {
	r.Helper()
	for _, m := range b.Messages {
		if size := proto.Size(m.Body); len(b.Messages) > 1000 || size > limits.MaxPayload {
			r.Fatalf("a commit of %d messages has one of %d bytes", len(b.Messages), size)
		}
		if body, ok := m.Body.(M); ok {
			found = append(found, body)
		}
	}
	return found
}

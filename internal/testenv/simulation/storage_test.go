package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/testenv/simulation/checker"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// storage is what NATS keeps besides the mirror and the log, and the record of the damage that it has suffered.
type storage struct {
	requests requestStream
	// events is EBB_EVENTS in ebb's own account.
	events []copiedEvent
	// stamps counts the times that NATS has given out.
	stamps    time.Duration
	powerCuts int

	damage *checker.Damage
	// lossy is set once data is lost for good. From then on only damage judges the run, and errBefore has the other checker's verdict.
	lossy     bool
	errBefore error
}

type requestStream struct {
	createdAt time.Time
	end       uint64
	stored    []storedRequest
}

type storedRequest struct {
	intake.Request
	id string
}

type copiedEvent struct {
	recovery.Stamp
	event proto.Message
}

// natsTime returns the time for a message. No two messages have the same.
func (w *world) natsTime() time.Time {
	w.stamps++
	return w.now().Add(w.stamps)
}

func (w *world) storeRequest(id, subject string, data []byte) {
	w.requests.end++
	r := intake.Request{Subject: subject, Sequence: w.requests.end, StoredAt: w.natsTime(), Body: wire.BodyOf("", data)}
	w.requests.stored = append(w.requests.stored, storedRequest{r, id})
	w.damage.Stored(id, r.Sequence)
	for _, c := range w.leaders() {
		if c.connection == w.powerCuts {
			c.request(r)
		}
	}
}

func (w *world) copyEvent(event proto.Message, sequence uint64) {
	w.events = append(w.events, copiedEvent{recovery.Stamp{Sequence: sequence, At: w.natsTime()}, event})
}

// purge removes the answered requests a moment later, unless the session has ended by then.
func (c *coordinatorShell) purge(cursor uint64) {
	answered := func(r storedRequest) bool { return r.Sequence <= cursor }
	if connection := c.connection; slices.ContainsFunc(c.world.requests.stored, answered) {
		c.signals.post(c.latency(), func() {
			if connection == c.powerCuts {
				c.world.requests.stored = slices.DeleteFunc(slices.Clone(c.world.requests.stored), answered)
			}
		})
	}
}

func (w *world) inspectRequests(cursor uint64) recovery.Requests {
	found := recovery.Requests{CreatedAt: w.requests.createdAt, ReadAt: w.natsTime(), End: w.requests.end}
	for _, r := range w.requests.stored {
		if found.Last = r.Sequence; r.Sequence <= cursor {
			found.Early = append(found.Early, recovery.Stamp{Sequence: r.Sequence, At: r.StoredAt})
		}
	}
	return found
}

// redone stands for the time of the decision in a commit that completes an earlier one. The checker has seen that commit's events already.
var redone = epoch.Add(-time.Hour)

// commitRecovery stores batches as store.RecoverLog does, and then calls then.
func (p *process) commitRecovery(batches []lease.Batch, then func()) {
	p.commit(batches[0], redone, func(head uint64, err error) {
		switch {
		case err == errTimeout: //nolint:errorlint // It is never wrapped.
			p.restart()
		case err != nil || len(batches) == 1:
			then()
		default:
			batches[1].Replaces = head
			p.commitRecovery(batches[1:], then)
		}
	})
}

func (p *process) recoverMirror(then func()) {
	if s := p.mirror; len(s.kept) == 0 || s.head == s.last {
		then()
		return
	}
	p.commitRecovery([]lease.Batch{recovery.Mirror(p.mirror.head)}, then)
}

func (p *process) recoverLog(then func()) {
	found := p.inspectLog()
	if found.Whole() {
		then()
		return
	}
	lost := &recovery.LostEvents{}
	for _, e := range p.events {
		if found.LostEvents() && e.At.After(found.Last.At) {
			lost.Add(e.event, e.At)
		}
	}
	batches, loss := found.Recover(lost)
	if p.note("%s recovers the log, with the loss %q", p.name, loss); loss == "" && len(batches[0].Messages) > 1 {
		p.checker.Tally["completion of a cut commit"]++
	}
	p.commitRecovery(batches, then)
}

func (w *world) inspectLog() recovery.Log {
	record := func(subject string) *ebbv1.LogRecord {
		r, _ := w.log.kept[subject].Body.(*ebbv1.LogRecord)
		return r
	}
	found := recovery.Log{ReadAt: w.now(), End: w.log.last, HeadSequence: w.log.head}
	found.Head, found.Damage = record(wire.StatePrefix+"head").GetHead(), record(wire.StatePrefix+"damage").GetDamage()
	for _, m := range w.log.kept {
		if m.sequence > found.Last.Sequence {
			found.Last = recovery.Stamp{Sequence: m.sequence, At: m.storedAt}
		}
	}
	if len(w.events) > 0 {
		found.Copied = w.events[len(w.events)-1].Stamp
	}
	// No commit of a run is large enough for a second part.
	if m, ok := w.log.kept[wire.JournalSubject(0)]; ok && !found.Whole() {
		commit, err := lease.ReadJournal([]*ebbv1.JournalPart{record(m.Subject).GetJournal()})
		if err != nil {
			panic(err)
		}
		found.Commit, found.Journal = commit, recovery.Stamp{Sequence: m.sequence, At: m.storedAt}
	}
	return found
}

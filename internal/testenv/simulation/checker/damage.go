package checker

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Damage checks the rules that hold even when streams lose messages. It remembers what ebb has forgotten.
//
//   - No acknowledged request that is still stored is skipped.
//   - A request that has ended never runs again, as long as some stream shows that it ran.
//   - ebb is never ready while it drops requests, or while a loss that some stream shows awaits its repair.
type Damage struct {
	now   func() time.Time
	began time.Time
	tally Tally
	err   error

	// waiting has the acknowledged requests that have had no answer. highest is the highest sequence that a request has had.
	waiting []waitingRequest
	highest uint64
	// events has every event that was ever stored, and answered and accepted the ids of the requests that were.
	events             []proto.Message
	answered, accepted map[string]bool
	// drains has each request's drains, and ended the drains that have ended.
	drains map[string][]string
	ended  map[string]bool
	// purged has the requests that had left their stream when the log was lost. It is nil unless the events were lost too.
	purged map[string]bool
	// loss says what ebb has to report, or is empty.
	loss string
}

type waitingRequest struct {
	id       string
	sequence uint64
}

// NewDamage returns a checker that adds its situations to tally.
func NewDamage(now func() time.Time, tally Tally) *Damage {
	return &Damage{
		now: now, began: now(), tally: tally,
		answered: map[string]bool{}, accepted: map[string]bool{}, drains: map[string][]string{}, ended: map[string]bool{},
	}
}

// Err returns the first rule that was broken, or nil.
func (d *Damage) Err() error { return d.err }

// Fail records that a rule was broken. Only the first failure is kept.
func (d *Damage) Fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("promise 9, at %s: %s", d.now().Sub(d.began), fmt.Sprintf(format, args...))
	}
}

// Stored records that NATS has acknowledged a request, or a repeat of one.
func (d *Damage) Stored(id string, sequence uint64) {
	if sequence <= d.highest {
		d.tally["reuse of a request's sequence"]++
	}
	if d.highest = max(d.highest, sequence); !d.answered[id] {
		d.waiting = append(d.waiting, waitingRequest{id, sequence})
	}
	if d.purged[id] {
		// No stream shows any more that this id has been used, so the repeat is a new request.
		delete(d.accepted, id)
	}
}

// AllAnswered reports whether every acknowledged request has had an answer.
func (d *Damage) AllAnswered() bool { return len(d.waiting) == 0 }

// Commit checks the events of a commit when it is stored. Its endings count only afterwards, since its moves are announced last.
func (d *Damage) Commit(events []proto.Message) {
	d.events = append(d.events, events...)
	for _, event := range events {
		d.judge(event)
	}
	for _, event := range events {
		if ending, ok := event.(*ebbv1.DrainEnded); ok {
			d.ended[ending.DrainId] = true
		}
	}
}

func (d *Damage) judge(event proto.Message) {
	switch m := event.(type) {
	case *ebbv1.Accepted:
		d.judgeAcceptance(m)
		d.answer(m.RequestId)
	case *ebbv1.Rejected:
		d.answer(m.RequestId)
	case *ebbv1.DrainStarted:
		d.judgeWork(m.DrainId, "starts")
	case *ebbv1.AllocTransition:
		for _, job := range m.Jobs {
			for _, move := range job.Moves {
				// An offer is announced only once its alloc has stopped, which may be after the drain has ended.
				if !move.Offer {
					d.judgeWork(move.DrainId, "stops an alloc")
				}
			}
		}
	}
}

func (d *Damage) answer(id string) {
	d.answered[id] = true
	d.waiting = slices.DeleteFunc(d.waiting, func(r waitingRequest) bool { return r.id == id })
}

func (d *Damage) judgeAcceptance(m *ebbv1.Accepted) {
	if m.Kind != ebbv1.RequestKind_REQUEST_KIND_DRAIN {
		return
	}
	if d.accepted[m.RequestId] && !slices.ContainsFunc(d.drains[m.RequestId], func(id string) bool { return !d.ended[id] }) {
		d.Fail("request %s has ended, and runs again", m.RequestId)
	}
	d.accepted[m.RequestId], d.drains[m.RequestId] = true, nil
	for _, n := range m.Nodes {
		d.drains[m.RequestId] = append(d.drains[m.RequestId], n.DrainId)
	}
}

func (d *Damage) judgeWork(drainID, what string) {
	if d.ended[drainID] {
		d.Fail("drain %s has ended, and %s", drainID, what)
	}
}

// RequestLost records that the stream of requests has lost an acknowledged request, and has kept the gap.
func (d *Damage) RequestLost(id string) {
	d.tally["loss of an unanswered request"]++
	d.loss = "request " + id
}

// Mark returns a position in the events, for LogLost.
func (d *Damage) Mark() int { return len(d.events) }

// LogLost records that the log has lost the commits after a mark. eventsToo is set if their copy is lost as well. stored has the requests that are
// still in their stream.
func (d *Damage) LogLost(mark int, eventsToo bool, stored []string) {
	d.tally["loss of commits"]++
	lost := d.events[mark:]
	if !eventsToo {
		if len(lost) > 0 {
			d.loss = fmt.Sprint(len(lost), " events")
		}
		return
	}
	d.purged = map[string]bool{}
	for _, event := range lost {
		switch m := event.(type) {
		case *ebbv1.DrainEnded:
			delete(d.ended, m.DrainId)
		case *ebbv1.Accepted:
			if d.purged[m.RequestId] = true; slices.Contains(stored, m.RequestId) {
				delete(d.accepted, m.RequestId)
			}
		}
	}
}

// Ready checks a leader that says that it is ready, and has answered the requests up to a sequence.
func (d *Damage) Ready(answeredThrough uint64) {
	for _, r := range d.waiting {
		if r.sequence <= answeredThrough {
			d.Fail("ebb is ready, and has skipped request %s", r.id)
		}
	}
}

// Settled checks a leader's readiness once the faults are over and every stored request has been answered. A repair comes next.
func (d *Damage) Settled(problem error) {
	switch {
	case d.loss == "":
	case problem == nil:
		d.Fail("ebb is ready, and has lost %s", d.loss)
	case !strings.Contains(problem.Error(), "EBB_") || !strings.Contains(problem.Error(), "ebb repair"):
		d.Fail("ebb has lost %s, and does not name the stream and the repair: %v", d.loss, problem)
	default:
		d.tally["repair"]++
	}
}

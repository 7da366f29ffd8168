package simulation

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (w *world) err() error {
	if w.lossy {
		return cmp.Or(w.errBefore, w.damage.Err())
	}
	return cmp.Or(w.damage.Err(), w.checker.Err())
}

// powerCut kills NATS. Commits that are on their way are lost, and no reader hears from the streams again.
func (f *injector) powerCut() {
	f.powerCuts++
	f.natsBackAt = max(f.natsBackAt, f.elapsed+f.between(0, 3*time.Second))
	f.mirror, f.log = f.mirror.clone(), f.log.clone()
	for _, p := range f.processes {
		p.interrupt(f.latency())
	}
}

// clone returns a stream with the same messages and no readers.
func (s *stream) clone() *stream {
	return &stream{last: s.last, head: s.head, kept: maps.Clone(s.kept), written: slices.Clone(s.written)}
}

// cut removes the last n messages. NATS may or may not still have the messages that those replaced, and may or may not remember the stream's end.
func (f *injector) cut(s *stream, n int) {
	keepsReplaced, remembersEnd := f.chance(0.5), f.chance(0.3)
	for _, w := range slices.Backward(s.written[len(s.written)-n:]) {
		if delete(s.kept, w.message.Subject); keepsReplaced && w.replaced.sequence != 0 {
			s.kept[w.message.Subject] = w.replaced
		}
		if !remembersEnd {
			s.last = w.message.sequence - 1
		}
	}
	s.written, s.head = nil, 0
	for subject, m := range s.kept {
		if strings.HasSuffix(subject, ".head") {
			s.head = m.sequence
		}
	}
}

// cutStreams is a power cut that loses nothing that ebb cannot rebuild: any of the log after its last journal, the end of the mirror's last commit,
// and answered requests.
func (f *injector) cutStreams() {
	if f.lossy {
		return
	}
	f.powerCut()
	head, _ := f.log.kept[wire.StatePrefix+"head"].Body.(*ebbv1.LogRecord)
	unanswered := func(r storedRequest) bool {
		return r.Sequence > head.GetHead().GetRequestCursor() || r.StoredAt.After(head.GetHead().GetRequestStoredAt().AsTime())
	}
	journal := f.log.kept[wire.JournalSubject(0)].sequence
	if at := slices.IndexFunc(f.log.written, func(w write) bool { return w.message.sequence == journal }); at >= 0 && f.chance(0.7) {
		n := f.IntN(len(f.log.written) - at)
		f.note("the log loses its last %d messages", n)
		f.cut(f.log, n)
	}
	if n := min(1+f.IntN(8), len(f.mirror.written)-1); n > 0 && f.chance(0.5) {
		for n > 1 && strings.HasSuffix(f.mirror.written[len(f.mirror.written)-n-1].message.Subject, ".head") {
			n--
		}
		f.note("the mirror loses its last %d messages", n)
		f.checker.MirrorDeleted()
		f.cut(f.mirror, n)
	}
	if !slices.ContainsFunc(f.requests.stored, unanswered) && f.chance(0.7) {
		f.cutRequests()
	}
}

// cutRequests makes the stream of requests end earlier, or creates it again.
func (f *injector) cutRequests() {
	r, end := &f.requests, pick(&f.engine, 0, f.Uint64N(f.requests.end+1))
	if end == 0 && f.chance(0.5) {
		r.createdAt = f.natsTime()
	}
	f.note("the requests end at %d, and ended at %d", end, r.end)
	r.end, r.stored = end, slices.DeleteFunc(slices.Clone(r.stored), func(r storedRequest) bool { return r.Sequence > end })
}

// planLoss schedules a backup, and later one loss of data that ebb cannot rebuild.
func (f *injector) planLoss() {
	f.after(f.between(0, 5*time.Second), func() {
		log, requests, events, mark := f.log.clone(), f.requests, f.events, f.damage.Mark()
		powerCuts := f.powerCuts
		f.after(f.between(0, 5*time.Second), func() {
			f.lossy, f.errBefore = true, f.err()
			f.powerCut()
			// Only a gap above the cursor shows a loss, and an earlier cut may have left the cursor beyond the end.
			if f.chance(0.2) && f.powerCuts == 1 {
				f.loseRequest()
				return
			}
			// A backup from before another cut would have sequences that the log has used twice.
			if f.chance(0.5) || powerCuts+1 != f.powerCuts {
				log, events, mark = newStream(1), nil, 0
			}
			eventsToo := f.chance(0.3)
			f.note("the log goes back to %d; the events do too: %t", log.last, eventsToo)
			if f.log = log; eventsToo {
				f.events = events
			} else if f.chance(0.3) && f.damage.AllAnswered() {
				f.note("the requests go back to %d", requests.end)
				f.requests = requests
			}
			f.damage.LogLost(mark, eventsToo, f.storedIDs())
		})
	})
}

func (w *world) storedIDs() (ids []string) {
	for _, r := range w.requests.stored {
		ids = append(ids, r.id)
	}
	return ids
}

// loseRequest has NATS acknowledge a request and then lose it, while it remembers the stream's end.
func (f *injector) loseRequest() {
	id := f.users.nextID()
	f.note("the request %s is lost", id)
	f.requests.end++
	f.damage.RequestLost(id)
}

// judgeReadiness shows the checker a leader that says it is ready.
func (c *coordinatorShell) judgeReadiness() {
	if c.connection == c.powerCuts && c.loop.Readiness(c.clock()) == nil {
		c.damage.Ready(c.status().AnsweredThrough)
	}
}

// awaitRepaired ends a run that has lost data. It lets ebb answer all requests, runs the repair, and waits until ebb is ready.
func (w *world) awaitRepaired() {
	await := func(what string, done func(c *coordinatorShell) bool) {
		for end := w.elapsed + settleTime; !w.failed(); w.pass(time.Second, w.failed) {
			if slices.ContainsFunc(w.leaders(), func(c *coordinatorShell) bool { return c.connection == w.powerCuts && c.answers() && done(c) }) {
				return
			} else if w.elapsed > end {
				w.damage.Fail("%s after the faults stopped, %s", settleTime, what)
			}
		}
	}
	w.pass(longestOutage, w.failed)
	w.users.resume("")
	await("a stored request has no answer, or the mirror is stale", func(c *coordinatorShell) bool {
		if !w.damage.AllAnswered() || c.status().MirrorProblem != "" {
			return false
		}
		w.damage.Settled(c.loop.Readiness(c.clock()))
		return true
	})
	w.users.send(wire.DrainResume, &ebbv1.ResumeRequest{Id: w.users.nextID(), Repair: true})
	await("ebb is not ready after a repair", func(c *coordinatorShell) bool { return w.damage.AllAnswered() && c.loop.Readiness(c.clock()) == nil })
}

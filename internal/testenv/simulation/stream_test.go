package simulation

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// stream is the mirror or the log, as JetStream keeps it: the last message of each subject, behind a fence.
type stream struct {
	// head is 0 until the first commit.
	last, head uint64
	kept       map[string]message
	readers    []*reader
	// written has the messages since the last power cut, in order. A cut removes messages from its end.
	written []write
}

type message struct {
	lease.Message
	sequence uint64
	storedAt time.Time
}

// write is a message, and the one that it replaced, if any.
type write struct{ message, replaced message }

func newStream(first uint64) *stream { return &stream{last: first - 1, kept: map[string]message{}} }

// reader is given whole commits, in order. Of several that come together, it may see only the last of each subject.
type reader struct {
	*lane
	waiting [][]message
	// behind is set until the reader has been given all that is stored. It waits for a head if the stream does not end in one.
	behind  bool
	deliver func(sequence uint64, messages []message)
}

func (s *stream) follow(p *process, deliver func(sequence uint64, messages []message)) *lane {
	r := &reader{lane: p.lane(), deliver: deliver}
	s.readers = append(slices.DeleteFunc(s.readers, func(r *reader) bool { return r.closed }), r)
	if r.behind = len(s.kept) > 0 && s.head != s.last; !r.behind {
		last, all := s.head, s.all()
		r.post(p.latency(), func() { deliver(last, all) })
	}
	return r.lane
}

func (s *stream) all() []message {
	return slices.SortedFunc(maps.Values(s.kept), func(a, b message) int { return cmp.Compare(a.sequence, b.sequence) })
}

func (r *reader) read() {
	if len(r.waiting) == 0 {
		return
	}
	messages := r.waiting[0]
	for r.waiting = r.waiting[1:]; len(r.waiting) > 0 && r.ready() && r.p.chance(0.7); r.waiting = r.waiting[1:] {
		replaced := func(old message) bool {
			return slices.ContainsFunc(r.waiting[0], func(m message) bool { return m.Subject == old.Subject })
		}
		messages, r.steps = append(slices.DeleteFunc(slices.Clone(messages), replaced), r.waiting[0]...), r.steps[1:]
	}
	r.deliver(messages[len(messages)-1].sequence, messages)
}

// append stores a batch, unless the fence refuses it.
func (s *stream) append(b lease.Batch, now time.Time) (head uint64, err error) {
	if s.head != b.Replaces {
		return 0, lease.ErrDeposed
	}
	messages := make([]message, len(b.Messages))
	for i, m := range b.Messages {
		s.last++
		messages[i] = message{m, s.last, now}
		s.written = append(s.written, write{messages[i], s.kept[m.Subject]})
		s.kept[m.Subject] = messages[i]
	}
	for _, r := range s.readers {
		if r.closed {
			continue
		}
		if r.waiting = append(r.waiting, messages); r.behind {
			r.waiting[0], r.behind = s.all(), false
		}
		r.post(r.p.latency(), r.read)
	}
	s.head = s.last
	return s.head, nil
}

// followMirror delivers updates of those records of the mirror that reads accepts. A reader that has missed a batch ends its session.
func (p *process) followMirror(reads func(*ebbv1.MirrorRecord) bool, deliver func(state.MirrorUpdate)) *lane {
	var reader state.MirrorReader
	return p.mirror.follow(p, func(sequence uint64, messages []message) {
		for _, r := range recordsOf[*ebbv1.MirrorRecord](messages) {
			if reads(r) && reader.Read(r, nil) != nil {
				p.interrupt(0)
				return
			}
		}
		deliver(reader.Take(sequence))
	})
}

// followLog delivers updates of the log.
func (p *process) followLog(deliver func(state.LogUpdate)) *lane {
	var reader state.LogReader
	return p.log.follow(p, func(sequence uint64, messages []message) {
		for _, r := range recordsOf[*ebbv1.LogRecord](messages) {
			reader.Read(r)
		}
		deliver(reader.Take(sequence))
	})
}

func everyRecord(*ebbv1.MirrorRecord) bool { return true }

// purgeBefore removes the batches that precede one.
func (s *stream) purgeBefore(batch uint64) {
	first := s.kept[wire.BatchSubject(batch)].sequence
	maps.DeleteFunc(s.kept, func(_ string, m message) bool {
		return m.Body.(*ebbv1.MirrorRecord).GetBatch() != nil && m.sequence < first
	})
}

func recordsOf[R proto.Message](messages []message) []R {
	records := make([]R, 0, len(messages))
	for _, m := range messages {
		if r, ok := m.Body.(R); ok {
			records = append(records, r)
		}
	}
	return records
}

const commitTimeout = 5 * time.Second

var errTimeout = errors.New("timed out")

// commit sends a batch that was decided at some time, and waits for the answer. The process may
// die or freeze before it has left, or before the answer is read; either may be lost, or late.
func (p *process) commit(b lease.Batch, decidedAt time.Time, then func(head uint64, err error)) {
	risk := float64(idleRisk)
	if len(b.Messages) > 1 {
		risk = decisiveRisk
	}
	io, connection, answered := p.io, p.connection, false
	answer := func(delay time.Duration, head uint64, err error) {
		if !answered {
			answered = true
			io.post(delay, func() {
				p.busy = false
				then(head, err)
			})
		}
	}
	p.busy = true
	io.post(0, func() {
		travel, lost := max(p.latency(), p.natsBackAt-p.elapsed), p.chance(risk*p.weather.lostCommits)
		if p.chance(risk * p.weather.slowCommits) {
			travel = p.between(0, 2*commitTimeout)
		}
		if lost || travel > commitTimeout {
			answer(commitTimeout, 0, errTimeout)
		}
		if lost && p.chance(0.5) {
			return
		}
		p.after(travel, func() {
			if connection != p.powerCuts {
				answer(0, 0, errTimeout)
				return
			}
			head, err := p.store(p.name, b, decidedAt)
			answer(p.latency(), head, err)
			p.maybeFail(risk)
		})
	})
	p.maybeFail(risk)
}

func (w *world) store(who string, b lease.Batch, decidedAt time.Time) (head uint64, err error) {
	s := w.mirror
	if b.Stream == wire.Log {
		s = w.log
	}
	if head, err = s.append(b, w.natsTime()); err != nil {
		w.note("%s is deposed", who)
		return 0, err
	}
	for _, m := range b.Messages {
		if r, _ := m.Body.(*ebbv1.LogRecord); r.GetPolicy() != nil {
			w.checker.PolicyStored(r.GetPolicy())
		}
	}
	var events []proto.Message
	for i, m := range b.Messages[:len(b.Messages)-1] {
		if r, ok := m.Body.(*ebbv1.LogRecord); w.trace != nil && (!ok || r.GetJournal() == nil) {
			w.noteStored(who, m.Body)
		}
		if subject, _, _ := wire.DecodeEvent(m.Subject, nil); wire.IsEvent(subject) && !decidedAt.Equal(redone) {
			w.checker.Event(m.Body, decidedAt)
			events = append(events, m.Body)
			w.copyEvent(m.Body, head-uint64(len(b.Messages)-1-i))
		}
	}
	w.damage.Commit(events)
	return head, nil
}

// noteStored logs a message, or each record of a batch.
func (w *world) noteStored(who string, body proto.Message) {
	r, _ := body.(*ebbv1.MirrorRecord)
	if r.GetBatch() == nil {
		w.note("%s stores %s", who, describe(body))
		return
	}
	w.note("%s stores batch %d, snapshot=%t", who, r.GetBatch().Number, r.GetBatch().Snapshot)
	for encoded := range state.BatchRecords(r.GetBatch()) {
		if record := (&ebbv1.MirrorRecord{}); !r.GetBatch().Snapshot && proto.Unmarshal(encoded, record) == nil {
			w.note("%s stores %s", who, describe(record))
		}
	}
}

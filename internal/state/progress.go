package state

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// minDepartures is the least number of departures for which a progress record is worth its subject.
const minDepartures = 4

// MayHaveProgress reports whether the log may store changes to this drain as progress records.
func MayHaveProgress(d *ebbv1.Drain) bool { return len(d.Departures) >= minDepartures }

// RemoveProgress returns the tombstone of a node's progress record.
func RemoveProgress(node *ebbv1.NodeRef) *ebbv1.LogRecord {
	progress := &ebbv1.DrainProgress{Drain: &ebbv1.Drain{Node: &ebbv1.NodeRef{Id: node.Id}}}
	return &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Progress{Progress: progress}, Removed: true}
}

// ProgressWriter turns drain records into progress records where those are smaller. The zero value has written nothing.
type ProgressWriter struct {
	byNode  map[string]*storedDrain
	scratch []byte
}

// storedDrain is the last drain record that was stored whole.
type storedDrain struct {
	departures [][]byte
	// repeated counts the departures in the progress records since.
	repeated int
}

// Write returns the record to store for r, which it does not change. Every record that it returns has to be stored, in order.
//
// Each progress record repeats all changes since the drain record. So a drain is stored whole again once they have cost as much as it does.
func (w *ProgressWriter) Write(r *ebbv1.LogRecord) *ebbv1.LogRecord {
	d := r.GetDrain()
	if d == nil {
		return r
	}
	if r.Removed || !MayHaveProgress(d) {
		delete(w.byNode, d.Node.GetId())
		return r
	}
	if stored := w.byNode[d.Node.Id]; stored != nil && len(stored.departures) == len(d.Departures) {
		var positions []uint32
		for i, departure := range d.Departures {
			if !bytes.Equal(w.encode(departure), stored.departures[i]) {
				positions = append(positions, uint32(i))
			}
		}
		if stored.repeated += len(positions); stored.repeated < len(d.Departures) {
			return progressRecord(d, positions)
		}
	}
	stored := &storedDrain{departures: make([][]byte, len(d.Departures))}
	for i, departure := range d.Departures {
		stored.departures[i] = bytes.Clone(w.encode(departure))
	}
	if w.byNode == nil {
		w.byNode = map[string]*storedDrain{}
	}
	w.byNode[d.Node.Id] = stored
	return r
}

// encode returns bytes that are valid until the next call. A departure that cannot be encoded fails its commit later.
func (w *ProgressWriter) encode(departure *ebbv1.Departure) []byte {
	w.scratch, _ = proto.MarshalOptions{}.MarshalAppend(w.scratch[:0], departure)
	return w.scratch
}

func progressRecord(d *ebbv1.Drain, positions []uint32) *ebbv1.LogRecord {
	changed := make([]*ebbv1.Departure, len(positions))
	for i, position := range positions {
		changed[i] = d.Departures[position]
	}
	return &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Progress{Progress: &ebbv1.DrainProgress{Drain: withDepartures(d, changed), Positions: positions}}}
}

// withDepartures returns a copy of d that has other departures. It shares its other fields with d.
func withDepartures(d *ebbv1.Drain, departures []*ebbv1.Departure) *ebbv1.Drain {
	copied := &ebbv1.Drain{}
	for field, value := range d.ProtoReflect().Range {
		copied.ProtoReflect().Set(field, value)
	}
	copied.Departures = departures
	return copied
}

// LogReader turns the log's messages, in order, into updates that have whole drains and no journals. The zero LogReader has read nothing.
type LogReader struct {
	records []*ebbv1.LogRecord
	// departures has those of each node's last drain record, if progress records may follow it.
	departures map[string][]*ebbv1.Departure
}

// Read takes in one message, and does not change it.
func (l *LogReader) Read(r *ebbv1.LogRecord) {
	switch record := r.Record.(type) {
	case *ebbv1.LogRecord_Journal:
	case *ebbv1.LogRecord_Progress:
		if d := l.apply(record.Progress); d != nil && !r.Removed {
			l.records = append(l.records, &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: d}})
		}
	case *ebbv1.LogRecord_Drain:
		if l.departures == nil {
			l.departures = map[string][]*ebbv1.Departure{}
		}
		put(l.departures, record.Drain.Node.GetId(), slices.Clone(record.Drain.Departures), !r.Removed && MayHaveProgress(record.Drain))
		l.records = append(l.records, r)
	default:
		l.records = append(l.records, r)
	}
}

// apply returns the whole drain. If the reader has skipped the drain record that the progress is for, the result is nil or wrong. That does no harm:
// the record was skipped because a later one has replaced it, and an update does not end before that one has been read.
func (l *LogReader) apply(p *ebbv1.DrainProgress) *ebbv1.Drain {
	departures := slices.Clone(l.departures[p.Drain.GetNode().GetId()])
	if len(departures) == 0 || len(p.Positions) != len(p.Drain.Departures) {
		return nil
	}
	for i, position := range p.Positions {
		if int(position) >= len(departures) {
			return nil
		}
		departures[position] = p.Drain.Departures[i]
	}
	return withDepartures(p.Drain, departures)
}

// Take returns all that has been read since the last Take. The last message was the head with this sequence, unless the log is empty.
func (l *LogReader) Take(sequence uint64) LogUpdate {
	u := LogUpdate{Sequence: sequence, Records: l.records}
	l.records = nil
	return u
}

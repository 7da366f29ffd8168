package state

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func drainWithDepartures(count int) *ebbv1.Drain {
	d := &ebbv1.Drain{Id: "d", Node: &ebbv1.NodeRef{Id: "n"}, Phase: ebbv1.Phase_PHASE_DRAINING, Members: []*ebbv1.Member{{}}}
	for i := range count {
		name := "a-long-enough-name-" + strconv.Itoa(i)
		d.Departures = append(d.Departures, &ebbv1.Departure{Alloc: &ebbv1.AllocRef{Id: name, Name: name}, JobId: name})
	}
	return d
}

func drainRecord(d *ebbv1.Drain) *ebbv1.LogRecord {
	return &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: proto.CloneOf(d)}}
}

// readDrain returns the drain as the reader has it after these messages.
func readDrain(reader *LogReader, s *State, messages []*ebbv1.LogRecord) *ebbv1.Drain {
	for _, r := range messages {
		reader.Read(r)
	}
	s.Apply(reader.Take(1), nil)
	return s.Drain("n")
}

// keep adds a message as a stream does that has one message for each subject.
func keep(messages []*ebbv1.LogRecord, r *ebbv1.LogRecord) []*ebbv1.LogRecord {
	return append(slices.DeleteFunc(messages, func(old *ebbv1.LogRecord) bool { return (old.GetDrain() == nil) == (r.GetDrain() == nil) }), r)
}

func TestEveryReaderOfProgressRecordsHasTheLatestDrain(t *testing.T) {
	random, d := rand.New(rand.NewPCG(1, 2)), drainWithDepartures(8)
	var writer ProgressWriter
	var stream, unread []*ebbv1.LogRecord
	var slow LogReader
	slowState, progress := New(), 0
	for i := range 5000 {
		switch random.IntN(30) {
		case 0:
			d = drainWithDepartures(1 + random.IntN(10))
		case 1:
			writer = ProgressWriter{}
		case 2:
			d.Notice++
		default:
			departure := d.Departures[random.IntN(len(d.Departures))]
			departure.Left = !departure.Left
		}
		r := writer.Write(drainRecord(d))
		if stream, unread = keep(stream, r), keep(unread, r); r.GetProgress() != nil {
			progress++
		}
		if got := readDrain(&LogReader{}, New(), stream); !proto.Equal(got, d) {
			t.Fatalf("after write %d a new reader has %v, want %v", i, got, d)
		}
		if random.IntN(4) == 0 {
			if got := readDrain(&slow, slowState, unread); !proto.Equal(got, d) {
				t.Fatalf("after write %d a reader that skips has %v, want %v", i, got, d)
			}
			unread = nil
		}
	}
	if progress < 1000 {
		t.Errorf("only %d writes were progress records", progress)
	}
}

func TestADrainIsStoredWholeAfterItWasSmallOrRemoved(t *testing.T) {
	d, removal := drainWithDepartures(8), drainRecord(drainWithDepartures(8))
	removal.Removed = true
	for _, between := range []*ebbv1.LogRecord{drainRecord(drainWithDepartures(1)), removal} {
		var writer ProgressWriter
		writer.Write(drainRecord(d))
		if stored := writer.Write(between); stored != between {
			t.Errorf("%v is stored as %v", between, stored)
		}
		if got := writer.Write(drainRecord(d)); !proto.Equal(got.GetDrain(), d) {
			t.Errorf("after %v, the drain is stored as %v", between, got)
		}
	}
}

func TestTheRemovalOfAProgressRecordChangesNoDrain(t *testing.T) {
	d := drainWithDepartures(8)
	if got := readDrain(&LogReader{}, New(), []*ebbv1.LogRecord{drainRecord(d), RemoveProgress(d.Node)}); !proto.Equal(got, d) {
		t.Errorf("the reader has %v, want %v", got, d)
	}
}

func TestAMoveStoresASmallPartOfItsDrain(t *testing.T) {
	var writer ProgressWriter
	d, stored, whole := drainWithDepartures(300), 0, 0
	for _, departure := range d.Departures {
		departure.Left = true
		stored, whole = stored+proto.Size(writer.Write(drainRecord(d))), whole+proto.Size(d)
	}
	if stored > whole/10 {
		t.Errorf("300 moves stored %d bytes, and whole drains would have been %d", stored, whole)
	}
}

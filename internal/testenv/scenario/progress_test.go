package scenario

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// progressRig also has the log's records as JetStream keeps them: in order, with progress records and tombstones.
type progressRig struct {
	*rig
	stored []*ebbv1.LogRecord
}

// wantProgress checks whether the log has a progress record for the only drain, and that a process that starts now reads the leader's drain.
func (r *progressRig) wantProgress(want bool) {
	r.Helper()
	r.equal("a progress record is stored", slices.ContainsFunc(r.stored, func(m *ebbv1.LogRecord) bool { return m.GetProgress() != nil && !m.Removed }), want)
	var reader state.LogReader
	for _, record := range r.stored {
		reader.Read(record)
	}
	read := state.New()
	read.Apply(reader.Take(1), nil)
	if got, want := read.Drains()[0], r.coordinator.State.Drains()[0]; !proto.Equal(got, want) {
		r.Errorf("a new process reads the drain\n%v\nand the leader has\n%v", got, want)
	}
}

// drainWithProgress returns a rig in which n1's drain waits for a batch job. Only the request "all" wants the three system jobs to leave too.
func drainWithProgress(t *testing.T) *progressRig {
	t.Helper()
	r := &progressRig{rig: newRig(t, "n1")}
	r.onLogRecord = func(record *ebbv1.LogRecord) {
		r.stored = append(slices.DeleteFunc(r.stored, func(old *ebbv1.LogRecord) bool { return wire.LogSubject(old) == wire.LogSubject(record) }), record)
	}
	r.run(sim.Job{Name: "report", Class: batch}, "n1")
	for _, name := range []string{"logs", "metrics", "proxy"} {
		r.run(sim.Job{Name: name, Class: system}, "n1")
	}
	r.drain("n1", `"id":"all"`)
	r.pass(time.Second)
	r.drain("n1", `"ignore_system":true`)
	r.pass(time.Second)
	r.wantProgress(true)
	return r
}

func TestADrainThatShrinksLeavesNoProgressRecord(t *testing.T) {
	r := drainWithProgress(t)
	r.send(wire.DrainCancel, `{"request_id":"all"}`)
	r.pass(time.Second)
	r.equal("the departures", len(r.coordinator.State.Drains()[0].Departures), 1)
	r.wantProgress(false)
}

func TestADrainThatEndsLeavesNoProgressRecord(t *testing.T) {
	r := drainWithProgress(t)
	r.cancel("n1")
	r.await("n1", cancelled)
	r.wantProgress(false)
}

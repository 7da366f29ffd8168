// Package txn is what the coordinator's parts share: the snapshot that they read, and the commits that they write to.
package txn

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// defaultCommitSize is the number of messages at which a commit ends at the next checkpoint.
// JetStream allows 1,000, and the difference is the most that is written between two checkpoints.
const defaultCommitSize = 800

// Txn applies changes to the state at once, and gathers them into commits.
// The state is thus ahead of the stored log, so a leader whose commit fails has to start again.
type Txn struct {
	state.Snapshot
	// Head is the log head that the next commit will have.
	Head *ebbv1.LogHead
	// CommitSize is the number of messages at which a commit ends.
	CommitSize int
	// DryRun is set if the commits are never stored. They then have no events, and share memory with the state.
	DryRun bool
	// Revision changes with every write and every SetTime, so that a part can tell when its cache is out of date.
	Revision uint64
	// Unfinished is set if a quota has left work for the next step.
	Unfinished bool

	sealed []state.LogCommit
	open   openCommit
}

type openCommit struct {
	state.LogCommit
	// index has each record's position, by subject.
	index map[string]int
	moves []namedMove
	steps []*ebbv1.Step
	// answered is set when the request cursor has moved, which needs a commit even if nothing else has changed.
	answered bool
}

type namedMove struct {
	*ebbv1.Move
	job string
}

// New returns a Txn that continues from the snapshot's log head.
func New(snap state.Snapshot) *Txn {
	stored := snap.State.Head
	// A new log must not reuse serials for which an older log has left results in the mirror.
	serial := cmp.Or(stored.GetSerial(), uint64(snap.Now.UnixMicro()))
	head := proto.CloneOf(cmp.Or(stored, &ebbv1.LogHead{}))
	head.Lease, head.Serial = nil, serial
	return &Txn{Snapshot: snap, Head: head, CommitSize: defaultCommitSize, open: openCommit{index: map[string]int{}}}
}

// SetTime sets the time by which the next decisions and queries go.
func (t *Txn) SetTime(now time.Time) { t.Now, t.Revision = now, t.Revision+1 }

// Stamp returns that time as a timestamp.
func (t *Txn) Stamp() *timestamppb.Timestamp { return timestamppb.New(t.Now) }

// Serial returns a number that the log has never used.
func (t *Txn) Serial() uint64 {
	t.Head.Serial++
	return t.Head.Serial
}

// Write applies a record to the state and adds it to the open commit. The record may go on changing until that commit ends.
func (t *Txn) Write(r *ebbv1.LogRecord) {
	t.State.Put(r)
	t.Revision++
	subject := wire.LogSubject(r)
	if at, written := t.open.index[subject]; written {
		t.open.Records[at] = r
		return
	}
	t.open.index[subject] = len(t.open.Records)
	t.open.Records = append(t.open.Records, r)
}

// SaveDrain writes a drain, with its due time brought up to date.
func (t *Txn) SaveDrain(d *ebbv1.Drain) {
	d.DueAt = rules.DueAt(t.Snapshot, d)
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: d}})
}

// SaveHold writes a hold.
func (t *Txn) SaveHold(hold *ebbv1.Hold) {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: hold}})
}

// SaveSchedule writes a schedule.
func (t *Txn) SaveSchedule(s *ebbv1.Schedule) {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Schedule{Schedule: s}})
}

// SaveFleet writes the state's fleet record.
func (t *Txn) SaveFleet() {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Fleet{Fleet: t.State.Fleet}})
}

// SaveSurge writes a surge.
func (t *Txn) SaveSurge(s *ebbv1.Surge) {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Surge{Surge: s}})
}

// SaveRoll writes a roll.
func (t *Txn) SaveRoll(roll *ebbv1.Roll) {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Roll{Roll: roll}})
}

// SaveRollNode writes one node of a roll.
func (t *Txn) SaveRollNode(n *ebbv1.RollNode) {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_RollNode{RollNode: n}})
}

// SaveGate writes a gate.
func (t *Txn) SaveGate(g *ebbv1.Gate) {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Gate{Gate: g}})
}

// SaveAlarm writes or removes an alarm.
func (t *Txn) SaveAlarm(alarm *ebbv1.Alarm, removed bool) {
	t.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Alarm{Alarm: alarm}, Removed: removed})
}

// Emit adds an event to the open commit.
func (t *Txn) Emit(subject string, event proto.Message) {
	if !t.DryRun {
		t.EmitAt(subject, t.Serial(), proto.Clone(event))
	}
}

// EmitAt adds an event that replaces any earlier one with this subject and serial.
func (t *Txn) EmitAt(subject string, serial uint64, event proto.Message) {
	t.open.Events = append(t.open.Events, state.Event{Subject: subject, Serial: serial, Message: event})
}

// EmitMove adds a move to the open commit's alloc.transition event.
func (t *Txn) EmitMove(move *ebbv1.Move, jobName string) {
	t.open.moves = append(t.open.moves, namedMove{move, jobName})
}

// EmitStep adds a step to the open commit's node.transition event.
func (t *Txn) EmitStep(step *ebbv1.Step) { t.open.steps = append(t.open.steps, step) }

// EmitOverdue announces a node that is not back in time. It also notes that on the node's drain, where the bridge finds it.
func (t *Txn) EmitOverdue(node *ebbv1.NodeRef, requestID, message string) {
	d := t.State.Drain(node.Id)
	overdue := &ebbv1.NodeOverdue{Node: node, At: t.Stamp(), RequestId: requestID, DrainId: d.GetId(), Message: message}
	if t.Emit(wire.NodeOverdue, overdue); d != nil {
		d.Overdue = overdue
		t.SaveDrain(d)
	}
}

// Archive stores an answer outside the state.
func (t *Txn) Archive(accepted *ebbv1.Accepted) { t.open.Archived = append(t.open.Archived, accepted) }

// Answered moves the request cursor to a request that has been answered. storedAt is when NATS stored that request.
func (t *Txn) Answered(sequence uint64, storedAt time.Time) {
	if t.Head.RequestCursor, t.open.answered = sequence, true; storedAt.After(t.Head.RequestStoredAt.AsTime()) {
		t.Head.RequestStoredAt = timestamppb.New(storedAt)
	}
}

// Checkpoint marks a state from which another leader could continue. A commit may end only at a checkpoint.
func (t *Txn) Checkpoint() {
	if t.open.Size() >= t.CommitSize {
		t.seal()
	}
}

// Sealed returns how many commits have ended since the last Take.
func (t *Txn) Sealed() int { return len(t.sealed) }

// Take ends the open commit and returns all commits since the last Take, in the order in which to store them.
func (t *Txn) Take() (commits []state.LogCommit) {
	if t.open.Size() > 0 || t.open.answered {
		t.seal()
	}
	commits, t.sealed = t.sealed, nil
	return commits
}

func (t *Txn) seal() {
	if len(t.open.moves) > 0 {
		transition := &ebbv1.AllocTransition{At: t.open.moves[0].At, Cluster: t.Mirror.Head.GetCluster()}
		for _, moves := range state.GroupBy(t.open.moves, namedMove.GetJobId) {
			job := &ebbv1.JobMoves{JobId: moves[0].JobId, Job: moves[0].job}
			for _, move := range moves {
				job.Moves = append(job.Moves, move.Move)
			}
			transition.Jobs = append(transition.Jobs, job)
		}
		t.Emit(wire.AllocTransition, transition)
	}
	if len(t.open.steps) > 0 {
		t.Emit(wire.NodeTransition, &ebbv1.NodeTransition{At: t.open.steps[0].At, Steps: t.open.steps})
	}
	for i := 0; i < len(t.open.Records) && !t.DryRun; i++ {
		t.open.Records[i] = proto.CloneOf(t.open.Records[i])
	}
	t.open.Head = proto.CloneOf(t.Head)
	t.sealed, t.open = append(t.sealed, t.open.LogCommit), openCommit{index: map[string]int{}}
}

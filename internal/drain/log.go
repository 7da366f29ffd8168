// Package drain holds the rules of a drain, as plain functions of the mirror, the
// coordinator's log and the time. Every process judges by these same rules.
package drain

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Log holds the state records of the coordinator's log.
type Log struct {
	// Sequence is the log sequence of Head.
	Sequence uint64
	Head     *ebbv1.LogHead

	drains  map[string]*ebbv1.Drain
	started map[string]bool
	holds   map[string]*ebbv1.Hold
	moves   map[string]*ebbv1.Move
	answers map[string]*ebbv1.Answer
	Surges  Surges
	// Rejections is the latest of them.
	Rejections Rejections

	// Fleet and Policy are never nil.
	Fleet     *ebbv1.Fleet
	Policy    *Policy
	schedules map[string]*ebbv1.Schedule
	alarms    map[string]*ebbv1.Alarm
}

// NewLog returns an empty log.
func NewLog() *Log {
	return &Log{
		drains: map[string]*ebbv1.Drain{}, started: map[string]bool{}, holds: map[string]*ebbv1.Hold{},
		moves: map[string]*ebbv1.Move{}, answers: map[string]*ebbv1.Answer{}, Surges: newSurges(),
		Fleet: &ebbv1.Fleet{}, Policy: &Policy{}, schedules: map[string]*ebbv1.Schedule{}, alarms: map[string]*ebbv1.Alarm{},
	}
}

// Update is records from the log that end in a head, and leave a Log consistent.
type Update struct {
	Sequence uint64
	Records  []*ebbv1.LogRecord
}

// Apply brings the log up to u, and tells touched the node and job that each record concerns.
func (l *Log) Apply(u Update, touched func(nodeID, jobID string)) {
	for _, r := range u.Records {
		touched(l.Put(r))
	}
	l.Sequence = u.Sequence
}

// Put applies one record, and returns the node and job that it concerns. Either may be empty.
func (l *Log) Put(r *ebbv1.LogRecord) (nodeID, jobID string) {
	switch record := r.Record.(type) {
	case *ebbv1.LogRecord_Head:
		l.Head = record.Head
	case *ebbv1.LogRecord_Drain:
		nodeID = record.Drain.Node.GetId()
		put(l.drains, nodeID, record.Drain, !r.Removed)
		put(l.started, nodeID, true, !r.Removed && Started(record.Drain))
	case *ebbv1.LogRecord_Hold:
		nodeID = record.Hold.NodeId
		put(l.holds, nodeID, record.Hold, !r.Removed)
	case *ebbv1.LogRecord_Move:
		nodeID, jobID = record.Move.NodeId, record.Move.JobId
		put(l.moves, record.Move.AllocId, record.Move, !r.Removed)
	case *ebbv1.LogRecord_Surge:
		jobID = record.Surge.JobId
		l.Surges.put(record.Surge, !r.Removed)
	case *ebbv1.LogRecord_Answer:
		put(l.answers, record.Answer.RequestId, record.Answer, !r.Removed)
	case *ebbv1.LogRecord_Rejection:
		l.Rejections.put(record.Rejection, !r.Removed)
	case *ebbv1.LogRecord_Schedule:
		put(l.schedules, record.Schedule.Id, record.Schedule, !r.Removed)
	case *ebbv1.LogRecord_Alarm:
		nodeID = record.Alarm.NodeId
		put(l.alarms, nodeID, record.Alarm, !r.Removed)
	case *ebbv1.LogRecord_Fleet:
		l.Fleet = record.Fleet
	case *ebbv1.LogRecord_Policy:
		l.Policy, _ = Compile(record.Policy) // It was checked before it was stored.
	}
	return nodeID, jobID
}

func put[V any](m map[string]V, key string, value V, keep bool) {
	if keep {
		m[key] = value
	} else {
		delete(m, key)
	}
}

// Drain is a node's latest drain, or nil.
func (l *Log) Drain(nodeID string) *ebbv1.Drain { return l.drains[nodeID] }

// Hold is the cordon that ebb relies on for a node, or nil.
func (l *Log) Hold(nodeID string) *ebbv1.Hold { return l.holds[nodeID] }

// Move is an alloc's move in flight, or nil.
func (l *Log) Move(allocID string) *ebbv1.Move { return l.moves[allocID] }

// InFlight reports whether an alloc has a move in flight.
func (l *Log) InFlight(allocID string) bool { return l.moves[allocID] != nil }

// Stopping is InFlight without the offers, which the cluster is expected to refuse.
func (l *Log) Stopping(allocID string) bool { return l.InFlight(allocID) && !l.moves[allocID].Offer }

// Answer is what a request was told, if it was accepted and its drains go on; or nil.
func (l *Log) Answer(requestID string) *ebbv1.Answer { return l.answers[requestID] }

// Schedule is nil for an id that has none.
func (l *Log) Schedule(id string) *ebbv1.Schedule { return l.schedules[id] }

// ScheduleIDs is the id of each schedule, in order.
func (l *Log) ScheduleIDs() []string { return slices.Sorted(maps.Keys(l.schedules)) }

// Alarm is the trigger that has fired for a node, or nil.
func (l *Log) Alarm(nodeID string) *ebbv1.Alarm { return l.alarms[nodeID] }

// Alarms yields every alarm, in no order.
func (l *Log) Alarms() iter.Seq[*ebbv1.Alarm] { return maps.Values(l.alarms) }

// Started is how many drains have started and not ended.
func (l *Log) Started() int { return len(l.started) }

// StartedNodes is the id of each node whose drain has started and not ended, in order.
func (l *Log) StartedNodes() []string { return slices.Sorted(maps.Keys(l.started)) }

// OpenPhases counts the drains that have not ended, by phase.
func (l *Log) OpenPhases() map[ebbv1.Phase]int {
	counts := map[ebbv1.Phase]int{}
	for d := range l.OpenDrains() {
		counts[d.Phase]++
	}
	return counts
}

// HeldNodes is the id of each node that has a hold, in order.
func (l *Log) HeldNodes() []string { return slices.Sorted(maps.Keys(l.holds)) }

// Drains is each node's latest drain, in order of node id.
func (l *Log) Drains() []*ebbv1.Drain {
	return slices.SortedFunc(maps.Values(l.drains), func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Node.Id, b.Node.Id) })
}

// Moves is every move in flight, oldest first.
func (l *Log) Moves() []*ebbv1.Move {
	return slices.SortedFunc(maps.Values(l.moves), func(a, b *ebbv1.Move) int { return cmp.Compare(a.Serial, b.Serial) })
}

// AnswerIDs is the id of each request that has an Answer, in order.
func (l *Log) AnswerIDs() []string { return slices.Sorted(maps.Keys(l.answers)) }

// AllDrains is Drains in no order.
func (l *Log) AllDrains() iter.Seq[*ebbv1.Drain] { return maps.Values(l.drains) }

// OpenDrains yields the drains that have not ended, in no order.
func (l *Log) OpenDrains() iter.Seq[*ebbv1.Drain] {
	return func(yield func(*ebbv1.Drain) bool) {
		for _, d := range l.drains {
			if Open(d) && !yield(d) {
				return
			}
		}
	}
}

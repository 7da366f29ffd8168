package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// State holds the state records of the coordinator's log.
type State struct {
	// Sequence is the log sequence of Head.
	Sequence uint64
	Head     *ebbv1.LogHead

	drains  map[string]*ebbv1.Drain
	started map[string]bool
	holds   map[string]*ebbv1.Hold
	moves   map[string]*ebbv1.Move
	answers map[string]*ebbv1.Answer
	Surges  Surges
	Rolls   Rolls
	Gates   Gates
	// Rejections has the latest rejections.
	Rejections Rejections
	// Refresh is nil unless requests wait for the bridge to ask the cluster about some cordons.
	Refresh *ebbv1.Refresh
	// Damage is nil unless stored data has been lost at some time.
	Damage *ebbv1.Damage

	// Fleet and Policy are never nil.
	Fleet     *ebbv1.Fleet
	Policy    *Policy
	schedules map[string]*ebbv1.Schedule
	alarms    map[string]*ebbv1.Alarm
}

// New returns an empty state.
func New() *State {
	return &State{
		drains: map[string]*ebbv1.Drain{}, started: map[string]bool{}, holds: map[string]*ebbv1.Hold{},
		moves: map[string]*ebbv1.Move{}, answers: map[string]*ebbv1.Answer{}, Surges: newSurges(), Rolls: newRolls(), Gates: newGates(),
		Fleet: &ebbv1.Fleet{}, Policy: &Policy{}, schedules: map[string]*ebbv1.Schedule{}, alarms: map[string]*ebbv1.Alarm{},
	}
}

// LogUpdate is a list of records that ends in a head, and that leaves the State consistent.
type LogUpdate struct {
	Sequence uint64
	Records  []*ebbv1.LogRecord
}

// Apply applies an update. touched may be nil.
func (s *State) Apply(u LogUpdate, touched Touched) {
	for _, r := range u.Records {
		if nodeID, jobID := s.Put(r); touched != nil {
			touched(nodeID, jobID)
		}
	}
	s.Sequence = u.Sequence
}

// Put applies one record, and returns the node and job that it concerns. Either may be empty.
func (s *State) Put(r *ebbv1.LogRecord) (nodeID, jobID string) {
	switch record := r.Record.(type) {
	case *ebbv1.LogRecord_Head:
		s.Head = record.Head
	case *ebbv1.LogRecord_Drain:
		if nodeID = record.Drain.Node.GetId(); !r.Removed {
			migrateDrain(record.Drain)
		}
		put(s.drains, nodeID, record.Drain, !r.Removed)
		put(s.started, nodeID, true, !r.Removed && Started(record.Drain))
	case *ebbv1.LogRecord_Hold:
		nodeID = record.Hold.NodeId
		put(s.holds, nodeID, record.Hold, !r.Removed)
	case *ebbv1.LogRecord_Move:
		nodeID, jobID = record.Move.NodeId, record.Move.JobId
		put(s.moves, record.Move.AllocId, record.Move, !r.Removed)
	case *ebbv1.LogRecord_Surge:
		jobID = record.Surge.JobId
		s.Surges.put(record.Surge, !r.Removed)
	case *ebbv1.LogRecord_Roll:
		put(s.Rolls.byID, record.Roll.Request.GetId(), record.Roll, !r.Removed)
	case *ebbv1.LogRecord_RollNode:
		s.Rolls.putNode(record.RollNode, !r.Removed)
	case *ebbv1.LogRecord_Gate:
		g := s.Gates.put(record.Gate, !r.Removed)
		nodeID, jobID = g.GetNode().GetId(), g.GetJobId()
	case *ebbv1.LogRecord_Answer:
		put(s.answers, record.Answer.RequestId, record.Answer, !r.Removed)
	case *ebbv1.LogRecord_Rejection:
		s.Rejections.put(record.Rejection, !r.Removed)
	case *ebbv1.LogRecord_Schedule:
		migrateSchedule(record.Schedule)
		put(s.schedules, record.Schedule.Id, record.Schedule, !r.Removed)
	case *ebbv1.LogRecord_Alarm:
		nodeID = record.Alarm.NodeId
		put(s.alarms, nodeID, record.Alarm, !r.Removed)
	case *ebbv1.LogRecord_Refresh:
		if s.Refresh = nil; !r.Removed {
			s.Refresh = record.Refresh
		}
	case *ebbv1.LogRecord_Damage:
		s.Damage = record.Damage
	case *ebbv1.LogRecord_Fleet:
		s.Fleet = record.Fleet
	case *ebbv1.LogRecord_Policy:
		s.Policy, _ = CompilePolicy(record.Policy) // It was checked before it was stored.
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

// Drain returns a node's latest drain, or nil.
func (s *State) Drain(nodeID string) *ebbv1.Drain { return s.drains[nodeID] }

// Hold returns the cordon that ebb relies on for a node, or nil.
func (s *State) Hold(nodeID string) *ebbv1.Hold { return s.holds[nodeID] }

// Move returns an alloc's move in flight, or nil.
func (s *State) Move(allocID string) *ebbv1.Move { return s.moves[allocID] }

// InFlight reports whether an alloc has a move in flight.
func (s *State) InFlight(allocID string) bool { return s.moves[allocID] != nil }

// Stopping is like InFlight, but ignores offers, which the cluster is expected to refuse.
func (s *State) Stopping(allocID string) bool { return s.InFlight(allocID) && !s.moves[allocID].Offer }

// Answer returns the answer to an accepted request whose drains are still open, or nil.
func (s *State) Answer(requestID string) *ebbv1.Answer { return s.answers[requestID] }

// Schedule returns nil for an id that has none.
func (s *State) Schedule(id string) *ebbv1.Schedule { return s.schedules[id] }

// ScheduleIDs returns the id of each schedule, in order.
func (s *State) ScheduleIDs() []string { return slices.Sorted(maps.Keys(s.schedules)) }

// Alarm returns the trigger that has fired for a node, or nil.
func (s *State) Alarm(nodeID string) *ebbv1.Alarm { return s.alarms[nodeID] }

// Alarms yields every alarm, in no order.
func (s *State) Alarms() iter.Seq[*ebbv1.Alarm] { return maps.Values(s.alarms) }

// Started returns how many drains have started and not ended.
func (s *State) Started() int { return len(s.started) }

// StartedNodes returns the id of each node whose drain has started and not ended, in order.
func (s *State) StartedNodes() []string { return slices.Sorted(maps.Keys(s.started)) }

// OpenPhases counts the drains that have not ended, by phase.
func (s *State) OpenPhases() map[ebbv1.Phase]int {
	counts := map[ebbv1.Phase]int{}
	for d := range s.OpenDrains() {
		counts[d.Phase]++
	}
	return counts
}

// HeldNodes returns the id of each node that has a hold, in order.
func (s *State) HeldNodes() []string { return slices.Sorted(maps.Keys(s.holds)) }

// Drains returns each node's latest drain, in order of node id.
func (s *State) Drains() []*ebbv1.Drain {
	return slices.SortedFunc(maps.Values(s.drains), func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Node.Id, b.Node.Id) })
}

// Moves returns every move in flight, oldest first.
func (s *State) Moves() []*ebbv1.Move {
	return slices.SortedFunc(maps.Values(s.moves), func(a, b *ebbv1.Move) int { return cmp.Compare(a.Serial, b.Serial) })
}

// AnswerIDs returns the id of each request that has an Answer, in order.
func (s *State) AnswerIDs() []string { return slices.Sorted(maps.Keys(s.answers)) }

// AllDrains yields each node's latest drain, in no order.
func (s *State) AllDrains() iter.Seq[*ebbv1.Drain] { return maps.Values(s.drains) }

// OpenDrains yields the drains that have not ended, in no order.
func (s *State) OpenDrains() iter.Seq[*ebbv1.Drain] {
	return func(yield func(*ebbv1.Drain) bool) {
		for _, d := range s.drains {
			if Open(d) && !yield(d) {
				return
			}
		}
	}
}

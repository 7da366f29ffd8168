package bridge

import (
	"context"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// unplacedInterval is how often the cluster is asked about unplaced work, while a roll could steer by cordons.
const unplacedInterval = time.Second

// steering does the bridge's part in keeping replacements off the nodes that a roll has yet to drain. It keeps each node's mark as the
// rules want it, so a mark that a crash has left is removed by the next leader.
type steering struct {
	*mirrorWriter
	// These go by node id.
	tasks map[string]*markTask
	queue queue
	// asking is the call about unplaced work.
	asking attempt
}

type markTask struct {
	attempt
	// mark is what the last call asked for.
	mark string
}

func (s *steering) next() *Call {
	if call := s.askAboutWork(); call != nil {
		return call
	}
	return s.queue.firstCall(s.consider)
}

func (s *steering) tick() {
	for _, nodeID := range sortedKeys(s.tasks) {
		s.queue.push(nodeID)
	}
}

func (s *steering) due(node *ebbv1.Node) bool {
	return node != nil && rules.SteeringMark(s.Snapshot, node) != node.SteeringMark
}

func (s *steering) track(nodeID string) {
	if s.tasks[nodeID] == nil && s.due(s.Mirror.Node(nodeID)) {
		s.tasks[nodeID] = &markTask{}
	}
	if s.tasks[nodeID] != nil {
		s.queue.push(nodeID)
	}
}

func (s *steering) trackRoll(requestID string) {
	for _, n := range s.State.Rolls.Nodes(requestID) {
		s.track(n.Node.Id)
	}
}

func (s *steering) consider(nodeID string) *Call {
	task, node := s.tasks[nodeID], s.Mirror.Node(nodeID)
	if task == nil || task.running {
		return nil
	}
	if !s.due(node) {
		delete(s.tasks, nodeID)
		return nil
	}
	mark := rules.SteeringMark(s.Snapshot, node)
	if mark == task.mark && !task.ready(s.Now) {
		return nil
	}
	task.mark = mark
	finish := s.start(&task.attempt, false)
	return &Call{
		What: "steer", NodeID: nodeID,
		do: func(ctx context.Context, drv driver.Driver) error {
			if marker, ok := drv.(driver.Marker); ok {
				return marker.SetSteeringMark(ctx, node, mark)
			}
			return nil
		},
		done: func(err error) {
			finish(err)
			s.queue.push(nodeID)
		},
	}
}

func (s *steering) askAboutWork() *Call {
	if !s.asking.ready(s.Now) {
		return nil
	}
	running := func(id string) bool {
		roll := s.State.Rolls.Get(id)
		return rules.MaySteerByCordons(s.Snapshot, roll) && slices.ContainsFunc(s.State.Rolls.InSlots(id), state.UnderWay)
	}
	if s.asking.notBefore = s.Now.Add(unplacedInterval); !slices.ContainsFunc(s.State.Rolls.IDs(), running) {
		s.unplacedWork = false
		return nil
	}
	var unplaced bool
	s.asking.running = true
	return &Call{
		What: "unplaced",
		do: func(ctx context.Context, drv driver.Driver) (err error) {
			if checker, ok := drv.(driver.WorkChecker); ok {
				unplaced, err = checker.HasUnplacedWork(ctx)
			}
			return err
		},
		// A cluster that does not say may have such work.
		done: func(err error) { s.asking.running, s.unplacedWork = false, unplaced || err != nil },
	}
}

package bridge

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// statusInterval is how often every tagged node is looked at, for what no record of the node shows, such as an alloc that has landed on it.
const statusInterval = time.Second

// dateTags gives each tag of a reported node its time, which tells one request from the next.
// A tag that came and went while no bridge ran is missed. So is one that went and came back, unless its result was removed too.
func dateTags(node *ebbv1.Node, known []*ebbv1.Tag, now time.Time) {
	for _, tag := range node.Tags {
		tag.Since = nil
		for _, was := range known {
			if state.SameTag(was, tag) && was.Since.AsTime().After(tag.Since.AsTime()) {
				tag.Since = was.Since
			}
		}
		tag.Since = cmp.Or(tag.Since, timestamppb.New(now))
	}
}

// knownTags returns the tags that are no new request if a reported node has them. The mirror may have lost its latest records of the node
// before a listing, so the status on the node then says whether the log's alarm is for its tag.
func knownTags(stored *state.State, old, node *ebbv1.Node, live bool) []*ebbv1.Tag {
	alarm, d := stored.Alarm(node.Id), stored.Drain(node.Id)
	switch {
	case state.ResultRemoved(old.GetTagStatus(), node.TagStatus):
		return nil
	case live && old != nil || alarm.GetTag() == nil:
		return old.GetTags()
	case state.Answered(node.TagStatus) || state.Open(d) && d.Id == alarm.DrainId:
		return append(slices.Clone(old.GetTags()), alarm.Tag)
	case old.GetTagStatus().GetResult() != "":
		// An earlier leader has replaced the result, which it does only for a new request.
		return nil
	default:
		return old.GetTags()
	}
}

// statuses keeps the status on each tagged node as the log wants it, and removes it from a node whose tag is gone.
type statuses struct {
	*mirrorWriter
	// These go by node id. A node has a task for as long as it has a status, or should have one.
	tasks map[string]*statusTask
	queue queue
	// unstored has the nodes that wait for a commit.
	unstored []string

	running int
	sweptAt time.Time
}

type statusTask struct {
	attempt
	// These are the record and the status of the last call. A change to either needs no wait.
	node   *ebbv1.Node
	status *ebbv1.TagStatus
	// own is set once the policy has answered tags, and stays set so that the status is removed with its trigger.
	own bool
}

// track has a node looked at. An ebb that answers no tags, such as a command with --cluster, leaves the statuses of a deployed one alone,
// except for a result that has become false.
func (s *statuses) track(nodeID string) {
	node, answers := s.Mirror.Node(nodeID), s.State.Policy.AnswersTags()
	if s.tasks[nodeID] == nil && node.GetTagStatus() != nil && (answers || falselyComplete(node)) {
		s.tasks[nodeID] = &statusTask{}
	}
	if task := s.tasks[nodeID]; task != nil {
		task.own = task.own || answers
		s.queue.push(nodeID)
	}
}

func falselyComplete(node *ebbv1.Node) bool {
	return node.GetTagStatus().GetResult() == state.ResultComplete && !node.Cordoned
}

func (s *statuses) tick() {
	for _, nodeID := range s.unstored {
		s.queue.push(nodeID)
	}
	s.unstored = nil
	if s.Now.Sub(s.sweptAt).Abs() < statusInterval {
		return
	}
	s.sweptAt = s.Now
	for _, nodeID := range sortedKeys(s.tasks) {
		s.queue.push(nodeID)
	}
}

func (s *statuses) next() *Call {
	if s.running >= maxNodeWrites {
		return nil
	}
	return s.queue.firstCall(s.consider)
}

func (s *statuses) consider(nodeID string) *Call {
	task, node := s.tasks[nodeID], s.Mirror.Node(nodeID)
	if task == nil || task.running {
		return nil
	}
	if node.GetTagStatus() == nil || !task.own && !falselyComplete(node) {
		delete(s.tasks, nodeID)
		return nil
	}
	status := state.BackInService()
	if task.own {
		status = explain.TagStatus(s.Snapshot, node)
	}
	if state.SameStatus(status, node.TagStatus) || node == task.node && state.SameStatus(status, task.status) && !task.ready(s.Now) {
		return nil
	}
	// The old status may be the only sign of a new request. The next leader needs it, until the mirror has stored the tag's new time.
	if _, pending := s.index[keyOf(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}})]; pending {
		s.unstored = append(s.unstored, nodeID)
		return nil
	}
	task.node, task.status = node, status
	finish := s.start(&task.attempt, false)
	s.running++
	return &Call{
		What: "status", NodeID: nodeID,
		do: func(ctx context.Context, drv driver.Driver) error {
			if writer, ok := drv.(driver.StatusWriter); ok {
				return writer.SetTagStatus(ctx, node, status)
			}
			return nil
		},
		done: func(err error) {
			if finish(err); err != nil {
				task.notBefore = s.Now.Add(repeatDelay)
			}
			s.running--
			s.queue.push(nodeID)
		},
	}
}

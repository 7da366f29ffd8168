package coordinator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// pageBytes is where a page of status ends. In JSON it takes some three times as much.
const pageBytes = 200 << 10

// Status answers a query, for whose first page it has to know the request that it names: see Knows.
// The reply shares memory with the log, and is good until the next Step.
func (c *Coordinator) Status(q *ebbv1.StatusQuery, now time.Time) *ebbv1.StatusReply {
	c.Now, c.memo = now, memo{}
	drains, err := c.queried(q)
	if err != nil {
		return &ebbv1.StatusReply{Error: err.Error()}
	}
	reply := &ebbv1.StatusReply{MirrorProblem: c.Mirror.Problem(now), BridgeLacks: c.Mirror.Head.GetLacks(), AnsweredThrough: c.out.head.RequestCursor}
	if answer := c.accepted(q.RequestId); q.Page == "" && answer != nil {
		// Otherwise its nodes are the drains of the reply.
		accepted := proto.CloneOf(answer)
		if !q.AnswerOnly {
			accepted.Nodes = nil
		}
		reply.Answer = &ebbv1.StatusReply_Accepted{Accepted: accepted}
	} else if rejection := c.State.Rejections.Of(q.RequestId); q.Page == "" && rejection != nil {
		reply.Answer = &ebbv1.StatusReply_Rejected{Rejected: rejection.Rejected}
	}
	if q.Page == "" && !q.AnswerOnly && q.RequestId == "" {
		reply.Restoring, reply.Notes = c.restoring(q.Node), c.notes()
	}
	size, describe := 0, c.status
	if q.Node != "" {
		describe = c.detail
	}
	for _, d := range drains {
		if d.Node.Id < q.Page || q.OpenOnly && !state.Open(d) || q.RequestId != "" && !state.HasRequest(d.Requests, q.RequestId) {
			continue
		}
		status := describe(d)
		if size += proto.Size(status); size > pageBytes && len(reply.Drains) > 0 {
			reply.NextPage = d.Node.Id
			break
		}
		reply.Drains = append(reply.Drains, status)
	}
	return reply
}

func (c *Coordinator) restoring(name string) (n uint32) {
	nodeIDs := c.State.HeldNodes()
	if name != "" {
		node, _ := c.Mirror.Resolve(name)
		nodeIDs = []string{node.GetId()}
	}
	for _, nodeID := range nodeIDs {
		if state.Releasing(c.State.Hold(nodeID)) {
			n++
		}
	}
	return n
}

func (c *Coordinator) queried(q *ebbv1.StatusQuery) ([]*ebbv1.Drain, error) {
	if q.AnswerOnly {
		return nil, nil
	}
	if q.Node == "" {
		return c.State.Drains(), nil
	}
	node, err := c.Mirror.Resolve(q.Node)
	if d := c.State.Drain(node.GetId()); d != nil {
		return []*ebbv1.Drain{d}, nil
	} else if err == nil {
		return nil, nil
	}
	// The cluster may have forgotten a node whose drain is still of interest.
	drains := slices.DeleteFunc(c.State.Drains(), func(d *ebbv1.Drain) bool { return d.Node.Name != q.Node && d.Node.Id != q.Node })
	if len(drains) == 0 {
		return nil, err
	}
	return drains, nil
}

func (c *Coordinator) status(d *ebbv1.Drain) *ebbv1.DrainStatus {
	hold := c.State.Hold(d.Node.Id)
	status := &ebbv1.DrainStatus{
		DrainId: d.Id, Node: d.Node, Phase: d.Phase, Requests: d.Requests,
		RequestedAt: d.RequestedAt, StartedAt: d.StartedAt, Deadline: d.Deadline, OnDeadline: d.OnDeadline,
		Forced: d.ForcedAt != nil, Blockers: c.blockers(d), Ending: d.Ending, Revoked: d.Revoked,
		Cordoned: c.Mirror.Node(d.Node.Id).GetCordoned(), Restoring: state.Releasing(hold), Risks: rules.Risks(c.Snapshot, d),
		ExpectedStart: c.expectedStart(d), ReturnBy: c.State.Schedule(d.ScheduleId).GetAway()[d.Node.Id], RestoreAfterReboot: hold.GetRestoreAfterReboot(),
		NoticePending: c.Mirror.Has(ebbv1.Feature_FEATURE_NOTICES) && c.Mirror.Result(d.Notice) == nil,
		Surging:       len(c.State.Surges.On(d.Node.Id)) > 0,
	}
	for _, departures := range state.ByJob(d.Departures) {
		job := c.Mirror.Job(departures[0].JobId)
		status.Jobs = append(status.Jobs, c.progressOf(departures))
		for _, warning := range c.Warnings(d, job) {
			status.Warnings = append(status.Warnings, job.Name+": "+warning)
		}
	}
	slices.SortFunc(status.Jobs, func(a, b *ebbv1.JobProgress) int {
		return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.Job, b.Job))
	})
	return status
}

// Warnings is what an operator should know of a job, for a drain.
func (c *Coordinator) Warnings(d *ebbv1.Drain, job *ebbv1.Job) []string {
	// A job that surges may have been raised to its limit, and say that it cannot surge.
	if c.State.Surges.Of(job.Id) != nil {
		return nil
	}
	warnings := slices.Clone(job.Warnings)
	if job.Class != ebbv1.Class_CLASS_SERVICE {
		return warnings
	}
	if d.Surge && job.SurgeRefusal != "" {
		warnings = append(warnings, "it does not surge, since "+job.SurgeRefusal+"; it moves within its budget")
	}
	if len(job.RoomUnknown) > 0 && job.Count > 0 && rules.ChecksCapacity(c.Snapshot, d) {
		warnings = append(warnings, "ebb does not know whether a replacement can run, since "+strings.Join(job.RoomUnknown, ", and "))
	}
	return warnings
}

// blockers is what a drain waits for in any phase. One that has ended can still wait for its cordon to be lifted, or a surge undone.
func (c *Coordinator) blockers(d *ebbv1.Drain) []*ebbv1.Blocker {
	return explain.AddRemedies(c.Snapshot, d, c.waits(d))
}

func (c *Coordinator) waits(d *ebbv1.Drain) []*ebbv1.Blocker {
	hold := c.State.Hold(d.Node.Id)
	switch {
	case state.Started(d):
		return explain.Blockers(c.Snapshot, d)
	case !state.Open(d) && !state.Releasing(hold):
		return explain.SurgeBlockers(c.Snapshot, d.Node.Id)
	}
	candidate := c.turn(d)
	wait := rules.Admit(c.Snapshot, candidate)
	// A stale mirror is the better explanation of a mark that is slow to come.
	if blocker := explain.NodeBlocker(c.Snapshot, d); blocker != nil && (!state.Open(d) || wait == nil || wait.Reason == rules.NodeNotMarked) {
		return []*ebbv1.Blocker{blocker}
	}
	if wait != nil {
		return []*ebbv1.Blocker{explain.Admission(c.Snapshot, candidate, wait)}
	}
	return []*ebbv1.Blocker{{
		Reason: ebbv1.BlockReason_BLOCK_REASON_QUEUED, Since: d.RequestedAt, WaitingHelps: true, Message: "waiting for the nodes before it to start",
	}}
}

func (c *Coordinator) notes() (notes []string) {
	notes = c.shiftNotes()
	if pause := rules.PauseOf(c.Snapshot, nil); pause != nil {
		notes = append(notes, explain.Pause(pause).Message)
	}
	if unchecked := c.Mirror.Head.GetUnchecked(); unchecked != "" && !c.State.Policy.GetNoRoomCheck() {
		notes = append(notes, unchecked)
	}
	dry := map[string][]string{}
	for alarm := range c.State.Alarms() {
		if alarm.DrainId == "" {
			dry[alarm.Trigger] = append(dry[alarm.Trigger], c.Mirror.Node(alarm.NodeId).GetName())
		}
	}
	for _, trigger := range slices.Sorted(maps.Keys(dry)) {
		slices.Sort(dry[trigger])
		notes = append(notes, fmt.Sprintf("the trigger %s is a dry run, and would drain %s", trigger, words.List(dry[trigger])))
	}
	return notes
}

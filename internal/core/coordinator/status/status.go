// Package status is the part of the coordinator that says where drains stand and what they wait for.
package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/lease"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/core/coordinator/admission"
	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/core/coordinator/gates"
	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/core/coordinator/roll"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Reporter answers status queries, and announces the drains that are blocked.
type Reporter struct {
	*txn.Txn
	// Counts has the numbers that the last call of Count found.
	Counts Counts
	// PolicyNotes returns what status has to say about the policy.
	PolicyNotes func() []string

	inbox  *intake.Inbox
	queues *admission.Queues
	rolls  *roll.Rolls
	gates  *gates.Gates
	// stalled has, by node id, the drains that made no progress when they were last looked at.
	stalled map[string]stall
	began   time.Time
	// announcedAt is the Txn's revision after the last announcement of new stalls.
	announcedAt uint64
	shared      sharedParts
}

// New returns a Reporter for a leader that begins now.
func New(t *txn.Txn, inbox *intake.Inbox, queues *admission.Queues, rolls *roll.Rolls, gates *gates.Gates) *Reporter {
	rp := &Reporter{Txn: t, inbox: inbox, queues: queues, rolls: rolls, gates: gates, stalled: map[string]stall{}, began: t.Now, PolicyNotes: func() []string { return nil }}
	rolls.SetWaitsFunc(rp.waitsIndefinitely)
	return rp
}

// pageBytes is the size at which a page of status ends. In JSON a page is about three times as large.
const pageBytes = 200 << 10

// Status answers a query. If the query names a request, the inbox must know that id: see Inbox.Knows. The reply shares memory with the state, and is
// valid until the next Step.
func (rp *Reporter) Status(q *ebbv1.StatusQuery, now time.Time) *ebbv1.StatusReply {
	rp.SetTime(now)
	// A node's login always asks about its own node, and so learns no other names.
	if q.NamePrefix != nil && q.Node+q.RequestId == "" {
		return rp.names(*q.NamePrefix)
	}
	if q.Identify && q.RequestId == "" {
		return rp.sample(q)
	}
	selected, err := rp.selection(q.Selector)
	if err != nil {
		return &ebbv1.StatusReply{Error: err.Error()}
	}
	// A node's login can ask about a request without naming its node, and must not learn of other nodes that way.
	if q.CordonsOnly && q.RequestId == "" {
		return rp.cordonsOnly(q, selected)
	}
	drains, err := rp.queried(q, selected)
	if err != nil {
		return &ebbv1.StatusReply{Error: err.Error()}
	}
	reply := &ebbv1.StatusReply{MirrorProblem: rp.Mirror.Problem(now), BridgeLacks: rp.Mirror.Head.GetLacks(), AnsweredThrough: rp.Head.RequestCursor, Format: lease.Format}
	reply.NotifyTargets = rp.State.Policy.GetNotify().GetTargets()
	if answer := rp.inbox.Accepted(q.RequestId); q.Page == "" && answer != nil {
		// The answer's nodes are left out unless only the answer was asked for, since the reply lists their drains.
		accepted := proto.CloneOf(answer)
		if !q.AnswerOnly {
			accepted.Nodes = nil
		}
		reply.Answer = &ebbv1.StatusReply_Accepted{Accepted: accepted}
	} else if rejection := rp.State.Rejections.Of(q.RequestId); q.Page == "" && rejection != nil {
		reply.Answer = &ebbv1.StatusReply_Rejected{Rejected: rejection.Rejected}
	}
	if q.Page == "" && !q.AnswerOnly && q.RequestId == "" {
		reply.Restoring, reply.Notes, reply.Pauses = rp.restoring(q.Node), rp.notes(), state.Pauses(rp.State.Fleet)
	}
	if ids := rp.Mirror.NodeIDs(); q.Selector != "" && q.Page+q.Node+q.RequestId == "" && len(ids) > 0 && !slices.ContainsFunc(ids, selected) {
		reply.NoMatch = explain.NoMatch(rp.Mirror, q.Selector)
	}
	if q.Page == "" && !q.AnswerOnly && !q.OpenOnly && q.Node+q.Selector == "" {
		reply.Rolls = rp.rolls.Listed(q.RequestId)
	}
	if node, err := rp.Mirror.Resolve(q.Node); err == nil && q.Node != "" && !q.AnswerOnly {
		reply.RollNodes = rp.rolls.Unfinished(node.Id)
	}
	size, describe := 0, rp.summary
	if q.Node != "" {
		describe = rp.detail
	}
	for _, d := range drains {
		status := rp.forRequest(d, q.RequestId, describe)
		if status == nil || q.OpenOnly && status.Ending != nil {
			continue
		}
		if size += proto.Size(status); size > pageBytes && len(reply.Drains) > 0 {
			reply.NextPage = d.Node.Id
			return reply
		}
		status.Cluster = rp.Mirror.Head.GetCluster()
		reply.Drains = append(reply.Drains, status)
	}
	if !q.AnswerOnly && !q.OpenOnly && q.RequestId == "" {
		rp.addCordons(reply, q, selected, pageBytes-size)
	}
	return reply
}

// selection returns a function that reports whether the node with an id matches a query's selector.
func (rp *Reporter) selection(text string) (func(nodeID string) bool, error) {
	if text == "" {
		return func(string) bool { return true }, nil
	}
	if err := rules.CheckSelector(text); err != nil {
		return nil, err
	}
	selector, err := state.ParseSelector(text)
	return func(nodeID string) bool {
		node := rp.Mirror.Node(nodeID)
		return node != nil && selector.Matches(labels.Set(node.Labels))
	}, err
}

func (rp *Reporter) restoring(name string) (n uint32) {
	for _, nodeID := range rp.heldNodes(name) {
		if state.Releasing(rp.State.Hold(nodeID)) {
			n++
		}
	}
	return n
}

// queried returns the drains for a query's page and for those after it, in order of node id.
func (rp *Reporter) queried(q *ebbv1.StatusQuery, selected func(nodeID string) bool) ([]*ebbv1.Drain, error) {
	if q.AnswerOnly || strings.HasPrefix(q.Page, cordonsPage) {
		return nil, nil
	}
	candidates := rp.State.AllDrains()
	if q.Node != "" {
		named, err := rp.drainsOf(q.Node)
		if err != nil {
			return nil, err
		}
		candidates = slices.Values(named)
	}
	// Most drains have ended, and concern no request that is asked about. They are left out before the sorting.
	var drains []*ebbv1.Drain
	for d := range candidates {
		if (!q.OpenOnly || state.Open(d)) && (q.RequestId == "" || hasPart(d, q.RequestId)) && d.Node.Id >= q.Page && selected(d.Node.Id) {
			drains = append(drains, d)
		}
	}
	slices.SortFunc(drains, func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Node.Id, b.Node.Id) })
	return drains, nil
}

// drainsOf returns the drain of the node with this name. The cluster may have forgotten one or more such nodes whose drains are still of interest.
func (rp *Reporter) drainsOf(name string) (drains []*ebbv1.Drain, err error) {
	node, err := rp.Mirror.Resolve(name)
	if d := rp.State.Drain(node.GetId()); d != nil {
		return []*ebbv1.Drain{d}, nil
	} else if err == nil {
		return nil, nil
	}
	for d := range rp.State.AllDrains() {
		if d.Node.Name == name || d.Node.Id == name {
			drains, err = append(drains, d), nil
		}
	}
	return drains, err
}

func (rp *Reporter) summary(d *ebbv1.Drain) *ebbv1.DrainStatus {
	hold := rp.State.Hold(d.Node.Id)
	status := &ebbv1.DrainStatus{
		DrainId: d.Id, Node: d.Node, Phase: d.Phase, Requests: d.Requests,
		RequestedAt: d.RequestedAt, StartedAt: d.StartedAt, Deadline: d.Deadline, OnDeadline: d.OnDeadline,
		Forced: d.ForcedAt != nil, ForcedAsAsked: rules.ForcedAsAsked(d), Blockers: rp.Blockers(d), Ending: d.Ending, Revoked: d.Revoked,
		Cordoned: rp.Mirror.Node(d.Node.Id).GetCordoned(), Restoring: state.Releasing(hold), Risks: rules.Risks(rp.Snapshot, d),
		ExpectedStart: rp.queues.ExpectedStart(d), ReturnBy: rp.State.Schedule(d.ScheduleId).GetAway()[d.Node.Id], RestoreAfterReboot: hold.GetRestoreAfterReboot(),
		NoticePending: rp.Mirror.Has(ebbv1.Feature_FEATURE_NOTICES) && rp.Mirror.Result(d.Notice) == nil,
		Surging:       len(rp.State.Surges.On(d.Node.Id)) > 0,
	}
	if status.Unavailable = explain.Unavailable(rp.Mirror.Node(d.Node.Id), nil); len(d.Members) > 1 && state.Started(d) {
		status.ForceAt = rules.FirstForcing(rp.Snapshot, d)
	}
	if d.Phase == ebbv1.Phase_PHASE_COMPLETE {
		status.AwaitsStep = rules.EmptyGate(rp.Snapshot, d.Node.Id).GetStep().GetSpec().GetName()
	}
	for _, departures := range state.ByJob(d.Departures) {
		job := rp.Mirror.Job(departures[0].JobId)
		status.Jobs = append(status.Jobs, rp.progressOf(departures))
		for _, warning := range rp.Warnings(d, job) {
			status.Warnings = append(status.Warnings, rp.JobWords(job.Name)+": "+warning)
		}
	}
	slices.SortFunc(status.Jobs, func(a, b *ebbv1.JobProgress) int {
		return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.Job, b.Job))
	})
	return status
}

// Warnings returns what an operator should know about a job in a drain.
func (rp *Reporter) Warnings(d *ebbv1.Drain, job *ebbv1.Job) []string {
	// A job whose count was raised to its maximum would warn, wrongly, that it cannot surge.
	if rp.State.Surges.Of(job.Id) != nil {
		return nil
	}
	warnings := slices.Clone(job.Warnings)
	if job.Class != ebbv1.Class_CLASS_SERVICE {
		return warnings
	}
	if d.Surge && job.SurgeRefusal != "" {
		warnings = append(warnings, "it does not surge, since "+job.SurgeRefusal+"; it moves within its budget")
	}
	if len(job.RoomUnknown) > 0 && job.Count > 0 && rules.ChecksCapacity(rp.Snapshot, d) {
		warnings = append(warnings, "ebb does not know whether a replacement can run, since "+strings.Join(job.RoomUnknown, ", and "))
	}
	return warnings
}

// Blockers returns what a drain waits for in any phase. A drain that has ended can still wait for its cordon to be lifted, for a step, or for a
// surge to be undone.
func (rp *Reporter) Blockers(d *ebbv1.Drain) []*ebbv1.Blocker {
	return rp.noteRunners(explain.AddRemedies(rp.Snapshot, d, rp.waits(d)))
}

func (rp *Reporter) waits(d *ebbv1.Drain) []*ebbv1.Blocker {
	hold := rp.State.Hold(d.Node.Id)
	switch {
	case state.Started(d):
		return explain.Blockers(rp.Snapshot, d)
	case state.HasSlot(d) && rules.CurrentGate(rp.Snapshot, d.Node.Id) != nil:
		return []*ebbv1.Blocker{explain.NodeBlocker(rp.Snapshot, d)}
	case !state.Open(d) && !state.Releasing(hold) && rules.CurrentGate(rp.Snapshot, d.Node.Id) == nil:
		return explain.SurgeBlockers(rp.Snapshot, d.Node.Id)
	}
	candidate := rp.queues.Candidate(d)
	wait := rules.Admit(rp.Snapshot, candidate)
	// A stale mirror is the better explanation of a mark that is slow to come.
	if blocker := explain.NodeBlocker(rp.Snapshot, d); blocker != nil && (!state.Open(d) || wait == nil || wait.Reason == rules.NodeNotMarked) {
		return []*ebbv1.Blocker{blocker}
	}
	if wait != nil {
		return []*ebbv1.Blocker{explain.Admission(rp.Snapshot, candidate, wait)}
	}
	return []*ebbv1.Blocker{{
		Reason: ebbv1.BlockReason_BLOCK_REASON_QUEUED, Since: d.RequestedAt, WaitingHelps: true, Message: "waiting for the nodes before it to start",
	}}
}

func (rp *Reporter) notes() (notes []string) {
	notes = slices.Concat(damage.Notes(rp.Snapshot), rp.shiftNotes(), rp.PolicyNotes(), rp.runnerNotes())
	for _, pause := range state.Pauses(rp.State.Fleet) {
		notes = append(notes, explain.PauseNote(pause))
	}
	if unchecked := rp.Mirror.Head.GetUnchecked(); unchecked != "" && !rp.State.Policy.GetNoRoomCheck() {
		notes = append(notes, unchecked)
	}
	dry := map[string][]string{}
	for alarm := range rp.State.Alarms() {
		if alarm.DrainId == "" {
			dry[alarm.Trigger] = append(dry[alarm.Trigger], rp.Mirror.Node(alarm.NodeId).GetName())
		}
	}
	for _, trigger := range slices.Sorted(maps.Keys(dry)) {
		slices.Sort(dry[trigger])
		notes = append(notes, fmt.Sprintf("the trigger %s is a dry run, and would drain %s", trigger, words.List(dry[trigger])))
	}
	return notes
}

// shiftNoteLife is how long status mentions a clock that has jumped.
const shiftNoteLife = time.Hour

func (rp *Reporter) shiftNotes() []string {
	fleet := rp.State.Fleet
	if ago := rp.Now.Sub(fleet.ShiftedAt.AsTime()); ago < shiftNoteLife {
		return []string{"the coordinator's clock went " + words.Shift(fleet.ShiftedBy.AsDuration()) + ", " + words.Duration(ago) + " ago; deadlines have moved with it"}
	}
	return nil
}

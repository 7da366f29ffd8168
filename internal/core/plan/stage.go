package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/core/coordinator"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// tick is what start-up times are rounded up to, so that much happens in each instant.
	tick = 100 * time.Millisecond
	// guess stands in for a start-up time that is unknown.
	guess = time.Second
)

// stage is the cluster, as far as a plan foresees it. Calls work at once, and what is stopped exits at once.
type stage struct {
	// spare is the nodes in service that the plan leaves alone, and planned its own. Replacements go to the first, or else the last of these.
	spare, planned []string
	// held is every node whose drain takes part.
	held []string
	// returning is the nodes whose drains have ended, and that the request would wait for.
	returning []string
	copies    int
	startUps  map[string]time.Duration
	// ripening is the copies that are starting, by when they will be healthy.
	ripening []ripening
	// extras has, by job, the copies that its surge has added, and undoing the surges that wait to be taken back.
	extras  map[string][]string
	undoing []*ebbv1.Surge
	// uncounted is the cluster's budgets whose copies have changed since they were last counted.
	uncounted map[string]bool
}

type ripening struct {
	at      time.Time
	allocID string
	// guard is set if one of the alloc's guards ends then, and its health stays as it is.
	guard bool
}

func (r *Planner) setStage(planned, held []string, stored *state.State) {
	r.stage = stage{planned: planned, held: held, startUps: map[string]time.Duration{}, extras: map[string][]string{}, uncounted: map[string]bool{}}
	taken := map[string]bool{}
	state.AddAll(taken, held)
	for node := range r.Mirror.Nodes() {
		if !taken[node.Id] && inService(node) {
			r.spare = append(r.spare, node.Id)
		}
	}
	for _, jobID := range stored.Surges.JobIDs() {
		if s := stored.Surges.Of(jobID); r.Mirror.Job(jobID).Count == s.RaisedTo {
			r.editJob(jobID, func(job *ebbv1.Job) { job.Count = s.Count })
		}
	}
}

func inService(node *ebbv1.Node) bool { return !node.Cordoned && !node.Down && !node.Unready }

// raiseCurtain lets the starts and exits arrive that are on their way.
func (r *Planner) raiseCurtain() {
	for budget := range r.Mirror.Budgets() {
		r.uncounted[budget.Id] = true
	}
	for _, id := range r.held {
		for _, a := range r.Mirror.OnNode(id) {
			for _, guard := range a.Guards {
				if guard.Until != nil {
					r.expect(ripening{at: guard.Until.AsTime(), allocID: a.Id, guard: true})
				}
			}
		}
	}
	for _, a := range r.Mirror.Unhealthy() {
		if state.Terminating(a) && a.Obstacle == "" {
			r.exit(a)
		} else if a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY && rules.HealthOf(r.Snapshot, a) == rules.Unproven {
			r.begin(a)
		}
	}
}

// takeUp goes on with the drains and the calls that were under way.
func (r *Planner) takeUp() {
	for _, id := range r.held {
		r.jobs.Touch(id, "")
		if d := r.State.Drain(id); state.Open(d) {
			r.follow([]*ebbv1.LogRecord{{Record: &ebbv1.LogRecord_Drain{Drain: d}}})
		}
		if hold := r.State.Hold(id); hold != nil {
			r.carryOut(hold)
		}
	}
}

// bringBack restores at once what someone would have to before the request goes on.
func (r *Planner) bringBack() {
	for _, id := range r.returning {
		r.Restore(id)
	}
	r.returning = nil
}

func (r *Planner) show(record *ebbv1.MirrorRecord) {
	r.Handle(coordinator.MirrorRead{Records: []*ebbv1.MirrorRecord{record}})
}

func (r *Planner) showAlloc(a *ebbv1.Alloc, removed bool) {
	r.show(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}, Removed: removed})
	r.jobs.Touch(a.NodeId, a.JobId, a.BudgetIds...)
	state.AddAll(r.uncounted, a.BudgetIds)
}

// countBudgets opens and closes the cluster's budgets as its own controller would.
func (r *Planner) countBudgets() {
	for _, id := range state.TakeSorted(&r.uncounted) {
		budget, healthy := r.Mirror.Budget(id), uint32(0)
		for _, a := range r.Mirror.OfBudget(id) {
			if a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY {
				healthy++
			}
		}
		if budget != nil && budget.Open != (budget.Problem == "" && healthy > budget.MinHealthy) {
			budget = proto.CloneOf(budget)
			budget.Open = !budget.Open
			r.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Budget{Budget: budget}})
		}
	}
}

func (r *Planner) showResult(result *ebbv1.Result) {
	r.show(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Result{Result: result}})
}

func (r *Planner) editJob(id string, edit func(*ebbv1.Job)) {
	job := proto.CloneOf(r.Mirror.Job(id))
	edit(job)
	r.show(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}})
	r.jobs.Touch("", id)
}

func (r *Planner) exit(a *ebbv1.Alloc) { r.showAlloc(a, true) }

// startUp is the lower median of what a job's copies took, or 0 if none says.
func (r *Planner) startUp(jobID string) time.Duration {
	took, known := r.startUps[jobID]
	if !known {
		var samples []uint32
		for _, a := range r.Mirror.OfJob(jobID) {
			if a.StartUpMillis > 0 {
				samples = append(samples, a.StartUpMillis)
			}
		}
		if slices.Sort(samples); len(samples) > 0 {
			// A copy that was judged again, as after a scaling, seems to have taken all the time since it was placed.
			least := samples[0]
			samples = slices.DeleteFunc(samples, func(millis uint32) bool { return millis > 3*least+2000 })
			took = (time.Duration(samples[(len(samples)-1)/2])*time.Millisecond + tick - 1).Truncate(tick)
		}
		r.startUps[jobID] = took
	}
	return took
}

func (r *Planner) begin(a *ebbv1.Alloc) {
	r.expect(ripening{at: r.Now.Add(cmp.Or(r.startUp(a.JobId), guess)), allocID: a.Id})
}

func (r *Planner) expect(due ripening) {
	at, _ := slices.BinarySearchFunc(r.ripening, due.at, func(other ripening, t time.Time) int { return cmp.Or(other.at.Compare(t), -1) })
	r.ripening = slices.Insert(r.ripening, at, due)
}

func (r *Planner) ripen() {
	for ; len(r.ripening) > 0 && !r.ripening[0].at.After(r.Now); r.ripening = r.ripening[1:] {
		if a := r.Mirror.Alloc(r.ripening[0].allocID); a != nil {
			a = proto.CloneOf(a)
			if r.ripening[0].guard {
				a.Guards = slices.DeleteFunc(a.Guards, func(g *ebbv1.Guard) bool { return r.Reached(g.Until) })
			} else {
				a.State, a.Since = ebbv1.AllocState_ALLOC_STATE_HEALTHY, nil
			}
			r.showAlloc(a, false)
		}
	}
}

func (r *Planner) nextRipening() time.Time {
	if len(r.ripening) == 0 {
		return time.Time{}
	}
	return r.ripening[0].at
}

// host is the node of the next copy, or empty if none is in service.
func (r *Planner) host() string {
	if len(r.spare) > 0 {
		return r.spare[r.copies%len(r.spare)]
	}
	for _, id := range slices.Backward(r.planned) {
		if inService(r.Mirror.Node(id)) {
			return id
		}
	}
	return ""
}

// place starts a copy like old, and returns its id. It is empty if there is nowhere to go.
func (r *Planner) place(old *ebbv1.Alloc, replaces string) string {
	host := r.host()
	if r.copies++; host == "" {
		return ""
	}
	// Shortened, as messages have it, the id is "new copy".
	a := &ebbv1.Alloc{
		Id: fmt.Sprintf("new copy %07d", r.copies), Name: old.Name, NodeId: host, JobId: old.JobId, Replaces: replaces, BudgetIds: old.BudgetIds,
		State: ebbv1.AllocState_ALLOC_STATE_UNREADY, Since: timestamppb.New(r.Now), Guards: old.Guards, Labels: old.Labels, VersionId: old.VersionId,
	}
	r.showAlloc(a, false)
	r.begin(a)
	return a.Id
}

// cramp keeps an alloc that needs room where it is, if there is none, and reports whether it did.
func (r *Planner) cramp(a *ebbv1.Alloc) bool {
	if r.host() != "" || !rules.NeedsCapacity(r.Snapshot, a) {
		return false
	}
	a = proto.CloneOf(a)
	a.NoRoom = "no other node would be in service"
	r.showAlloc(a, false)
	return true
}

// refuse answers an offer as a closed budget does. Whether an operator would act on it cannot be foreseen.
func (r *Planner) refuse(a *ebbv1.Alloc) {
	a = proto.CloneOf(a)
	a.Refusal = &ebbv1.Refusal{RetryAt: timestamppb.New(r.Now.Add(rules.MaxRetryAfter))}
	r.showAlloc(a, false)
	r.warn(r.Mirror.Job(a.JobId).Name + " would be offered evictions under its closed budget; the plan assumes that no operator then moves it")
}

func (r *Planner) stop(move *ebbv1.Move) {
	a, job := r.Mirror.Alloc(move.AllocId), r.Mirror.Job(move.JobId)
	replaced := job.Class == ebbv1.Class_CLASS_SERVICE && r.others(a) < int(job.Count)
	if move.Offer {
		r.refuse(a)
	}
	if move.Offer || replaced && r.cramp(a) {
		r.showResult(&ebbv1.Result{Serial: move.Serial, NodeId: a.NodeId, AllocId: a.Id, Outcome: ebbv1.Outcome_OUTCOME_WITHDRAWN})
		return
	}
	r.exit(a)
	r.noteStop(a, move.Forced)
	if replaced && (a.PinnedBy != "" || r.place(a, a.Id) == "" || a.NoRoom != "") {
		r.noteHomeless(a)
	}
}

// others counts the copies of a's job that a scheduler would, apart from a.
func (r *Planner) others(a *ebbv1.Alloc) (n int) {
	for _, other := range r.Mirror.OfJob(a.JobId) {
		if other.Id != a.Id && rules.HealthOf(r.Snapshot, other) < rules.Stopping {
			n++
		}
	}
	return n
}

func (r *Planner) carryOut(hold *ebbv1.Hold) {
	if r.changed[hold.NodeId] = true; hold.Step == nil || r.Done(hold.Step) {
		return
	}
	if node := r.Mirror.Node(hold.NodeId); node != nil && (state.Cordoning(hold) || state.Releasing(hold)) {
		node = proto.CloneOf(node)
		node.Cordoned = state.Cordoning(hold)
		r.show(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}})
	}
	r.showResult(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: hold.NodeId, Outcome: ebbv1.Outcome_OUTCOME_DONE})
}

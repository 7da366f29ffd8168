package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/jobwatcher"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// tick is the unit to which start-up times are rounded up, so that the plan needs fewer steps.
	tick = 100 * time.Millisecond
	// defaultStartUp is used for a job whose start-up time is unknown.
	defaultStartUp = time.Second
)

// model plays the bridge and the cluster in a plan. Its calls succeed at once, and a stopped alloc exits at once.
type model struct {
	coordinator.DryRun
	jobs   *jobwatcher.Watcher
	record *recorder
	// changed has the nodes that the nodewatcher would look at.
	changed map[string]bool
	// planned has the plan's nodes.
	planned []string
	hosts   *hosts
	// unplaceable has the allocs that wait for capacity.
	unplaceable []string
	// nodeIDs has every node whose drain is part of the plan.
	nodeIDs []string
	// returning has the nodes whose drains have ended, and whose restore the request would wait for.
	returning []string
	copies    int
	startUps  map[string]time.Duration
	// changes has the allocs that will turn healthy or lose a guard, in order of time.
	changes []change
	// extras has, by job, the copies that its surge has added. undoing has the surges that wait to be undone.
	extras  map[string][]string
	undoing []*ebbv1.Surge
	// uncounted has the cluster's budgets whose copies have changed since they were last counted.
	uncounted map[string]bool
}

type change struct {
	at      time.Time
	allocID string
	// guard is set if one of the alloc's guards ends then, and its health stays as it is.
	guard bool
}

func (c *model) prepare(stored *state.State) {
	for _, jobID := range stored.Surges.JobIDs() {
		if s := stored.Surges.Of(jobID); c.Mirror.Job(jobID).Count == s.RaisedTo {
			c.editJob(jobID, func(job *ebbv1.Job) { job.Count = s.Count })
		}
	}
}

// resume completes the exits, and schedules the starts, that are under way in the real cluster.
func (c *model) resume() {
	for budget := range c.Mirror.Budgets() {
		c.uncounted[budget.Id] = true
	}
	for _, id := range c.nodeIDs {
		for _, a := range c.Mirror.OnNode(id) {
			for _, guard := range a.Guards {
				if guard.Until != nil {
					c.expect(change{at: guard.Until.AsTime(), allocID: a.Id, guard: true})
				}
			}
		}
	}
	for _, a := range c.Mirror.Unhealthy() {
		if state.Terminating(a) && a.Obstacle == "" {
			c.exit(a)
		} else if a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY && rules.HealthOf(c.Snapshot, a) == rules.Unproven {
			c.start(a)
		}
	}
}

// restoreNodes restores at once the nodes that a person would have to restore before the request goes on.
func (c *model) restoreNodes() {
	for _, id := range c.returning {
		c.Restore(id)
	}
	c.returning = nil
}

// noteRolled has a node that failed in a roll restored at once, so that the plan can go on to the others.
func (c *model) noteRolled(n *ebbv1.RollNode) {
	if n.HoldsSlot || n.Phase == ebbv1.RollPhase_ROLL_PHASE_CANCELLED {
		c.returning = append(c.returning, n.Node.Id)
	}
}

func (c *model) put(record *ebbv1.MirrorRecord) {
	c.Handle(coordinator.MirrorRead{Records: []*ebbv1.MirrorRecord{record}})
}

func (c *model) putAlloc(a *ebbv1.Alloc, removed bool) {
	c.put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}, Removed: removed})
	c.jobs.Touch(a.NodeId, a.JobId, a.BudgetIds...)
	state.AddAll(c.uncounted, a.BudgetIds)
}

// countBudgets opens and closes the cluster's budgets as its own controller would.
func (c *model) countBudgets() {
	for _, id := range state.TakeSorted(&c.uncounted) {
		budget, healthy := c.Mirror.Budget(id), uint32(0)
		for _, a := range c.Mirror.OfBudget(id) {
			if a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY {
				healthy++
			}
		}
		if budget != nil && budget.Open != (budget.Problem == "" && healthy > budget.MinHealthy) {
			budget = proto.CloneOf(budget)
			budget.Open = !budget.Open
			c.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Budget{Budget: budget}})
		}
	}
}

func (c *model) putResult(result *ebbv1.Result) {
	c.put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Result{Result: result}})
}

func (c *model) editJob(id string, edit func(*ebbv1.Job)) {
	job := proto.CloneOf(c.Mirror.Job(id))
	edit(job)
	c.put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}})
	c.jobs.Touch("", id)
}

func (c *model) exit(a *ebbv1.Alloc) {
	c.hosts.note(a, -1)
	c.putAlloc(a, true)
}

// startUp returns the lower median of the start-up times of a job's copies, or 0 if none is known.
func (c *model) startUp(jobID string) time.Duration {
	took, known := c.startUps[jobID]
	if !known {
		var samples []uint32
		for _, a := range c.Mirror.OfJob(jobID) {
			if a.StartUpMillis > 0 {
				samples = append(samples, a.StartUpMillis)
			}
		}
		if slices.Sort(samples); len(samples) > 0 {
			// A copy whose health was judged again, as after a scaling, shows all the time since its placement. Such outliers are dropped.
			least := samples[0]
			samples = slices.DeleteFunc(samples, func(millis uint32) bool { return millis > 3*least+2000 })
			took = (time.Duration(samples[(len(samples)-1)/2])*time.Millisecond + tick - 1).Truncate(tick)
		}
		c.startUps[jobID] = took
	}
	return took
}

func (c *model) start(a *ebbv1.Alloc) {
	c.expect(change{at: c.Now.Add(cmp.Or(c.startUp(a.JobId), defaultStartUp)), allocID: a.Id})
}

func (c *model) expect(due change) {
	at, _ := slices.BinarySearchFunc(c.changes, due.at, func(other change, t time.Time) int { return cmp.Or(other.at.Compare(t), -1) })
	c.changes = slices.Insert(c.changes, at, due)
}

func (c *model) applyChanges() {
	for ; len(c.changes) > 0 && !c.changes[0].at.After(c.Now); c.changes = c.changes[1:] {
		if a := c.Mirror.Alloc(c.changes[0].allocID); a != nil {
			a = proto.CloneOf(a)
			if c.changes[0].guard {
				a.Guards = slices.DeleteFunc(a.Guards, func(g *ebbv1.Guard) bool { return c.Reached(g.Until) })
			} else {
				a.State, a.Since = ebbv1.AllocState_ALLOC_STATE_HEALTHY, nil
			}
			c.putAlloc(a, false)
		}
	}
}

func (c *model) nextChange() time.Time {
	if len(c.changes) == 0 {
		return time.Time{}
	}
	return c.changes[0].at
}

// place starts a copy like old, and returns its id. It returns "" if no node has capacity.
func (c *model) place(old *ebbv1.Alloc, replaces string) string {
	host := c.hosts.pick(old)
	if c.copies++; host == "" {
		return ""
	}
	// Messages shorten an id to its first 8 characters, which gives "new copy".
	a := &ebbv1.Alloc{
		Id: fmt.Sprintf("new copy %07d", c.copies), Name: old.Name, NodeId: host, JobId: old.JobId, Replaces: replaces, BudgetIds: old.BudgetIds,
		State: ebbv1.AllocState_ALLOC_STATE_UNREADY, Since: timestamppb.New(c.Now), Guards: old.Guards, Labels: old.Labels, VersionId: old.VersionId,
		Resources: old.Resources,
	}
	c.hosts.note(a, 1)
	c.putAlloc(a, false)
	c.start(a)
	return a.Id
}

// markUnplaceable keeps an alloc on its node if it needs capacity and there is none, and reports whether it did.
func (c *model) markUnplaceable(a *ebbv1.Alloc) bool {
	if c.hosts.pick(a) != "" || !rules.NeedsCapacity(c.Snapshot, a) {
		return false
	}
	a = proto.CloneOf(a)
	if a.NoRoom = "no other node would be in service"; c.hosts.pick(&ebbv1.Alloc{Resources: &ebbv1.Resources{}}) != "" {
		a.NoRoom = "no other node would have the CPU and memory for it"
	}
	c.putAlloc(a, false)
	c.unplaceable = append(c.unplaceable, a.Id)
	return true
}

// recheckCapacity lets go of the allocs that have found capacity, now that a node is back in service.
func (c *model) recheckCapacity() {
	c.unplaceable = slices.DeleteFunc(c.unplaceable, func(id string) bool {
		a := c.Mirror.Alloc(id)
		if a == nil || c.hosts.pick(a) == "" {
			return a == nil
		}
		a = proto.CloneOf(a)
		a.NoRoom = ""
		c.putAlloc(a, false)
		return true
	})
}

// editNode changes a node of the plan's mirror.
func (c *model) editNode(id string, edit func(*ebbv1.Node)) {
	if node := c.Mirror.Node(id); node != nil {
		node = proto.CloneOf(node)
		edit(node)
		c.put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}})
	}
}

// steer gives a node of a roll the mark that the bridge would.
func (c *model) steer(nodeID string) {
	if node := c.Mirror.Node(nodeID); node != nil && rules.SteeringMark(c.Snapshot, node) != node.SteeringMark {
		c.editNode(nodeID, func(node *ebbv1.Node) { node.SteeringMark = rules.SteeringMark(c.Snapshot, node) })
	}
}

// refuse answers an offer as a closed budget does. Whether an operator would act on it cannot be foreseen.
func (c *model) refuse(a *ebbv1.Alloc) {
	a = proto.CloneOf(a)
	a.Refusal = &ebbv1.Refusal{RetryAt: timestamppb.New(c.Now.Add(rules.MaxRetryAfter))}
	c.putAlloc(a, false)
	c.record.warn(c.record.JobWords(c.Mirror.Job(a.JobId).Name) + " would be offered evictions under its closed budget; the plan assumes that no operator then moves it")
}

func (c *model) stop(move *ebbv1.Move) {
	a, job := c.Mirror.Alloc(move.AllocId), c.Mirror.Job(move.JobId)
	replaced := job.Class == ebbv1.Class_CLASS_SERVICE && c.others(a) < int(job.Count)
	if move.Offer {
		c.refuse(a)
	}
	if move.Offer || replaced && c.markUnplaceable(a) {
		c.putResult(&ebbv1.Result{Serial: move.Serial, NodeId: a.NodeId, AllocId: a.Id, Outcome: ebbv1.Outcome_OUTCOME_WITHDRAWN})
		return
	}
	c.exit(a)
	c.record.noteStop(a, move.Forced)
	if replaced && (a.PinnedBy != "" || c.place(a, a.Id) == "" || a.NoRoom != "") {
		c.record.noteUnplaced(a)
	}
}

// others counts the other copies of the alloc's job that a scheduler would count.
func (c *model) others(a *ebbv1.Alloc) (n int) {
	for _, other := range c.Mirror.OfJob(a.JobId) {
		if other.Id != a.Id && rules.HealthOf(c.Snapshot, other) < rules.Stopping {
			n++
		}
	}
	return n
}

func (c *model) carryOut(hold *ebbv1.Hold) {
	if c.changed[hold.NodeId] = true; hold.Step == nil || c.Done(hold.Step) || rules.ReleaseHeld(c.Snapshot, hold.NodeId) {
		return
	}
	if state.Cordoning(hold) || state.Releasing(hold) {
		c.editNode(hold.NodeId, func(node *ebbv1.Node) { node.Cordoned = state.Cordoning(hold) })
		c.steer(hold.NodeId)
		c.recheckCapacity()
	}
	c.putResult(&ebbv1.Result{Serial: hold.Step.Serial, NodeId: hold.NodeId, Outcome: ebbv1.Outcome_OUTCOME_DONE})
}

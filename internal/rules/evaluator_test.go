package rules_test

import (
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The oracles here are written from docs/reference/promises.md, and call none of the rules.

func (s *scene) running(a *ebbv1.Alloc) bool {
	return a.State != stopping && a.State != vanished
}

func (s *scene) old(a *ebbv1.Alloc) bool {
	return now.Sub(a.Since.AsTime()) > 5*time.Minute
}

func (s *scene) healthy(a *ebbv1.Alloc) bool {
	node := s.nodes[a.NodeId]
	return a.State == healthy && !s.told[a.Id] && !a.Canary && !node.Down && !node.ClusterDraining
}

func (s *scene) bad(a *ebbv1.Alloc) bool {
	return a.State == bad || a.State == unready && s.old(a)
}

// going reports whether a copy takes one of the max_parallel slots.
func (s *scene) going(a *ebbv1.Alloc) bool {
	return !s.nodes[a.NodeId].Down && (a.State == stopping && !s.old(a) || s.running(a) && s.told[a.Id])
}

func (s *scene) forced(a *ebbv1.Alloc) bool {
	d := s.drains[a.NodeId]
	return d.GetForcedAt() != nil || slices.ContainsFunc(d.GetDepartures(), func(x *ebbv1.Departure) bool { return x.Overdue && x.Alloc.Id == a.Id })
}

func (s *scene) mustLeave(a *ebbv1.Alloc) bool {
	d, job := s.drains[a.NodeId], s.jobs[a.JobId]
	meantToStay := job.Exempt || job.Class == system && d.IgnoreSystem || len(d.PodSelectors) > 0 && a.Labels["tier"] != "front"
	// The drain waits for an alloc that it has stopped, whatever its options say now.
	stopped := !s.running(a) && slices.ContainsFunc(d.Departures, func(x *ebbv1.Departure) bool { return x.MovedAt != nil && x.Alloc.Id == a.Id })
	return (!meantToStay || stopped) && (a.State != vanished || !s.old(a))
}

func (s *scene) guarded(a *ebbv1.Alloc) bool {
	return len(a.Guards) > 0 && !slices.Contains(s.drains[a.NodeId].Waived, a.Guards[0].Kind)
}

func stageOf(job *ebbv1.Job) ebbv1.Stage {
	switch {
	case job.StoragePlugin:
		return ebbv1.Stage_STAGE_STORAGE
	case job.Class == system:
		return ebbv1.Stage_STAGE_SYSTEM
	default:
		return ebbv1.Stage_STAGE_WORK
	}
}

func leavesBefore(first, second *ebbv1.Job) bool {
	outside := func(job *ebbv1.Job) bool { return job.Class == batch && job.Order == 0 && !job.StoragePlugin }
	if stageOf(first) != stageOf(second) {
		return stageOf(first) < stageOf(second)
	}
	return !outside(first) && !outside(second) && first.Order < second.Order
}

// heldByNode says why a may not be stopped whatever its budget, or is empty.
func (s *scene) heldByNode(a *ebbv1.Alloc) string {
	d, node, job := s.drains[a.NodeId], s.nodes[a.NodeId], s.jobs[a.JobId]
	earlier := func(other *ebbv1.Alloc) bool {
		return other.NodeId == a.NodeId && s.mustLeave(other) && leavesBefore(s.jobs[other.JobId], job)
	}
	switch {
	case !s.running(a) || s.told[a.Id]:
		return "it was told already"
	case d == nil || d.Ending != nil || d.Phase == ebbv1.Phase_PHASE_SCHEDULED || d.Phase == ebbv1.Phase_PHASE_CORDONING:
		return "no drain has seen its cordon"
	case node.Down || !node.Cordoned:
		return "its node is down or back in service"
	case s.paused[a.NodeId] && d.TerminatesAt == nil:
		return "its drain is paused"
	case d.ForcedAt == nil && d.Deadline != nil && !d.Deadline.AsTime().After(now):
		return "its deadline awaits a ruling"
	case !s.mustLeave(a):
		return "it is exempt"
	case s.guarded(a):
		return "it is guarded"
	case slices.ContainsFunc(s.allocs, earlier):
		return "another has to leave first"
	case stageOf(job) > d.Stage:
		return "its stage has not been verified"
	case s.forced(a) || job.Class == system:
		return ""
	case job.Class == batch && !d.StopBatch:
		return "batch work may finish"
	case job.RollingOut:
		return "its job is rolling out"
	case job.Class == service && node.ClusterDraining:
		return "the cluster's drainer has it"
	default:
		return ""
	}
}

// limit is a budget as the first promise describes it.
type limit struct {
	kind                 string
	copies               []*ebbv1.Alloc
	count, floor, places int
	shut                 bool
}

func (s *scene) limitOf(a *ebbv1.Alloc) *limit {
	job := s.jobs[a.JobId]
	switch {
	case s.forced(a) || job.Class == system:
		return nil
	case len(a.BudgetIds) > 0:
		id := a.BudgetIds[0]
		count, floor := int(s.budgets[id].GetCount()), int(s.budgets[id].GetMinHealthy())
		copies := s.where(func(other *ebbv1.Alloc) bool { return slices.Contains(other.BudgetIds, id) })
		return &limit{"shared", copies, count, floor, max(count-floor, 1), !s.budgets[id].GetOpen()}
	case job.Class == service && job.Count > 0:
		return &limit{"own", s.copiesOf(job), int(job.Count), max(int(job.Count)-int(job.MaxParallel), 0), int(job.MaxParallel), false}
	default:
		return nil
	}
}

func (s *scene) copiesOf(job *ebbv1.Job) []*ebbv1.Alloc {
	return s.where(func(a *ebbv1.Alloc) bool { return a.JobId == job.Id })
}

func count(allocs []*ebbv1.Alloc, test func(*ebbv1.Alloc) bool) (n int) {
	for _, a := range allocs {
		if test(a) {
			n++
		}
	}
	return n
}

// countsOnly reports whether a budget has no copy of another job, and expects the job's count beside those that are stopping.
// It matters only for a budget that would spare the job's last copy.
func countsOnly(l *limit, job *ebbv1.Job) bool {
	foreign := count(l.copies, func(a *ebbv1.Alloc) bool { return a.JobId != job.Id })
	return foreign == 0 && l.count == int(job.Count)+count(l.copies, func(a *ebbv1.Alloc) bool { return a.State == stopping })
}

// heldByBudget returns the limit that the alloc's stop would break, or "".
func (s *scene) heldByBudget(a *ebbv1.Alloc) string {
	l, job := s.limitOf(a), s.jobs[a.JobId]
	if l == nil {
		return ""
	}
	fit, full := count(l.copies, s.healthy), count(l.copies, s.going) >= l.places
	// These are healthy as far as the scheduler knows, which is about to stop any over the count.
	shown := count(l.copies, func(c *ebbv1.Alloc) bool {
		return c.State == healthy && !c.Canary && !s.nodes[c.NodeId].Down && !s.nodes[c.NodeId].ClusterDraining
	})
	switch {
	case a.Obstacle != "":
		return "the cluster would not stop it"
	case !s.healthy(a) && full:
		return l.kind + ": too many at a time"
	case !s.healthy(a) && !s.bad(a) && !a.Expendable && fit < l.floor:
		return l.kind + ": it may be serving, and the rest are too few"
	case !s.healthy(a):
		return ""
	case l.shut:
		return "shared: the cluster allows no disruption"
	case fit-1 < l.floor:
		return l.kind + ": too few would be healthy"
	case shown > l.count && full:
		return l.kind + ": the surplus is the scheduler's"
	case l.kind == "shared" && job.Class == service && job.Count > 0 && count(s.copiesOf(job), s.healthy) == 1 && !countsOnly(l, job):
		return "shared: it is its job's last"
	default:
		return ""
	}
}

func TestAStopIsGrantedExactlyWhenOrderGuardsAndBudgetsAllowIt(t *testing.T) {
	forSeeds(t, 6000, func(r trial) {
		s := newScene(r)
		eval := rules.NewEvaluator(s.world, s.world.State.InFlight)
		for _, a := range s.allocs {
			held := s.heldByNode(a)
			if held == "" {
				held = s.heldByBudget(a)
			}
			granted := eval.Grant(a)
			r.Require(!granted || held == "", "%s was granted, though %s", a.Id, held)
			r.Require(granted || held != "", "%s was refused, and nothing holds it", a.Id)
			r.Meet(held, true)
			r.Meet("force overrules a rollout", granted && s.jobs[a.JobId].RollingOut)
			r.Meet("a shared budget spares a healthy copy", granted && s.healthy(a) && s.limitOf(a) != nil && len(a.BudgetIds) > 0)
			s.told[a.Id] = s.told[a.Id] || granted
		}
	},
		"it was told already", "no drain has seen its cordon", "its node is down or back in service", "its drain is paused",
		"its deadline awaits a ruling", "it is exempt", "it is guarded", "another has to leave first", "its stage has not been verified",
		"batch work may finish", "its job is rolling out", "the cluster's drainer has it", "the cluster would not stop it",
		"own: too many at a time", "own: it may be serving, and the rest are too few", "own: too few would be healthy", "own: the surplus is the scheduler's",
		"shared: too many at a time", "shared: it may be serving, and the rest are too few", "shared: too few would be healthy",
		"shared: the cluster allows no disruption", "shared: it is its job's last", "force overrules a rollout", "a shared budget spares a healthy copy")
}

// A forced stop that was counted last would spend a copy that the budget had relied on.
func TestWhatIsChosenTogetherKeepsEveryBudgetEvenAfterItsForcedStops(t *testing.T) {
	forSeeds(t, 4000, func(r trial) {
		s := newScene(r)
		chosen := rules.NewEvaluator(s.world, s.world.State.InFlight).Choose(slices.Concat(s.allocs, s.allocs))
		var spent []*limit
		for _, a := range chosen {
			r.Require(s.heldByNode(a) == "", "%s was chosen, though %s", a.Id, s.heldByNode(a))
			l := s.limitOf(a)
			if l != nil && s.healthy(a) && l.shut {
				// This is an offer, which the cluster refuses. No drain here has been stalled long enough to make one for another reason.
				r.Require(l.count <= l.floor, "%s was offered a stop under a budget that could open", a.Id)
				r.Meet("an offer", true)
				continue
			}
			if l != nil && s.healthy(a) {
				spent = append(spent, l)
			}
			s.told[a.Id] = true
		}
		for _, l := range spent {
			left := count(l.copies, s.healthy)
			r.Require(left >= l.floor, "the %s budget of %s is left with %d healthy, and needs %d", l.kind, l.copies[0].JobId, left, l.floor)
			r.Meet("a budget with both kinds of stop", slices.ContainsFunc(l.copies, func(a *ebbv1.Alloc) bool { return s.forced(a) && slices.Contains(chosen, a) }))
		}
	}, "a budget with both kinds of stop", "an offer")
}

package checker

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
)

// budget is a disruption budget, with the status that the cluster last computed for it.
type budget struct {
	sim.Budget
	count, minHealthy int
	open              bool
	// countedAt is when the status last changed.
	countedAt time.Time
}

func (b budget) selects(a sim.Change) bool {
	return slices.Contains(b.Jobs, a.Job) && (!b.PrimaryOnly || a.Number == 0)
}

// slots returns how many unhealthy copies may be terminating at once.
func (b budget) slots() int { return max(b.count-b.minHealthy, 1) }

func (m moment) budgetOf(a sim.Change) (budget, bool) {
	for _, b := range m.budgets {
		if b.selects(a) {
			return b, true
		}
	}
	return budget{}, false
}

// limitOf returns how many copies a's budget counts, and how many may stop at once. Without a disruption budget, the job sets both.
func (m moment) limitOf(a sim.Change) (count, slots int) {
	if b, budgeted := m.budgetOf(a); budgeted {
		return b.count, b.slots()
	}
	return m.jobs[a.Job].Count, m.jobs[a.Job].MaxParallel
}

func (m moment) sameBudget(a, other sim.Change) bool {
	b, budgeted := m.budgetOf(a)
	return b.selects(other) || !budgeted && other.Job == a.Job
}

// neverOpens reports whether b would be closed even if every job had its count of healthy copies.
func (m moment) neverOpens(b budget) bool {
	selected := 0
	for _, name := range b.Jobs {
		if b.PrimaryOnly {
			selected += min(m.jobs[name].Count, 1)
		} else {
			selected += m.jobs[name].Count
		}
	}
	return selected <= b.minHealthy
}

func (m moment) sameOwner(a, other sim.Change) bool {
	versions := max(m.jobs[a.Job].Versions, 1)
	return a.Job == other.Job && a.Number%versions == other.Number%versions
}

// countsOthers reports whether b clearly selects something other than exactly the copies of a's owner. ebb cannot see a copy that has
// no node, so such a copy counts only while the budget is open.
func (m moment) countsOthers(b budget, a sim.Change) bool {
	if m.count(func(other sim.Change) bool {
		return other.State != stopping && b.selects(other) != m.sameOwner(a, other)
	}) > 0 {
		return true
	}
	otherJob := slices.ContainsFunc(b.Jobs, func(name string) bool { return name != a.Job && m.jobs[name].Count > 0 })
	// A budget that expects as many copies as the job wants looks like one that selects them all.
	partOfJob := b.PrimaryOnly && m.jobs[a.Job].Versions <= 1 && m.jobs[a.Job].Count > 1 && (b.minHealthy > 0 || b.count != m.jobs[a.Job].Count)
	return b.open && (otherJob || partOfJob)
}

// countsOwnerAlone reports whether b clearly selects exactly the copies of a's owner. If neither this nor countsOthers is true, ebb
// may assume either.
func (m moment) countsOwnerAlone(b budget, a sim.Change) bool {
	j := m.jobs[a.Job]
	stops := m.count(func(other sim.Change) bool { return other.Job == a.Job && other.State == stopping })
	return len(b.Jobs) == 1 && !b.PrimaryOnly && j.Versions <= 1 && b.count == j.Count && stops == 0
}

// keepsCopy reports whether a's job must keep its last healthy copy.
func (m moment) keepsCopy(a sim.Change) bool {
	return !m.jobs[a.Job].SparesLastCopy && m.jobs[a.Job].Count > 0
}

// withinClusterBudget is withinBudget for a copy that a disruption budget selects.
func (c *callJudge) withinClusterBudget(m moment, b budget, target sim.Change, drains []*drain) bool {
	j := m.jobs[target.Job]
	others := c.calls.countCopies(m, func(a sim.Change) bool { return a.Alloc != target.Alloc && b.selects(a) })
	own := c.calls.countCopies(m, func(a sim.Change) bool { return a.Alloc != target.Alloc && a.Job == target.Job })
	switch {
	case target.State == stopping:
		return false
	case c.history.mayBeBad(m, target):
		return others.stopped < b.slots()
	case mustSurge(j, drains) && own.healthy < j.Count:
		return false
	case target.State != healthy:
		return j.Surge > 0 && own.healthy >= j.Count || others.stopped < b.slots() && others.healthy >= b.minHealthy
	default:
		return others.healthy >= b.minHealthy || !mustSurge(j, drains) && c.mayOffer(m, b, others, drains)
	}
}

// judgeLastCopy checks that an unforced stop leaves the copy's owner a healthy copy. That includes a stop under a closed budget,
// because the cluster may accept it.
func (c *callJudge) judgeLastCopy(call Call) {
	allowed := func(m moment) bool {
		a, live := m.alloc(call.AllocID)
		b, budgeted := m.budgetOf(a)
		if !live || !budgeted || a.State != healthy || !m.keepsCopy(a) || !m.countsOthers(b, a) {
			return live
		}
		return c.calls.countCopies(m, func(other sim.Change) bool { return other.Alloc != a.Alloc && m.sameOwner(a, other) }).healthy > 0
	}
	if !c.history.since(call.KnownAt, allowed) {
		c.Fail(1, "%.8s is its owner's last healthy copy under a budget that counts others, and was sent a stop", call.AllocID)
	}
}

// mayBeLastCopy reports whether ebb may be keeping a because it is its owner's last healthy copy.
func (c *statusJudge) mayBeLastCopy(b budget, a sim.Change) bool {
	m := c.history.present()
	return m.keepsCopy(a) && !m.countsOwnerAlone(b, a) &&
		m.count(func(other sim.Change) bool {
			return other.Alloc != a.Alloc && m.sameOwner(a, other) && c.calls.serves(other)
		}) == 0
}

// heldByBudget reports whether a's disruption budget, or else its job's max_parallel, forbids stopping a now.
func (c *statusJudge) heldByBudget(a sim.Change) bool {
	m := c.history.present()
	b, budgeted := m.budgetOf(a)
	serving := m.count(func(other sim.Change) bool { return m.sameBudget(a, other) && c.calls.serves(other) })
	leaving := m.count(func(other sim.Change) bool {
		return m.sameBudget(a, other) && (other.State == stopping || c.calls.awaitsOperator(other))
	})
	running := m.count(func(other sim.Change) bool {
		return m.sameBudget(a, other) && other.Running && !c.calls.awaitsOperator(other)
	})
	count, slots := m.limitOf(a)
	switch {
	case a.State == bad && a.Running:
		return leaving >= slots || running <= count-slots
	case !budgeted:
		return serving <= count-slots || leaving >= slots
	case a.State == bad:
		return leaving >= slots
	case serving <= b.minHealthy || leaving >= slots || m.surgesUnder(b):
		return true
	case a.State == healthy && c.mayBeLastCopy(b, a):
		c.Tally["settled with a last copy"]++
		return true
	default:
		return false
	}
}

func (m moment) surgesUnder(b budget) bool {
	return slices.ContainsFunc(b.Jobs, func(name string) bool { return m.jobs[name].extra > 0 })
}

// withinBudget reports whether the alloc's budget allowed its stop at m. Every stop that ebb may have made counts, even if the cluster
// did not show it yet.
func (c *callJudge) withinBudget(m moment, id string, drains []*drain) bool {
	target, live := m.alloc(id)
	j := m.jobs[target.Job]
	if !live || j.RollingOut {
		return false
	}
	if b, budgeted := m.budgetOf(target); budgeted {
		return c.withinClusterBudget(m, b, target, drains)
	}
	others := c.calls.countCopies(m, func(a sim.Change) bool { return a.Job == target.Job && a.Alloc != id })
	left, leaving := others.healthy, others.stopped
	floor := left >= j.Count-j.MaxParallel
	if mustSurge(j, drains) {
		floor = left >= j.Count
	}
	switch {
	case j.Count == 0:
		return true
	case target.State == stopping:
		return false
	case target.State == healthy || target.State != bad && j.Surge > 0 && left >= j.Count:
		return floor
	case target.State == bad:
		return leaving < j.MaxParallel
	default:
		return leaving < j.MaxParallel && (floor || c.history.mayBeBad(m, target))
	}
}

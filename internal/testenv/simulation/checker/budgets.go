package checker

import (
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// budget is one of the cluster's own, with the cluster's own count of it.
type budget struct {
	sim.Budget
	count, minHealthy int
	open              bool
	// countedAt is when that count last changed.
	countedAt time.Time
}

func (c *Checker) editBudget(name string, edit func(*budget)) {
	c.record(func(m *moment) {
		b := m.budgets[name]
		edit(&b)
		m.budgets = maps.Clone(m.budgets)
		m.budgets[name] = b
	})
}

// Budget notes a new budget. No copy may be under two.
func (c *Checker) Budget(spec sim.Budget) {
	c.editBudget(spec.Name, func(b *budget) { b.Budget = spec })
}

// Counted notes that the cluster has counted a budget again.
func (c *Checker) Counted(status *ebbv1.Budget) {
	c.editBudget(status.Id, func(b *budget) {
		b.count, b.minHealthy, b.open, b.countedAt = int(status.Count), int(status.MinHealthy), status.Open, c.now()
	})
}

func (b budget) selects(a sim.Change) bool {
	return slices.Contains(b.Jobs, a.Job) && (!b.PrimaryOnly || a.Number == 0)
}

// slots is how many copies that are not healthy may be stopping at once.
func (b budget) slots() int { return max(b.count-b.minHealthy, 1) }

func (m moment) budgetOf(a sim.Change) (budget, bool) {
	for _, b := range m.budgets {
		if b.selects(a) {
			return b, true
		}
	}
	return budget{}, false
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

// countsOthers reports whether b is plainly not a budget of a's owner alone. A copy that has no node
// is in nobody's mirror, so it counts only while the budget would let a stop through.
func (m moment) countsOthers(b budget, a sim.Change) bool {
	if m.count(func(other sim.Change) bool {
		return other.State != stopping && b.selects(other) != m.sameOwner(a, other)
	}) > 0 {
		return true
	}
	otherJob := slices.ContainsFunc(b.Jobs, func(name string) bool { return name != a.Job && m.jobs[name].Count > 0 })
	return b.open && (otherJob || b.PrimaryOnly && m.jobs[a.Job].Versions <= 1 && m.jobs[a.Job].Count > 1)
}

// countsOwnerAlone reports whether b is plainly a budget of a's owner alone. Between the two, ebb may take either view.
func (m moment) countsOwnerAlone(b budget, a sim.Change) bool {
	j := m.jobs[a.Job]
	stops := m.count(func(other sim.Change) bool { return other.Job == a.Job && other.State == stopping })
	return len(b.Jobs) == 1 && !b.PrimaryOnly && j.Versions <= 1 && b.count == j.Count && stops == 0
}

// keepsCopy reports whether a's job has asked for nothing that lets its last copy go.
func (m moment) keepsCopy(a sim.Change) bool {
	return !m.jobs[a.Job].SparesLastCopy && m.jobs[a.Job].Count > 0
}

// census is some copies at one moment. Every stop that ebb has made or may have made is counted, whether or not the cluster showed it.
type census struct{ healthy, leaving, starting, exiting int }

func (c *Checker) census(m moment, match func(sim.Change) bool) (n census) {
	for _, a := range m.allocs {
		switch {
		case !match(a) || a.State == stopping && c.now().Sub(a.At) > m.jobs[a.Job].Grace+30*time.Second-c.Slack:
		case c.mayHaveStopped(a):
			n.leaving++
		case a.State == healthy:
			n.healthy++
		case a.State == stopping && m.jobs[a.Job].purgedAt.IsZero():
			n.exiting++
		case a.State == unready && !c.mayBeBad(m, a):
			n.starting++
		}
	}
	return n
}

// mayBeBad reports whether a copy has been judged bad, or has been unready for as long as its job allows.
func (c *Checker) mayBeBad(m moment, a sim.Change) bool {
	return a.State == bad || a.State == unready && c.now().Sub(a.At) >= max(5*time.Minute, m.jobs[a.Job].UnreadyLimit)-c.Slack
}

// withinClusterBudget is withinBudget for a copy that one of the cluster's own budgets selects.
func (c *Checker) withinClusterBudget(m moment, b budget, target sim.Change, drains []*drain) bool {
	j := m.jobs[target.Job]
	others := c.census(m, func(a sim.Change) bool { return a.Alloc != target.Alloc && b.selects(a) })
	own := c.census(m, func(a sim.Change) bool { return a.Alloc != target.Alloc && a.Job == target.Job })
	switch {
	case target.State == stopping:
		return false
	case c.mayBeBad(m, target):
		return others.leaving < b.slots()
	case mustSurge(j, drains) && own.healthy < j.Count:
		return false
	case target.State != healthy:
		return j.Surge > 0 && own.healthy >= j.Count || others.leaving < b.slots() && others.healthy >= b.minHealthy
	default:
		return others.healthy >= b.minHealthy || !mustSurge(j, drains) && c.mayOffer(m, b, others, drains)
	}
}

// judgeLastCopy holds an unforced stop to leaving its owner a healthy copy. An offer is held to it too, since it may land.
func (c *Checker) judgeLastCopy(call Call) {
	allowed := func(m moment) bool {
		a, live := m.alloc(call.AllocID)
		b, budgeted := m.budgetOf(a)
		if !live || !budgeted || a.State != healthy || !m.keepsCopy(a) || !m.countsOthers(b, a) {
			return live
		}
		return c.census(m, func(other sim.Change) bool { return other.Alloc != a.Alloc && m.sameOwner(a, other) }).healthy > 0
	}
	if !c.sometime(call.KnownAt, c.now(), allowed) {
		c.Fail(1, "%.8s is its owner's last healthy copy under a budget that counts others, and was sent a stop", call.AllocID)
	}
}

// mayBeLastCopy reports whether ebb may now keep a as its owner's last copy.
func (c *Checker) mayBeLastCopy(b budget, a sim.Change) bool {
	m := c.present()
	return m.keepsCopy(a) && !m.countsOwnerAlone(b, a) &&
		m.count(func(other sim.Change) bool { return other.Alloc != a.Alloc && m.sameOwner(a, other) && c.serves(other) }) == 0
}

// heldByBudget reports whether a budget, the cluster's or else its job's, now gives a reason to keep a.
func (c *Checker) heldByBudget(a sim.Change) bool {
	m, j := c.present(), c.present().jobs[a.Job]
	b, budgeted := m.budgetOf(a)
	counted := func(other sim.Change) bool { return budgeted && b.selects(other) || !budgeted && other.Job == a.Job }
	serving := m.count(func(other sim.Change) bool { return counted(other) && c.serves(other) })
	leaving := m.count(func(other sim.Change) bool {
		return counted(other) && (other.State == stopping || c.awaitsOperator(other))
	})
	running := m.count(func(other sim.Change) bool { return counted(other) && other.Running && !c.awaitsOperator(other) })
	switch {
	case a.State == bad && a.Running && budgeted:
		return leaving >= b.slots() || running <= b.count-b.slots()
	case a.State == bad && a.Running:
		return leaving >= j.MaxParallel || running <= j.Count-j.MaxParallel
	case !budgeted:
		return serving <= j.Count-j.MaxParallel || leaving >= j.MaxParallel
	case a.State == bad:
		return leaving >= b.slots()
	case serving <= b.minHealthy || leaving >= b.slots() || m.surgesUnder(b):
		return true
	case a.State == healthy && c.mayBeLastCopy(b, a):
		c.Tally["at rest with a last copy"]++
		return true
	default:
		return false
	}
}

func (m moment) surgesUnder(b budget) bool {
	return slices.ContainsFunc(b.Jobs, func(name string) bool { return m.jobs[name].extra > 0 })
}

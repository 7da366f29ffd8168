package checker

import (
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// moment is the whole cluster, from one change until the next.
type moment struct {
	at time.Time
	// allocs is those that have not exited.
	allocs  []sim.Change
	jobs    map[string]job
	nodes   map[string]node
	budgets map[string]budget
}

type job struct {
	sim.Job
	purgedAt time.Time
	// extra is how many copies ebb has added.
	extra int
}

type node struct {
	up, cordoned, byEbb bool
	// fromTheStart is set for a cordon that was there before ebb.
	fromTheStart bool
	deletedAt    time.Time
}

func (c *Checker) present() moment { return c.moments[len(c.moments)-1] }

func (c *Checker) record(change func(*moment)) {
	m := c.present()
	m.at = c.now()
	change(&m)
	c.moments = append(c.moments, m)
}

// sometime reports whether something held at any moment from one time to another.
func (c *Checker) sometime(from, to time.Time, held func(moment) bool) bool {
	for _, m := range slices.Backward(c.moments) {
		if !m.at.After(to) && held(m) {
			return true
		}
		if m.at.Before(from) {
			break
		}
	}
	return false
}

func (c *Checker) editJob(name string, edit func(*job)) {
	c.record(func(m *moment) {
		j := m.jobs[name]
		edit(&j)
		m.jobs = maps.Clone(m.jobs)
		m.jobs[name] = j
	})
}

func (c *Checker) editNode(name string, edit func(*node)) {
	c.record(func(m *moment) {
		n := m.nodes[name]
		edit(&n)
		m.nodes = maps.Clone(m.nodes)
		m.nodes[name] = n
	})
}

// Job notes a new job, or a change to one.
func (c *Checker) Job(spec sim.Job) { c.editJob(spec.Name, func(j *job) { j.Job = spec }) }

// Purged notes that the cluster has forgotten a job, whose allocs have yet to exit.
func (c *Checker) Purged(name string) {
	c.editJob(name, func(j *job) { j.Count, j.extra, j.purgedAt = 0, 0, c.now() })
}

// NodeUp notes that a node has come, or has died.
func (c *Checker) NodeUp(name string, up bool) { c.editNode(name, func(n *node) { n.up = up }) }

// Relisted notes that a bridge has begun a new watch.
func (c *Checker) Relisted() { c.relistedAt = c.now() }

// Told notes that a bridge has been told everything up to some time.
func (c *Checker) Told(at time.Time) { c.knownAt = later(c.knownAt, at) }

// Change notes what has happened to an alloc or a cordon.
func (c *Checker) Change(change sim.Change) {
	if change.Alloc == "" {
		atStart := c.now().Equal(c.began)
		c.editNode(change.Node, func(n *node) { n.cordoned, n.byEbb, n.fromTheStart = change.Cordoned, change.Called, atStart })
		c.touched[change.Node] = c.touched[change.Node] || !change.Called && !atStart
		if d := c.open(change.Node); d != nil && !change.Called && !change.Cordoned && len(d.stops) > 0 {
			d.overruled = true
		}
		return
	}
	if change.Preempted && change.State == stopping {
		c.judgePreemption(change)
	}
	if was, known := c.present().alloc(change.Alloc); !known && c.now().After(c.began) {
		c.landings = append(c.landings, change)
	} else if s := c.stops[change.Alloc]; change.Called {
		s.alloc, s.landed, s.forced = was, true, c.landing.Forced
	} else if change.State == stopping && c.refusals[change.Alloc].ByWebhook && c.open(change.Node) != nil {
		c.open(change.Node).operated = true
	}
	c.record(func(m *moment) {
		m.allocs = slices.DeleteFunc(slices.Clone(m.allocs), func(a sim.Change) bool { return a.Alloc == change.Alloc })
		if change.State != ebbv1.AllocState_ALLOC_STATE_EXITED && change.State != ebbv1.AllocState_ALLOC_STATE_VANISHED {
			m.allocs = append(m.allocs, change)
		}
	})
}

// Running is the ids of a job's allocs that nobody has told to stop.
func (c *Checker) Running(jobName string) (ids []string) {
	for _, a := range c.present().allocs {
		if a.Job == jobName && a.State != stopping {
			ids = append(ids, a.Alloc)
		}
	}
	return ids
}

func (m moment) alloc(id string) (sim.Change, bool) {
	if i := slices.IndexFunc(m.allocs, func(a sim.Change) bool { return a.Alloc == id }); i >= 0 {
		return m.allocs[i], true
	}
	return sim.Change{}, false
}

func (m moment) count(match func(sim.Change) bool) (n int) {
	for _, a := range m.allocs {
		if match(a) {
			n++
		}
	}
	return n
}

func (m moment) healthy(jobName string) int {
	return m.count(func(a sim.Change) bool { return a.Job == jobName && a.State == healthy })
}

// untraceable reports whether d need no longer wait, at some time, for an alloc whose record was purged: its grace
// period is over, or it may have come and gone between two watches.
func (c *Checker) untraceable(d *drain, a sim.Change, at time.Time) bool {
	j := c.present().jobs[a.Job]
	if j.purgedAt.IsZero() {
		return false
	}
	if a.At.Before(j.purgedAt) {
		return !at.Before(a.At.Add(j.Grace)) || c.missed(d, a, j)
	}
	return !at.Before(j.purgedAt.Add(j.Grace)) || c.missed(d, a, j)
}

func (c *Checker) missed(d *drain, a sim.Change, j job) bool {
	return !c.relistedAt.Before(j.purgedAt) && !slices.Contains(d.stops, c.stops[a.Alloc])
}

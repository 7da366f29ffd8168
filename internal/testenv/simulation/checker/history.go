package checker

import (
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// history records every state that the cluster has been in, and how much of that ebb has seen.
type history struct {
	*run
	moments []moment
	// placements holds the first change of each alloc that was placed during the run.
	placements []sim.Change
	// changedByHand holds the nodes whose cordon a person has changed during the run.
	changedByHand map[string]bool
	// relistedAt is when a bridge last listed the cluster. It may have missed allocs that came and went before that.
	relistedAt time.Time
	// Some bridge has received every change up to knownAt, and stored every change up to mirroredAt.
	knownAt, mirroredAt time.Time
}

// moment is the state of the whole cluster between two changes.
type moment struct {
	at time.Time
	// allocs holds the allocs that have not exited.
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
	// fromTheStart is set for a cordon that existed before the run began.
	fromTheStart bool
	// liftedAt is when the node was last uncordoned.
	liftedAt, deletedAt time.Time
	// changedByHandAt is when a person last changed the cordon.
	changedByHandAt time.Time
	// condition is the type of the one condition that is true on the node, or "".
	condition      string
	conditionSince time.Time
	zone           string
	// boots counts the node's restarts. strayBoots counts those that may come just as ebb starts a reboot.
	boots, strayBoots int
}

func (h *history) present() moment { return h.moments[len(h.moments)-1] }

func (h *history) record(change func(*moment)) {
	m := h.present()
	m.at = h.now()
	change(&m)
	h.moments = append(h.moments, m)
}

// sometime reports whether held was true at any moment between from and to.
func (h *history) sometime(from, to time.Time, held func(moment) bool) bool {
	for _, m := range slices.Backward(h.moments) {
		if !m.at.After(to) && held(m) {
			return true
		}
		if m.at.Before(from) {
			break
		}
	}
	return false
}

// since reports whether held was true at any moment from the given time until now.
func (h *history) since(from time.Time, held func(moment) bool) bool {
	return h.sometime(from, h.now(), held)
}

// edited returns a copy of m with one value changed. Earlier moments keep the original.
func edited[V any](m map[string]V, key string, edit func(*V)) map[string]V {
	value := m[key]
	edit(&value)
	m = maps.Clone(m)
	m[key] = value
	return m
}

func (h *history) editJob(name string, edit func(*job)) {
	h.record(func(m *moment) { m.jobs = edited(m.jobs, name, edit) })
}

func (h *history) editNode(name string, edit func(*node)) {
	h.record(func(m *moment) { m.nodes = edited(m.nodes, name, edit) })
}

// Job records a new job, or a change to one.
func (h *history) Job(spec sim.Job) { h.editJob(spec.Name, func(j *job) { j.Job = spec }) }

// Purged records that a job was deleted while its allocs are still running.
func (h *history) Purged(name string) {
	h.editJob(name, func(j *job) { j.Count, j.extra, j.purgedAt = 0, 0, h.now() })
}

// NodeUp records that a node has come up or gone down.
func (h *history) NodeUp(name string, up bool) { h.editNode(name, func(n *node) { n.up = up }) }

// Booted records that a node has restarted and is up.
func (h *history) Booted(name string, stray bool) {
	h.editNode(name, func(n *node) {
		if n.up, n.boots = true, n.boots+1; stray {
			n.strayBoots++
		}
	})
}

// IsUp reports whether a node is up.
func (h *history) IsUp(name string) bool { return h.present().nodes[name].up }

// InZone records a node's zone.
func (h *history) InZone(name, zone string) { h.editNode(name, func(n *node) { n.zone = zone }) }

// Condition records which condition is true on a node. "" means that none is.
func (h *history) Condition(name, condition string) {
	if h.present().nodes[name].condition != condition {
		h.editNode(name, func(n *node) { n.condition, n.conditionSince = condition, h.now() })
	}
}

// Relisted records that a bridge has listed the cluster and begun a new watch.
func (h *history) Relisted() { h.relistedAt = h.now() }

// Told records that a bridge has received every change up to the given time.
func (h *history) Told(at time.Time) { h.knownAt = later(h.knownAt, at) }

// Running returns the ids of a job's allocs that are not terminating.
func (h *history) Running(jobName string) (ids []string) {
	for _, a := range h.present().allocs {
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

func (h *history) editBudget(name string, edit func(*budget)) {
	h.record(func(m *moment) { m.budgets = edited(m.budgets, name, edit) })
}

// Budget records a new or changed disruption budget. Two budgets must not select the same copy.
func (h *history) Budget(spec sim.Budget) {
	h.editBudget(spec.Name, func(b *budget) { b.Budget = spec })
}

// Counted records a new status of a disruption budget.
func (h *history) Counted(status *ebbv1.Budget) {
	h.editBudget(status.Id, func(b *budget) {
		b.count, b.minHealthy, b.open, b.countedAt = int(status.Count), int(status.MinHealthy), status.Open, h.now()
	})
}

// Idle reports whether a node is up and cordoned, and runs nothing but system jobs.
func (h *history) Idle(nodeName string) bool {
	m := h.present()
	return m.nodes[nodeName].up && m.nodes[nodeName].cordoned &&
		m.count(func(a sim.Change) bool { return a.Node == nodeName && m.jobs[a.Job].Class != system }) == 0
}

// Mirrored records that a bridge has stored in the mirror every change up to the given time.
func (h *history) Mirrored(at time.Time) { h.mirroredAt = later(h.mirroredAt, at) }

// mayBeBad reports whether a copy has been judged bad, or has been unready for as long as its job allows.
func (h *history) mayBeBad(m moment, a sim.Change) bool {
	return a.State == bad || a.State == unready && h.now().Sub(a.At) >= max(5*time.Minute, m.jobs[a.Job].UnreadyLimit)-h.Slack
}

// Cordoned reports whether a node is up and cordoned.
func (h *history) Cordoned(nodeName string) bool {
	return h.present().nodes[nodeName].up && h.present().nodes[nodeName].cordoned
}

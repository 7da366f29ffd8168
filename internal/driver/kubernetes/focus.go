package kubernetes

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
)

// SetFocus implements driver.Focuser. The watch still reads everything, and only reports less. The capacity check needs every pod, because
// the anti-affinity of any one of them can keep a replacement out of a whole zone, and the API server cannot select pods by that.
func (d *Driver) SetFocus(focus *driver.Focus) {
	d.watched.mu.Lock()
	defer d.watched.mu.Unlock()
	d.watched.focus = focus
}

// scope is the part of the model that a watch with a focus reports. Nothing leaves it while it exists. A nil scope has everything.
type scope struct {
	// Each of these is a set of UIDs.
	nodes, pods, jobs, budgets map[string]bool
}

// newScope returns the scope of a focus, in a model that has all the nodes.
func newScope(m *model, focus *driver.Focus) *scope {
	nodes := focus.Cover(slices.Collect(maps.Values(m.nodes)))
	if nodes == nil {
		return nil
	}
	s := &scope{nodes: nodes, pods: map[string]bool{}, jobs: map[string]bool{}, budgets: map[string]bool{}}
	state.AddAll(s.jobs, focus.JobIDs)
	return s
}

func (s *scope) hasBudget(id string) bool { return s == nil || s.budgets[id] }

// hasJob includes every job whose count is an estimate, since the next watch continues the estimate from the mirror.
func (s *scope) hasJob(j *job) bool { return s == nil || s.jobs[j.uid] || j.estimated }

// admit returns, in order, the changed pods that are in the scope and the pods that join it because of them.
// It marks the jobs and the budgets that join as changed.
func (s *scope) admit(m *model, changed []string) []string {
	if s == nil {
		return changed
	}
	admitted := map[string]bool{}
	queue := slices.DeleteFunc(changed, func(id string) bool { return !s.wants(m, id) })
	for ; len(queue) > 0; queue = queue[1:] {
		if id := queue[0]; !admitted[id] {
			admitted[id], s.pods[id] = true, true
			queue = append(queue, s.addDependencies(m, m.pods[id])...)
		}
	}
	return takeSorted(&admitted)
}

func (s *scope) wants(m *model, id string) bool {
	p := m.pods[id]
	if p == nil {
		delete(s.pods, id)
		return false
	}
	if j := m.jobs[m.jobOf[id]]; s.pods[id] || p.partOfEbb || s.nodes[m.nodes[p.node].GetId()] || s.jobs[j.uid] && j.countsCopies() {
		return true
	}
	for budgetID := range s.budgets {
		if b := m.budgets[budgetID]; b != nil && b.selects(p) {
			return true
		}
	}
	return false
}

// addDependencies adds a pod's job and budgets. It returns the pods of those that were not in the scope yet.
func (s *scope) addDependencies(m *model, p *pod) (pods []string) {
	if j := m.jobs[m.jobOf[p.uid]]; !s.jobs[j.uid] {
		if s.jobs[j.uid], m.dirtyJobs[j.uid] = true, true; j.countsCopies() {
			pods = slices.Collect(maps.Keys(j.pods))
		}
	}
	for _, budgetID := range m.budgetsOf(p) {
		if s.budgets[budgetID] {
			continue
		}
		s.budgets[budgetID], m.dirtyBudgets[budgetID] = true, true
		for id := range m.podsIn[p.namespace] {
			if m.budgets[budgetID].selects(m.pods[id]) {
				pods = append(pods, id)
			}
		}
	}
	return pods
}

// countsCopies reports whether the job may be a service, whose pods on other nodes decide when one of them may stop.
func (j *job) countsCopies() bool { return j.kind != daemonSet && j.kind != batchJob }

func (b *budget) selects(p *pod) bool {
	return b.namespace == p.namespace && b.selector.Matches(labels.Set(p.labels))
}

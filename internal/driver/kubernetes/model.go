package kubernetes

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// model holds what the informers have seen, and notes which records of the mirror each change bears on.
// Objects go by UID unless it says otherwise.
type model struct {
	nodes       map[string]*ebbv1.Node  // by name
	hosts       map[string]*corev1.Node // by name
	pods        map[string]*pod
	controllers map[string]*controller
	budgets     map[string]*budget
	claims      map[string]*claim // by key
	attachments map[string]*attachment
	// grants says which of the next four are watched.
	grants       grants
	quotas       map[string]*quota
	namespaces   map[string]*namespace    // by name
	volumes      map[string]*volume       // by name
	volumeLimits map[string]*volumeLimits // by node name

	podsOn, podsIn, podsOf             index // by node name, namespace and owner
	versionsOf                         index // ReplicaSets, by parent
	budgetsIn, quotasIn, deploymentsIn index // by namespace
	claimants                          index // pods, by the key of a claim
	attachedTo                         index // by node name
	usersOf                            index // Deployments, by the key of a claim
	// repelling is the pods that have required anti-affinity.
	repelling state.IDs

	// jobs has the jobs that have been reported or are about to be, and jobOf that of each pod.
	jobs  map[string]*job
	jobOf map[string]string
	// storedCounts has the jobs' counts from before the watch, until the first flush.
	storedCounts map[string]uint32

	dirtyNodes, dirtyPods, dirtyJobs, dirtyBudgets state.IDs
	// ripening has when each pod that is Ready will have been so for long enough, protected when
	// each pod's protection lapses, and fading when each job's count is to be worked out afresh.
	ripening, protected, fading map[string]time.Time
	gone                        driver.Report
}

func newModel(storedCounts map[string]uint32) *model {
	return &model{
		nodes: map[string]*ebbv1.Node{}, pods: map[string]*pod{}, controllers: map[string]*controller{}, budgets: map[string]*budget{},
		hosts: map[string]*corev1.Node{}, claims: map[string]*claim{}, attachments: map[string]*attachment{},
		podsOn: index{}, podsIn: index{}, podsOf: index{}, versionsOf: index{}, budgetsIn: index{}, attachedTo: index{}, usersOf: index{},
		quotas: map[string]*quota{}, namespaces: map[string]*namespace{}, volumes: map[string]*volume{}, volumeLimits: map[string]*volumeLimits{},
		quotasIn: index{}, deploymentsIn: index{}, claimants: index{}, repelling: state.IDs{},
		jobs: map[string]*job{}, jobOf: map[string]string{}, storedCounts: storedCounts,
		dirtyNodes: state.IDs{}, dirtyPods: state.IDs{}, dirtyJobs: state.IDs{}, dirtyBudgets: state.IDs{},
		ripening: map[string]time.Time{}, protected: map[string]time.Time{}, fading: map[string]time.Time{},
	}
}

// index has the ids that share each key.
type index map[string]state.IDs

func (x index) set(key, id string, member bool) {
	switch {
	case key == "":
	case !member:
		if delete(x[key], id); len(x[key]) == 0 {
			delete(x, key)
		}
	case x[key] == nil:
		x[key] = state.IDs{id: {}}
	default:
		x[key].Add(id)
	}
}

func put[V any](m map[string]*V, key string, value *V, gone bool) {
	if gone {
		delete(m, key)
	} else {
		m[key] = value
	}
}

func (m *model) touchPods(ids state.IDs) {
	for id := range ids {
		m.dirtyPods.Add(id)
	}
}

func (m *model) putNode(n *ebbv1.Node, gone bool) {
	old := m.nodes[n.Name]
	if gone {
		m.gone.DeletedNodes = append(m.gone.DeletedNodes, n.Id)
	}
	if !gone || old.GetId() == n.Id {
		put(m.nodes, n.Name, n, gone)
	}
	m.dirtyNodes.Add(n.Name)
	if old.GetId() != n.Id || old.Cordoned != n.Cordoned {
		m.touchPods(m.podsOn[n.Name])
	}
}

func (m *model) putPod(p *pod, gone bool) {
	if j := m.jobs[m.jobOf[p.uid]]; p.completed && m.pods[p.uid] != nil && j != nil && int(j.peak) >= len(m.podsOf[p.owner.uid]) {
		// Its work is done and no pod has taken its place, so its controller wants one fewer.
		j.peak -= min(j.peak, 1)
	}
	m.indexPod(m.pods[p.uid], false)
	// A finished pod is of no further concern. One that is deleted before that has not been seen to exit.
	if p.exited() || gone && p.finished {
		m.gone.Allocs = append(m.gone.Allocs, &ebbv1.Alloc{Id: p.uid, State: ebbv1.AllocState_ALLOC_STATE_EXITED})
	} else if gone {
		m.gone.DeletedAllocs = append(m.gone.DeletedAllocs, p.uid)
	}
	put(m.pods, p.uid, p, gone || p.exited())
	m.indexPod(m.pods[p.uid], true)
	m.dirtyPods.Add(p.uid)
	if len(p.claims) > 0 {
		m.dirtyNodes.Add(p.node)
	}
}

func (m *model) indexPod(p *pod, member bool) {
	if p == nil {
		return
	}
	m.podsOn.set(p.node, p.uid, member)
	m.podsIn.set(p.namespace, p.uid, member)
	m.podsOf.set(p.owner.uid, p.uid, member)
	for _, key := range p.keptClaims {
		m.claimants.set(key, p.uid, member)
	}
	if delete(m.repelling, p.uid); member && len(p.repels) > 0 {
		m.repelling.Add(p.uid)
	}
}

func (m *model) putController(c *controller, gone bool) {
	old := m.controllers[c.uid]
	if old != nil {
		m.versionsOf.set(old.parent.uid, c.uid, false)
		m.dirtyJobs.Add(old.parent.uid)
		for _, key := range old.twins.claims {
			m.usersOf.set(key, c.uid, false)
		}
	}
	for _, key := range c.twins.claims {
		m.usersOf.set(key, c.uid, !gone)
	}
	put(m.controllers, c.uid, c, gone)
	m.versionsOf.set(c.parent.uid, c.uid, !gone)
	m.deploymentsIn.set(c.namespace, c.uid, !gone && c.kind == deployment)
	m.dirtyJobs.Add(m.job(c.top()).uid)
	m.dirtyJobs.Add(c.uid)
	if old == nil || gone || old.parent != c.parent || old.minReady != c.minReady ||
		old.placement.pinnedBy != c.placement.pinnedBy || old.placement.pinnedTo != c.placement.pinnedTo ||
		old.placement.ignoresCordon != c.placement.ignoresCordon {
		m.touchPods(m.podsOf[c.uid])
		for version := range m.versionsOf[c.uid] {
			m.touchPods(m.podsOf[version])
		}
	}
}

func (m *model) putBudget(b *budget, gone bool) {
	id := b.record.Id
	old := m.budgets[id]
	put(m.budgets, id, b, gone)
	m.budgetsIn.set(b.namespace, id, !gone)
	m.dirtyBudgets.Add(id)
	if old == nil || gone || old.letsUnreadyGo != b.letsUnreadyGo || !sameSelector(old.selector, b.selector) {
		m.touchPods(m.podsIn[b.namespace])
	}
}

func (m *model) putClaim(c *claim, gone bool) {
	old := m.claims[c.key]
	if gone && (old == nil || old.uid != c.uid) {
		return
	}
	put(m.claims, c.key, c, gone)
	for id := range m.usersOf[c.key] {
		m.dirtyJobs.Add(id)
	}
	if old == nil || gone || old.volume != c.volume {
		m.touchPods(m.claimants[c.key])
		for node := range m.attachedTo {
			m.dirtyNodes.Add(node)
		}
	}
}

func (m *model) putAttachment(a *attachment, gone bool) {
	put(m.attachments, a.uid, a, gone)
	m.attachedTo.set(a.node, a.uid, !gone && a.volume != "")
	m.dirtyNodes.Add(a.node)
}

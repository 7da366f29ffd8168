package kubernetes

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// model holds what the informers have seen, and tracks which records of the mirror each change
// affects. Its maps are keyed by UID unless a comment says otherwise.
type model struct {
	nodes       map[string]*ebbv1.Node  // by name
	hosts       map[string]*corev1.Node // by name
	pods        map[string]*pod
	controllers map[string]*controller
	budgets     map[string]*budget
	storage     storage
	quotas      quotaSet
	namespaces  namespaceSet
	// grants says which of the optional resources are watched.
	grants grants
	// scope limits what is reported.
	scope *scope

	podsOn, podsIn, podsOf index // by node name, namespace and owner
	versionsOf             index // ReplicaSets, by parent
	deploymentsIn          index // by namespace
	budgetsByLabel         index // by their keys
	podsByClaim            index // pods, by the key of a claim
	deploymentsByClaim     index // Deployments, by the key of a claim
	// withAntiAffinity is the pods that have required anti-affinity.
	withAntiAffinity map[string]bool

	// jobs has the jobs that have been reported or are about to be, and jobOf that of each pod.
	jobs  map[string]*job
	jobOf map[string]string
	// storedCounts has the jobs' counts from before the watch, until the first flush.
	storedCounts map[string]uint32

	dirtyNodes, dirtyPods, dirtyJobs, dirtyBudgets map[string]bool
	// claimsChanged makes every node with an attached volume dirty.
	claimsChanged bool
	// These hold timers: when a Ready pod has passed minReadySeconds, when a pod's protection ends, and when a job's count is estimated again.
	availableAt, unprotectedAt, recountAt map[string]time.Time
	gone                                  driver.Report
}

func newModel(storedCounts map[string]uint32) *model {
	return &model{
		nodes: map[string]*ebbv1.Node{}, pods: map[string]*pod{}, controllers: map[string]*controller{}, budgets: map[string]*budget{},
		hosts: map[string]*corev1.Node{}, quotas: quotaSet{byUID: map[string]*quota{}, byNamespace: index{}}, namespaces: namespaceSet{},
		storage: storage{
			claims: map[string]*claim{}, attachments: map[string]*attachment{}, attachedTo: index{},
			volumes: map[string]*volume{}, volumeLimits: map[string]*volumeLimits{},
		},
		podsOn: index{}, podsIn: index{}, podsOf: index{}, versionsOf: index{}, budgetsByLabel: index{}, deploymentsByClaim: index{},
		deploymentsIn: index{}, podsByClaim: index{}, withAntiAffinity: map[string]bool{},
		jobs: map[string]*job{}, jobOf: map[string]string{}, storedCounts: storedCounts,
		dirtyNodes: map[string]bool{}, dirtyPods: map[string]bool{}, dirtyJobs: map[string]bool{}, dirtyBudgets: map[string]bool{},
		availableAt: map[string]time.Time{}, unprotectedAt: map[string]time.Time{}, recountAt: map[string]time.Time{},
	}
}

// index has the ids that share each key.
type index map[string]map[string]bool

func (x index) set(key, id string, member bool) {
	switch {
	case key == "":
	case !member:
		if delete(x[key], id); len(x[key]) == 0 {
			delete(x, key)
		}
	case x[key] == nil:
		x[key] = map[string]bool{id: true}
	default:
		x[key][id] = true
	}
}

// takeSorted empties a set and returns its members in order. It makes a new map, because one that was once large stays slow to iterate.
func takeSorted(set *map[string]bool) []string {
	ids := slices.Sorted(maps.Keys(*set))
	*set = map[string]bool{}
	return ids
}

func put[V any](m map[string]*V, key string, value *V, gone bool) {
	if gone {
		delete(m, key)
	} else {
		m[key] = value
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
	m.dirtyNodes[n.Name] = true
	if old.GetId() != n.Id || old.Cordoned != n.Cordoned {
		maps.Copy(m.dirtyPods, m.podsOn[n.Name])
	}
}

func (m *model) putPod(p *pod, gone bool) {
	if j := m.jobs[m.jobOf[p.uid]]; p.completed && m.pods[p.uid] != nil && j != nil && int(j.peak) >= len(m.podsOf[p.owner.uid]) {
		// The pod has completed and has not been replaced, so its controller wants one pod fewer.
		j.peak -= min(j.peak, 1)
	}
	m.indexPod(m.pods[p.uid], false)
	// A finished pod is reported as exited. A pod that is deleted before it finishes is reported only as deleted.
	if p.exited() || gone && p.finished {
		m.gone.Allocs = append(m.gone.Allocs, &ebbv1.Alloc{Id: p.uid, State: ebbv1.AllocState_ALLOC_STATE_EXITED})
	} else if gone {
		m.gone.DeletedAllocs = append(m.gone.DeletedAllocs, p.uid)
	}
	put(m.pods, p.uid, p, gone || p.exited())
	m.indexPod(m.pods[p.uid], true)
	m.dirtyPods[p.uid] = true
	if len(p.claims) > 0 {
		m.dirtyNodes[p.node] = true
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
		m.podsByClaim.set(key, p.uid, member)
	}
	if delete(m.withAntiAffinity, p.uid); member && len(p.antiAffinity) > 0 {
		m.withAntiAffinity[p.uid] = true
	}
}

func (m *model) putController(c *controller, gone bool) {
	old := m.controllers[c.uid]
	if old != nil {
		m.versionsOf.set(old.parent.uid, c.uid, false)
		m.dirtyJobs[old.parent.uid] = true
		for _, key := range old.surgeSpec.claims {
			m.deploymentsByClaim.set(key, c.uid, false)
		}
	}
	for _, key := range c.surgeSpec.claims {
		m.deploymentsByClaim.set(key, c.uid, !gone)
	}
	put(m.controllers, c.uid, c, gone)
	m.versionsOf.set(c.parent.uid, c.uid, !gone)
	m.deploymentsIn.set(c.namespace, c.uid, !gone && c.kind == deployment)
	m.dirtyJobs[m.job(c.top()).uid] = true
	m.dirtyJobs[c.uid] = true
	if old == nil || gone || old.parent != c.parent || old.minReady != c.minReady ||
		old.placement.pinnedBy != c.placement.pinnedBy || old.placement.pinnedTo != c.placement.pinnedTo ||
		old.placement.ignoresCordon != c.placement.ignoresCordon {
		maps.Copy(m.dirtyPods, m.podsOf[c.uid])
		for version := range m.versionsOf[c.uid] {
			maps.Copy(m.dirtyPods, m.podsOf[version])
		}
	}
}

func (m *model) putBudget(b *budget, gone bool) {
	id := b.record.Id
	old := m.budgets[id]
	put(m.budgets, id, b, gone)
	if old != nil {
		m.budgetsByLabel.set(old.key(), id, false)
	}
	m.budgetsByLabel.set(b.key(), id, !gone)
	m.dirtyBudgets[id] = true
	if old == nil || gone || old.evictsUnready != b.evictsUnready || !sameSelector(old.selector, b.selector) {
		maps.Copy(m.dirtyPods, m.podsIn[b.namespace])
	}
}

func (m *model) putClaim(c *claim, gone bool) {
	old := m.storage.claims[c.key]
	if gone && (old == nil || old.uid != c.uid) {
		return
	}
	put(m.storage.claims, c.key, c, gone)
	maps.Copy(m.dirtyJobs, m.deploymentsByClaim[c.key])
	if old == nil || gone || old.volume != c.volume {
		maps.Copy(m.dirtyPods, m.podsByClaim[c.key])
		m.claimsChanged = true
	}
}

func (m *model) putAttachment(a *attachment, gone bool) {
	put(m.storage.attachments, a.uid, a, gone)
	m.storage.attachedTo.set(a.node, a.uid, !gone && a.volume != "")
	m.dirtyNodes[a.node] = true
}

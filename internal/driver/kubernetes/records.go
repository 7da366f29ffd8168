package kubernetes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// flush adds to r every record that may have changed, and returns when time alone will next change one, or zero.
func (m *model) flush(r *driver.Report, now time.Time) (next time.Time) {
	due := func(timers map[string]time.Time, dirty map[string]bool) {
		for id, at := range timers {
			if !now.Before(at) {
				dirty[id] = true
				delete(timers, id)
			}
		}
	}
	due(m.availableAt, m.dirtyPods)
	due(m.unprotectedAt, m.dirtyPods)
	due(m.recountAt, m.dirtyJobs)
	r.Allocs, r.DeletedAllocs, r.DeletedNodes = m.gone.Allocs, m.gone.DeletedAllocs, m.gone.DeletedNodes
	m.gone = driver.Report{}

	if m.claimsChanged {
		for node := range m.storage.attachedTo {
			m.dirtyNodes[node] = true
		}
		m.claimsChanged = false
	}
	for _, name := range takeSorted(&m.dirtyNodes) {
		if n := m.nodes[name]; n != nil {
			r.Nodes = append(r.Nodes, m.nodeRecord(n))
		}
	}
	changed := takeSorted(&m.dirtyPods)
	for _, id := range changed {
		m.assignJob(id)
	}
	for _, id := range m.scope.admit(m, changed) {
		// A pod that has no node yet is a copy that is not placed.
		if p := m.pods[id]; p != nil && m.nodes[p.node] != nil {
			r.Allocs = append(r.Allocs, m.allocRecord(p, now))
		}
	}
	for _, id := range takeSorted(&m.dirtyBudgets) {
		if b := m.budgets[id]; b == nil {
			r.DeletedBudgets = append(r.DeletedBudgets, id)
		} else if m.scope.hasBudget(id) {
			r.Budgets = append(r.Budgets, b.record)
		}
	}
	m.flushJobs(r, now)

	for _, timers := range []map[string]time.Time{m.availableAt, m.unprotectedAt, m.recountAt} {
		for _, at := range timers {
			if next.IsZero() || at.Before(next) {
				next = at
			}
		}
	}
	return next
}

// nodeRecord adds DetachingVolumes to a cordoned node: the attached volumes that no pod on the node uses.
func (m *model) nodeRecord(n *ebbv1.Node) *ebbv1.Node {
	if len(m.storage.attachedTo[n.Name]) == 0 || !n.Cordoned {
		return n
	}
	volumes := map[string]bool{}
	for id := range m.storage.attachedTo[n.Name] {
		volumes[m.storage.attachments[id].volume] = true
	}
	for id := range m.podsOn[n.Name] {
		for _, key := range m.pods[id].claims {
			if c := m.storage.claims[key]; c != nil {
				delete(volumes, c.volume)
			}
		}
	}
	n = proto.CloneOf(n)
	n.DetachingVolumes = slices.Sorted(maps.Keys(volumes))
	return n
}

func (m *model) allocRecord(p *pod, now time.Time) *ebbv1.Alloc {
	node := m.nodes[p.node]
	a := &ebbv1.Alloc{
		Id: p.uid, Name: p.namespace + "/" + p.name, NodeId: node.Id, JobId: m.jobOf[p.uid],
		State: p.state, Guards: m.guardsOf(p, now), Grace: durationpb.New(p.grace), Expendable: p.pending, Resources: resourcesOf(p.usage.requests),
	}
	place := m.placementOf(p)
	a.PinnedBy, a.IgnoresCordon = place.pinnedBy, place.ignoresCordon
	// A Deployment's ReplicaSets are interchangeable. Those of a custom controller may serve separately, as in a blue-green rollout.
	if c := m.controllers[p.owner.uid]; c != nil && c.parent.uid != "" && c.parent.kind != deployment {
		a.VersionId = c.uid
	}
	if p.startLimit > 0 && a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY {
		a.UnreadyLimit = durationpb.New(p.startLimit)
	}
	if node.Cordoned {
		a.Labels = p.labels
	}
	delete(m.availableAt, p.uid)
	if wait := m.minReady(p); a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY && wait > 0 && now.Before(p.since.Add(wait)) {
		a.State, m.availableAt[p.uid] = ebbv1.AllocState_ALLOC_STATE_UNREADY, p.since.Add(wait)
	}
	a.Running = p.running && (a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY || a.State == ebbv1.AllocState_ALLOC_STATE_BAD)
	if a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		a.StartUpMillis = driver.StartUpMillis(p.created, p.since.Add(m.minReady(p)))
	}
	// The time spent waiting for minReadySeconds must not count towards marking the pod as bad, however long it is.
	if a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY && !p.since.IsZero() {
		a.Since = timestamppb.New(cmp.Or(m.availableAt[p.uid], p.since))
	}

	var names []string
	a.BudgetIds = m.budgetsOf(p)
	for _, id := range a.BudgetIds {
		names = append(names, m.budgets[id].name)
		a.Expendable = a.Expendable || m.budgets[id].evictsUnready && p.state != ebbv1.AllocState_ALLOC_STATE_HEALTHY
	}
	slices.Sort(names)
	switch {
	case len(p.finalizers) > 0:
		a.Obstacle = "is held by the finalizer " + strings.Join(p.finalizers, " and ")
	case len(names) > 1 && !p.pending && a.State != ebbv1.AllocState_ALLOC_STATE_STOPPING:
		a.Obstacle = fmt.Sprintf("is under %d PodDisruptionBudgets (%s), and %s", len(names), strings.Join(names, ", "), severalBudgetsRemedy)
	}
	return a
}

// budgetsOf returns, in order, the ids of the budgets that select a pod.
func (m *model) budgetsOf(p *pod) (ids []string) {
	add := func(key string) {
		for id := range m.budgetsByLabel[key] {
			if m.budgets[id].selects(p) {
				ids = append(ids, id)
			}
		}
	}
	add(p.namespace)
	for name, value := range p.labels {
		add(labelKey(p.namespace, name, value))
	}
	slices.Sort(ids)
	return ids
}

// key names a label that every pod of the budget has, so that a pod need not be compared with every budget of its namespace.
// It is the namespace alone if the selector requires no single value.
func (b *budget) key() string {
	requirements, _ := b.selector.Requirements()
	for _, r := range requirements {
		if value, exact := b.selector.RequiresExactMatch(r.Key()); exact {
			return labelKey(b.namespace, r.Key(), value)
		}
	}
	return b.namespace
}

func labelKey(namespace, name, value string) string { return namespace + " " + name + "=" + value }

// minReady prefers the Deployment's minReadySeconds, because its old ReplicaSets keep the value that they were created with.
func (m *model) minReady(p *pod) time.Duration {
	if c := cmp.Or(m.controllers[m.jobOf[p.uid]], m.controllers[p.owner.uid]); c != nil {
		return c.minReady
	}
	return 0
}

func sameSelector(a, b labels.Selector) bool {
	return a.Empty() == b.Empty() && a.String() == b.String()
}

// sanitizeReport makes all of a report UTF-8. Over protobuf the API server takes any bytes in fields such as an
// owner's name, and one record that could not be encoded would fail every commit to the mirror.
func sanitizeReport(r driver.Report) driver.Report {
	sanitizeEach(r.Nodes)
	sanitizeEach(r.Jobs)
	sanitizeEach(r.Allocs)
	sanitizeEach(r.Budgets)
	for i, id := range r.DeletedJobs {
		r.DeletedJobs[i] = validUTF8(id)
	}
	return r
}

func validUTF8(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func sanitizeEach[M proto.Message](records []M) {
	for _, record := range records {
		sanitize(record.ProtoReflect())
	}
}

// sanitize writes only to an invalid record, which cannot have been shared yet. It skips maps, because the server validates labels.
func sanitize(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len(); i++ {
				sanitizeValue(field, list.Get(i), func(v protoreflect.Value) { list.Set(i, v) })
			}
		default:
			sanitizeValue(field, value, func(v protoreflect.Value) { m.Set(field, v) })
		}
		return true
	})
}

func sanitizeValue(field protoreflect.FieldDescriptor, value protoreflect.Value, set func(protoreflect.Value)) {
	if field.Kind() == protoreflect.MessageKind {
		sanitize(value.Message())
	} else if field.Kind() == protoreflect.StringKind && !utf8.ValidString(value.String()) {
		set(protoreflect.ValueOfString(validUTF8(value.String())))
	}
}

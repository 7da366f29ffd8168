package kubernetes

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var startTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func withNode() *model {
	m := newModel(nil)
	m.putNode(&ebbv1.Node{Id: "n", Name: "n1"}, false)
	return m
}

func flushed(m *model, after time.Duration) (r driver.Report) {
	m.flush(&r, startTime.Add(after))
	return r
}

func healthyPod(uid string, owner ref) *pod {
	return &pod{uid: uid, namespace: "ns", node: "n1", owner: owner, state: ebbv1.AllocState_ALLOC_STATE_HEALTHY, since: startTime}
}

func wantCount(t *testing.T, r driver.Report, id string, count uint32) {
	t.Helper()
	if i := slices.IndexFunc(r.Jobs, func(j *ebbv1.Job) bool { return j.Id == id }); i < 0 || r.Jobs[i].Count != count {
		t.Errorf("the jobs are %v, want %s with a count of %d", r.Jobs, id, count)
	}
}

func TestATerminatingPodIsNotHealthyThoughItIsReady(t *testing.T) {
	p := &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}}
	p.DeletionTimestamp = &metav1.Time{Time: startTime}
	if state := convertPod(p).state; state != ebbv1.AllocState_ALLOC_STATE_STOPPING {
		t.Errorf("it is %s", state)
	}
}

func TestAPodThatIsDeletedBeforeItHasFinishedWasNotSeenToExit(t *testing.T) {
	m := withNode()
	forced, finished := healthyPod("forced", ref{}), healthyPod("finished", ref{})
	finished.finished = true
	m.putPod(forced, true)
	m.putPod(finished, true)
	r := flushed(m, 0)
	if !slices.Equal(r.DeletedAllocs, []string{"forced"}) || len(r.Allocs) != 1 || r.Allocs[0].State != ebbv1.AllocState_ALLOC_STATE_EXITED {
		t.Errorf("got %+v", r)
	}
}

func TestAPodSeenBeforeItsReplicaSetJoinsTheJobAboveItLater(t *testing.T) {
	m := withNode()
	version, top := ref{kind: replicaSet, uid: "rs"}, ref{kind: "rollout", uid: "top"}
	m.putPod(healthyPod("p", version), false)
	flushed(m, 0)
	m.putController(&controller{ref: version, parent: top, replicas: 2}, false)
	m.putController(&controller{ref: ref{kind: replicaSet, uid: "rs2"}, parent: top, replicas: 1}, false)
	r := flushed(m, 0)
	wantCount(t, r, "top", 3)
	if r.Allocs[0].JobId != "top" || !slices.Contains(r.DeletedJobs, "rs") {
		t.Errorf("got %+v", r)
	}
}

func TestACustomControllersCountFallsOnlyAfterAWhile(t *testing.T) {
	m, owner := withNode(), ref{kind: "cluster", uid: "c"}
	m.putPod(healthyPod("a", owner), false)
	m.putPod(healthyPod("b", owner), false)
	flushed(m, 0)
	m.putPod(healthyPod("a", owner), true)
	wantCount(t, flushed(m, time.Second), "c", 2)
	wantCount(t, flushed(m, time.Second+peakRetention), "c", 1)
}

func TestACustomControllersCountOutlastsTheWatch(t *testing.T) {
	stored, d := state.NewMirror(), &Driver{watched: &watchState{}}
	stored.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: &ebbv1.Job{Id: "c", Count: 2}}})
	driver.Driver(d).(driver.Resumer).Resume("kubernetes", stored)
	m := newModel(d.watched.storedCounts)
	m.putPod(healthyPod("b", ref{kind: "cluster", uid: "c"}), false)
	wantCount(t, flushed(m, 0), "c", 2)
}

func TestAnEmptySelectorTakesEveryPodAndAMissingOneNone(t *testing.T) {
	m := withNode()
	m.putPod(healthyPod("p", ref{kind: barePod, uid: "p"}), false)
	for _, c := range []struct {
		selector *metav1.LabelSelector
		budgets  int
	}{{&metav1.LabelSelector{}, 1}, {nil, 0}} {
		pdb := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{UID: "b", Namespace: "ns"}}
		pdb.Spec.Selector = c.selector
		m.putBudget(convertBudget(pdb), false)
		if r := flushed(m, 0); len(r.Allocs) != 1 || len(r.Allocs[0].BudgetIds) != c.budgets {
			t.Errorf("with the selector %v, got %v", c.selector, r.Allocs)
		}
	}
}

func TestABudgetSelectsByEveryKindOfRequirement(t *testing.T) {
	m, p := withNode(), healthyPod("p", ref{kind: barePod, uid: "p"})
	p.labels = map[string]string{"app": "web", "tier": "front"}
	m.putPod(p, false)
	// Each selector replaces the one before it.
	for _, c := range []struct {
		selector string
		budgets  int
	}{
		{"matchLabels: {app: web}", 1},
		{"matchLabels: {app: web, tier: back}", 0},
		{"matchLabels: {tier: front}", 1},
		{"matchExpressions: [{key: app, operator: In, values: [db, web]}]", 1},
		{"matchExpressions: [{key: app, operator: NotIn, values: [db]}]", 1},
		{"matchExpressions: [{key: app, operator: Exists}, {key: tier, operator: In, values: [front]}]", 1},
	} {
		m.putBudget(convertBudget(object[policyv1.PodDisruptionBudget](t, "{metadata: {uid: b, namespace: ns}, spec: {selector: {"+c.selector+"}}}")), false)
		if r := flushed(m, 0); len(r.Allocs) != 1 || len(r.Allocs[0].BudgetIds) != c.budgets {
			t.Errorf("with %s, got %v", c.selector, r.Allocs)
		}
	}
}

func TestPodsOfOneControllerKeepWhatDiffers(t *testing.T) {
	s := &session{}
	for _, cpu := range []int64{1, 1, 2} {
		p := s.convertPod(object[corev1.Pod](t, fmt.Sprintf(`{metadata: {labels: {size: "%[1]d"}, ownerReferences: [{uid: rs, kind: ReplicaSet, controller: true}]},
  spec: {containers: [{resources: {requests: {cpu: %[1]d}}}]}}`, cpu)))
		if p.labels["size"] != fmt.Sprint(cpu) || p.usage.requests.of(corev1.ResourceCPU) != 1000*cpu {
			t.Errorf("a pod of size %d has the labels %v and the requests %v", cpu, p.labels, p.usage.requests)
		}
	}
}

func TestABudgetWithAStaleStatusAllowsNoEviction(t *testing.T) {
	pdb := &policyv1.PodDisruptionBudget{Status: policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, DisruptionsAllowed: 1}}
	pdb.Generation = 2
	if record := convertBudget(pdb).record; record.Open || record.Problem != "" {
		t.Errorf("got %v", record)
	}
	pdb.Status.ObservedGeneration = 2
	if record := convertBudget(pdb).record; !record.Open {
		t.Errorf("once the status is current, got %v", record)
	}
}

func TestEarlyReplacementsAndCompletedPodsDoNotRaiseACustomCount(t *testing.T) {
	m, owner := withNode(), ref{kind: "machine", uid: "c"}
	m.putNode(&ebbv1.Node{Id: "n", Name: "n1", Cordoned: true}, false)
	source, target := healthyPod("source", owner), healthyPod("target", owner)
	m.putPod(source, false)
	flushed(m, 0)
	target.node = "n2"
	m.putPod(target, false)
	wantCount(t, flushed(m, 0), "c", 1)

	complete := func(p *pod) {
		m.putPod(&pod{uid: p.uid, owner: owner, state: ebbv1.AllocState_ALLOC_STATE_EXITED, completed: true}, false)
	}
	complete(source)
	wantCount(t, flushed(m, 0), "c", 1)
	other := healthyPod("other", owner)
	other.node = "n2"
	m.putPod(other, false)
	wantCount(t, flushed(m, 0), "c", 2)
	complete(other)
	wantCount(t, flushed(m, 0), "c", 1)
}

func TestKarpentersDurationProtectsAPodForThatLongAfterItsStart(t *testing.T) {
	m := withNode()
	p := object[corev1.Pod](t, `{metadata: {uid: p, annotations: {karpenter.sh/do-not-disrupt: 30m}}, spec: {nodeName: n1}}`)
	p.Status.StartTime = &metav1.Time{Time: startTime}
	converted := healthyPod("p", ref{kind: replicaSet, uid: "rs"})
	converted.protect(p, defaultProtection)
	m.putPod(converted, false)
	if guards := flushed(m, 29*time.Minute).Allocs[0].Guards; len(guards) != 1 {
		t.Errorf("before the end, the guards are %v", guards)
	}
	if r := flushed(m, 30*time.Minute); len(r.Allocs) != 1 || len(r.Allocs[0].Guards) != 0 {
		t.Errorf("at the end, got %v", r.Allocs)
	}
}

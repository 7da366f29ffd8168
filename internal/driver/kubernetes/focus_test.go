package kubernetes

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func wantIDs[T interface{ GetId() string }](t *testing.T, records []T, want ...string) {
	t.Helper()
	var got []string
	for _, record := range records {
		got = append(got, record.GetId())
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFocusReportsAllThatTheNodesPodsDependOn(t *testing.T) {
	m := withNode()
	m.putNode(&ebbv1.Node{Id: "other", Name: "n2"}, false)
	run := func(k kind, name, node, tier string) {
		owner := ref{kind: k, uid: name, namespace: "ns"}
		if k == statefulSet {
			m.putController(&controller{ref: owner, replicas: 2}, false)
		}
		p := healthyPod(name+"@"+node, owner)
		p.node, p.labels, p.partOfEbb = node, map[string]string{"tier": tier}, name == "ebb"
		m.putPod(p, false)
	}
	for _, tier := range []string{"front", "back"} {
		m.putBudget(&budget{namespace: "ns", selector: labels.SelectorFromSet(labels.Set{"tier": tier}), record: &ebbv1.Budget{Id: tier}}, false)
	}
	for _, node := range []string{"n1", "n2"} {
		run(statefulSet, "web", node, "front")
		run(daemonSet, "logs", node, "")
	}
	run(statefulSet, "api", "n2", "front")
	run(statefulSet, "db", "n2", "back")
	run(statefulSet, "ebb", "n2", "")
	run(statefulSet, "left", "n2", "")
	run("operator", "custom", "n2", "")

	m.scope = newScope(m, &driver.Focus{Names: []string{"node/n1"}, JobIDs: []string{"left"}})
	r := flushed(m, 0)
	wantIDs(t, r.Allocs, "api@n2", "ebb@n2", "left@n2", "logs@n1", "web@n1", "web@n2")
	wantIDs(t, r.Jobs, "api", "custom", "ebb", "left", "logs", "web")
	wantIDs(t, r.Budgets, "front")

	// A new workload joins a budget in the focus, and another comes to the node.
	run(statefulSet, "admin", "n2", "front")
	run(statefulSet, "db", "n1", "back")
	run(statefulSet, "mail", "n2", "")
	r = flushed(m, 0)
	wantIDs(t, r.Allocs, "admin@n2", "db@n1", "db@n2")
	wantIDs(t, r.Jobs, "admin", "db")
	wantIDs(t, r.Budgets, "back")
}

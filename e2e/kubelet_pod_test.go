//go:build realcluster && realkubelet

package e2e

import (
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/testenv"
)

// webDeployment is a Deployment that a real kubelet can run.
func webDeployment(w testenv.Workload, replicas int) *appsv1.Deployment {
	template := testenv.WebTemplate(w)
	return &appsv1.Deployment{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: metav1.ObjectMeta{Name: w.Name},
		Spec: appsv1.DeploymentSpec{Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}
}

// runningContainers asks a guest's containerd, and not the API server, how many containers run there.
func runningContainers(g *testenv.Guest) int {
	return strings.Count(g.Run("ctr --namespace k8s.io tasks list"), "RUNNING")
}

func ebbInAPodDrainsAnotherNodeAndItsOwn(t *testing.T, c *testenv.GuestCluster) {
	history, earlier := c.History(), len(c.Audit.Requests())
	ebb := func(args ...string) *testenv.Process {
		return c.StartKubectl(append([]string{"-n", "ebb", "exec", "ebb-0", "--", "ebb"}, args...)...)
	}
	wantNode := func(node string, wantCordoned bool, want ...string) {
		t.Helper()
		cordoned, live := c.Inspect(node)
		equal(t, "the cordon of "+node, cordoned, wantCordoned)
		equal(t, "what runs on "+node, live, want)
	}
	awaitCompleted := func(node string) {
		t.Helper()
		testenv.Await(t, "the end of the drain of "+node, func() bool {
			condition := c.Kubectl("get", "node", node, "-o", `jsonpath={.status.conditions[?(@.type=="DrainScheduled")].message}`)
			if strings.Contains(condition, "Failed") {
				t.Fatalf("the condition of %s says: %s", node, condition)
			}
			return strings.Contains(condition, "Completed")
		})
	}
	defer func() {
		if t.Failed() {
			t.Log(c.Kubectl("-n", "ebb", "describe", "pod/ebb-0"))
			t.Log(c.Kubectl("-n", "ebb", "logs", "ebb-0"))
		}
	}()
	c.Import(testenv.EbbImage(t))
	c.AddVolume("state")
	c.Cordon("n1", true)
	c.Kubectl("apply", "-k", testenv.Source("deploy/kubernetes"))
	history.AwaitLive("ebb", "n2", 1)
	c.Cordon("n1", false)
	c.Cordon("n2", true)
	c.ApplyObject(webDeployment(web, 2))
	history.AwaitHealthy("web", 2)
	history.AwaitHealthy("ebb", 1)
	c.Cordon("n2", false)
	wantNode("n1", false, "web", "web")
	equal(t, "the containers on n1, with a sandbox for each pod", runningContainers(c.Guests[0]), 4)

	ebb("drain", "n1").Exits(0)
	wantNode("n1", true)
	wantNode("n2", false, "ebb", "web", "web")
	equal(t, "the containers on n1", runningContainers(c.Guests[0]), 0)
	ebb("restore", "n1").Exits(0)
	wantNode("n1", false)

	// This drain evicts ebb. Only the state on its volume lets the next pod finish it.
	ebb("drain", "n2", "--detach").Exits(0)
	history.AwaitLive("web", "n2", 0)
	history.AwaitLive("ebb", "n1", 1)
	history.AwaitHealthy("ebb", 1)
	awaitCompleted("n2")
	wantNode("n2", true)
	wantNode("n1", false, "ebb", "web", "web")
	equal(t, "the containers on n2", runningContainers(c.Guests[1]), 0)
	equal(t, "what was beside ebb when it was evicted", history.Stops("ebb")[0].OthersOnNode, nil)

	fewest, _ := history.Extremes("web", 2)
	equal(t, "the fewest healthy pods of web", fewest, 1)
	equal(t, "the restarts of ebb's container", c.Kubectl("-n", "ebb", "get", "pod/ebb-0", "-o", "jsonpath={.status.containerStatuses[0].restartCount}"), "0")
	evicted := map[string]bool{}
	for _, r := range c.Audit.Requests()[earlier:] {
		if r.ObjectRef.Subresource == "eviction" && r.ResponseStatus.Code == http.StatusCreated {
			evicted[r.ObjectRef.Name] = true
		}
		if r.ResponseStatus.Code == http.StatusForbidden {
			t.Errorf("ebb may not %s %+v", r.Verb, r.ObjectRef)
		}
	}
	equal(t, "the pods that ebb's service account evicted", len(evicted), 5)
}

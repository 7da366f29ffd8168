//go:build realcluster && realkubelet

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/testenv"
)

const (
	// preStopSeconds is the time that kube-proxy has to stop using a pod before the pod gets SIGTERM.
	preStopSeconds = 10
	// A pod takes longer than that to start, so a replacement that starts at the eviction is too late.
	serviceStartDelay = 15 * time.Second
	servicePort       = 30080
)

// aDrainLosesNoRequests counts the requests that fail, from before a drain until every replacement has answered.
// The client calls the Service's NodePort on each node in turn.
func aDrainLosesNoRequests(t *testing.T, cluster *testenv.GuestCluster) {
	kubectl := func(_ *testing.T, c *testenv.GuestCluster) *testenv.Process { return c.StartKubectl("drain", "n1") }
	ebb := func(flags ...string) func(*testing.T, *testenv.GuestCluster) *testenv.Process {
		return func(t *testing.T, c *testenv.GuestCluster) *testenv.Process {
			return testenv.NewEbb(t).RunWith(c.Env, append([]string{"drain", "n1", "--cluster", "kubernetes"}, flags...)...)
		}
	}
	applyService(cluster)
	for _, test := range []struct {
		name     string
		replicas int
		budget   string
		drain    func(*testing.T, *testenv.GuestCluster) *testenv.Process
		loses    bool
	}{
		{name: "one replica, kubectl", replicas: 1, drain: kubectl, loses: true},
		{name: "one replica, ebb", replicas: 1, drain: ebb(), loses: true},
		{name: "one replica, ebb --surge", replicas: 1, drain: ebb("--surge")},
		{name: "three replicas, kubectl", replicas: 3, drain: kubectl, loses: true},
		{name: "three replicas with a budget, kubectl", replicas: 3, budget: "maxUnavailable: 1", drain: kubectl},
		{name: "three replicas, ebb", replicas: 3, drain: ebb()},
		{name: "three replicas, ebb --surge", replicas: 3, drain: ebb("--surge")},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := cluster.For(t)
			urls := runService(t, c, test.replicas)
			if test.budget != "" {
				c.Budget("shop", test.budget, "shop")
			}

			traffic := testenv.StartTraffic(t, urls...)
			awaitAnswers(t, traffic, podsOn(t, c, "n1"))
			drain := test.drain(t, c)
			for left := test.replicas - 1; left >= 0; left-- {
				testenv.Await(t, fmt.Sprint(left, " pods on n1"), func() bool { return len(podsOn(t, c, "n1")) <= left })
			}
			drain.Exits(0)
			c.History().AwaitHealthy("shop", test.replicas)
			moved := podsOn(t, c, "n2")
			equal(t, "the pods on n2", len(moved), test.replicas)
			awaitAnswers(t, traffic, moved)
			responses := traffic.Stop()

			var failures []testenv.Response
			var slowest time.Duration
			for _, r := range responses {
				if r.Err != nil {
					failures = append(failures, r)
				} else {
					slowest = max(slowest, r.Took)
				}
			}
			t.Logf("%d of %d requests failed; the slowest answer took %s", len(failures), len(responses), slowest.Round(time.Millisecond))
			if test.loses && len(failures) == 0 {
				t.Error("no request failed, so this test would not notice an outage")
			}
			if !test.loses {
				for _, r := range failures[:min(len(failures), 10)] {
					t.Errorf("the request sent at %s failed: %v", r.Sent.Format(time.StampMilli), r.Err)
				}
			}
		})
	}
}

func applyService(c *testenv.GuestCluster) {
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: shop},
		spec: {type: NodePort, selector: {app: shop}, ports: [{port: %d, nodePort: %d}]}}`, testenv.WebPort, servicePort))
}

// runService starts the pods of the Service shop on n1. It returns the Service's URL on each node, once each of those answers.
func runService(t *testing.T, c *testenv.GuestCluster, replicas int) (urls []string) {
	t.Helper()
	d := webDeployment(testenv.Workload{Name: "shop", StartDelay: serviceStartDelay}, replicas)
	sleepBeforeStop(&d.Spec.Template.Spec, preStopSeconds)
	c.Cordon("n2", true)
	c.ApplyObject(d)
	c.History().AwaitHealthy("shop", replicas)
	c.Cordon("n2", false)
	pods := podsOn(t, c, "n1")
	equal(t, "the pods on n1", len(pods), replicas)
	for _, g := range c.Guests {
		url := fmt.Sprintf("http://%s:%d", g.Address, servicePort)
		for _, pod := range pods {
			testenv.Await(t, "an answer from "+pod+" at "+url, func() bool { return testenv.Fetch(t.Context(), url).Pod == pod })
		}
		urls = append(urls, url)
	}
	return urls
}

func sleepBeforeStop(spec *corev1.PodSpec, seconds int64) {
	spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}}
}

func podsOn(t *testing.T, c *testenv.GuestCluster, node string) (names []string) {
	t.Helper()
	pods, err := c.API.Pods("default").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	testenv.Check(t, err)
	for _, pod := range pods.Items {
		names = append(names, pod.Name)
	}
	return names
}

// wantNoFailures stops the traffic, and checks that every request was answered.
func wantNoFailures(t *testing.T, traffic *testenv.Traffic) {
	t.Helper()
	responses := traffic.Stop()
	failures := slices.DeleteFunc(slices.Clone(responses), func(r testenv.Response) bool { return r.Err == nil })
	t.Logf("%d of %d requests failed", len(failures), len(responses))
	for _, r := range failures[:min(len(failures), 10)] {
		t.Errorf("the request sent at %s failed: %v", r.Sent.Format(time.StampMilli), r.Err)
	}
}

// awaitAnswers waits until each of the pods has answered a request, and the last 20 requests have all had answers.
func awaitAnswers(t *testing.T, traffic *testenv.Traffic, pods []string) {
	t.Helper()
	const steady = 20
	for _, pod := range pods {
		testenv.Await(t, "an answer from "+pod, func() bool {
			return slices.ContainsFunc(traffic.Responses(), func(r testenv.Response) bool { return r.Pod == pod })
		})
	}
	testenv.Await(t, "steady answers", func() bool {
		responses := traffic.Responses()
		return len(responses) >= steady && !slices.ContainsFunc(responses[len(responses)-steady:], func(r testenv.Response) bool { return r.Err != nil })
	})
}

//go:build realcluster && realkubelet

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/testenv"
)

// release is the chart, installed on guests.
type release struct {
	t *testing.T
	*testenv.GuestCluster
}

// install installs or upgrades the chart with the agent, and waits until every pod is up to date and ready. node is server.node, and values has the rest.
func (r release) install(node, values string) {
	r.t.Helper()
	// An emulated CPU is so slow that ebb needs a large share of it to renew its leases.
	r.InstallChart(fmt.Sprintf(`{image: {name: ebb, pullPolicy: Never}, agent: {enabled: true, period: 5s, before: %q, verify: %q},
		server: {node: %q, resources: {requests: {cpu: 700m}}, env: [{name: GOGC, value: "400"}]}, %s}`, leaveBalancer, joinBalancer, node, values)).Exits(0).HideOutput()
	rollout := r.StartKubectl("-n", "ebb", "rollout", "status", "statefulsets,daemonsets")
	r.Guests[0].Await("the chart's pods", rollout.Exited)
	rollout.Exits(0).HideOutput()
}

func (r release) ebb(args ...string) string {
	r.t.Helper()
	return r.Kubectl(append([]string{"-n", "ebb", "exec", "service/ebb", "--", "ebb"}, args...)...)
}

// server returns ebb's container, and the guest that runs it.
func (r release) server() (container corev1.ContainerStatus, guest *testenv.Guest) {
	r.t.Helper()
	r.Guests[0].Await("ebb's container to run", func() bool {
		pods, err := r.API.Pods("ebb").List(r.t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=ebb", FieldSelector: "status.phase=Running"})
		if testenv.Check(r.t, err); len(pods.Items) != 1 {
			return false
		}
		container, guest = pods.Items[0].Status.ContainerStatuses[0], r.Guests[slices.Index(r.Nodes, pods.Items[0].Spec.NodeName)]
		return container.State.Running != nil
	})
	return container, guest
}

// killServer ends the process that has the coordinator, the bridge and NATS.
func (r release) killServer() {
	r.t.Helper()
	container, guest := r.server()
	guest.Run("ctr --namespace k8s.io tasks kill --signal KILL " + strings.TrimPrefix(container.ContainerID, "containerd://"))
	r.t.Log("killed ebb on", guest.Name)
}

func (r release) showOnFailure() {
	if r.t.Failed() {
		r.t.Log(r.Kubectl("get", "pods,nodes", "--all-namespaces", "-o", "wide"), r.Kubectl("-n", "ebb", "get", "events"))
		logs := r.StartKubectl("-n", "ebb", "logs", "--prefix", "--tail", "60", "-l", "app.kubernetes.io/name").HideOutput()
		testenv.Await(r.t, "the logs", logs.Exited)
		r.t.Log(logs.Stdout())
	}
}

func TestRealKubeletWithTheChart(t *testing.T) {
	const replicas = 3
	c := testenv.NewGuestCluster(t, testenv.KubernetesOptions{Nodes: 3, NoRBAC: true})
	r, history := release{t, c}, c.History()
	defer r.showOnFailure()
	awaitShop := func() {
		c.Guests[0].Await("the pods of shop", func() bool { return history.Healthy("shop") == replicas })
	}
	c.Import(testenv.EbbImage(t))
	for _, g := range c.Guests {
		// By default the kubelet and containerd together may take most of a busy CPU from the pods.
		g.Run("systemctl set-property system.slice CPUWeight=20")
	}
	c.AddVolume("state")
	applyService(c)
	shop := webDeployment(testenv.Workload{Name: "shop", StartDelay: serviceStartDelay}, replicas)
	sleepBeforeStop(&shop.Spec.Template.Spec, preStopSeconds)
	shop.Spec.Template.Spec.Containers[0].ReadinessProbe.PeriodSeconds = 5
	shop.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("80m")}
	c.ApplyObject(shop)
	awaitShop()
	r.install("", "policy: {}")
	password := r.ebb("password", "requester")
	for i, url := range balanced(c.Guests) {
		equal(t, "the pods of shop on "+c.Nodes[i], len(podsOn(t, c, c.Nodes[i])), 1)
		testenv.Await(t, "an answer at "+url, func() bool { return testenv.Fetch(t.Context(), url).Err == nil })
	}
	traffic := testenv.StartBalancedTraffic(t, func() []string { return balanced(c.Guests) })

	// All three guests ask for a reboot. ebb is killed during the first drain, and during the second reboot.
	judge := newRebootJudge(t, c, c.Guests, "ebb-agent")
	for _, g := range c.Guests {
		g.Run(touchSentinel)
	}
	c.Guests[0].Await("the first eviction", func() bool { return len(history.Stops("shop")) > 0 })
	r.killServer()
	judge.awaitReboot()
	judge.awaitReboot()
	r.killServer()
	judge.awaitReboot()
	judge.wantEachOnce()
	awaitShop()
	equal(t, "the nodes in the load balancer", len(balanced(c.Guests)), len(c.Guests))
	awaitAnswers(t, traffic, slices.Concat(podsOn(t, c, "n1"), podsOn(t, c, "n2"), podsOn(t, c, "n3")))
	wantNoFailures(t, traffic)
	fewest, _ := history.Extremes("shop", replicas)
	equal(t, "the fewest healthy pods of shop", fewest, replicas-1)
	equal(t, "whether ebb has evicted its own pod", len(history.Stops("ebb")) > 0, true)
	t.Log(r.ebb("report", "ebb-agent"))

	// An upgrade replaces every pod: it turns TLS on, and keeps ebb on one node.
	_, home := r.server()
	files := testenv.NewEbb(t)
	writeCertificate(t, files, "ebb.ebb.svc")
	c.Kubectl("-n", "ebb", "create", "secret", "generic", "tls",
		"--from-file=ca.crt="+files.Path("cert.pem"), "--from-file=tls.crt="+files.Path("cert.pem"), "--from-file=tls.key="+files.Path("key.pem"))
	r.install(home.Name, "tlsSecret: tls")
	equal(t, "whether the password is the same", r.ebb("password", "requester") == password, true)

	// ebb still knows that this node has rebooted within the hour. Only a new policy lets it reboot again, with ebb on it.
	judge = newRebootJudge(t, c, []*testenv.Guest{home}, "ebb", "ebb-agent")
	before, _ := r.server()
	home.Run(touchSentinel)
	home.Await("the reboot to wait", func() bool { return strings.Contains(r.ebb("status"), "min_interval") })
	r.install(home.Name, "tlsSecret: tls, policy: {reboots: {min_interval: 1s}}")
	home.Await("the cordon", func() bool {
		cordoned, _ := c.Inspect(home.Name)
		return cordoned
	})
	after, _ := r.server()
	equal(t, "ebb's container after the change of policy", after.ContainerID, before.ContainerID)
	judge.awaitReboot()
	judge.wantEachOnce()
	wantNothingForbidden(t, c.Kubernetes)
}

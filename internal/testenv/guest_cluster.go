//go:build realcluster && realkubelet

package testenv

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These paths are within the control plane's directory.
const (
	mountDir = "mount"
	sshKey   = "ssh-key"
)

// corefile has CoreDNS answer for Services, and forward nothing.
const corefile = `cluster.local {
  bind %s
  kubernetes {
    kubeconfig admin.json testenv
  }
}`

// GuestCluster is a control plane whose nodes are guests with real kubelets. Break, Finish and SetWaiting
// control the stand-in kubelet, and must not be called on it. Its pods need images: see WebTemplate.
type GuestCluster struct {
	*Kubernetes
	// Guests has the guest of each of Nodes, in the same order.
	Guests []*Guest
}

// NewGuestCluster returns once every node is schedulable. The cluster has two nodes unless the options say otherwise. A process can have one
// such cluster at a time.
func NewGuestCluster(tb testing.TB, options KubernetesOptions) *GuestCluster {
	tb.Helper()
	options.Nodes = cmp.Or(options.Nodes, 2)
	createBridge(tb, options.Nodes)
	// Pods find the API server by its Service. The server finds kubelets by address, since DNS has only the names of Services.
	options.ServerFlags = append([]string{
		"--endpoint-reconciler-type=lease", "--kubelet-preferred-address-types=InternalIP",
		"--authorization-mode=Node", "--enable-admission-plugins=NodeRestriction",
	}, options.ServerFlags...)
	users := []user{{"system:kube-proxy", "system:kube-proxy", filepath.Join(mountDir, "kube-proxy.json")}}
	for i := range options.Nodes {
		users = append(users, user{"system:node:" + nodeName(i), "system:nodes", filepath.Join(mountDir, nodeName(i)+"-kubelet.json")})
	}
	c := &GuestCluster{Kubernetes: startControlPlane(tb, options, controlPlaneOptions{host: bridgeAddress, users: users})}
	c.recordHistory(func(*corev1.Pod) {})
	c.plane.write("Corefile", fmt.Sprintf(corefile, bridgeAddress))
	c.plane.start("coredns")

	copyToMount(tb, c.Dir, "certs/apiserver.crt")
	c.Guests = startGuests(tb, c.Dir, c.Nodes, "")
	images := []Image{programImage(tb, "pause"), programImage(tb, webImage)}
	for _, g := range c.Guests {
		g.AwaitBoot("")
	}
	c.Import(images...)
	for _, g := range c.Guests {
		c.AwaitReady(g)
	}
	c.awaitNodes()
	return c
}

// For returns the cluster for a subtest, so that subtests can share one boot. It removes the workloads and
// cordons that earlier subtests have left, and starts a new history.
func (c *GuestCluster) For(tb testing.TB) *GuestCluster {
	tb.Helper()
	k := *c.Kubernetes
	k.tb, k.plane.tb, k.Audit.tb, k.history = tb, tb, tb, newHistory(tb)
	sub := &GuestCluster{Kubernetes: &k}
	for _, g := range c.Guests {
		guest := *g
		guest.tb = tb
		sub.Guests = append(sub.Guests, &guest)
	}
	k.Kubectl("delete", "deployments,statefulsets,daemonsets,jobs,poddisruptionbudgets,pods", "--all", "--all-namespaces", "--wait=false")
	Await(tb, "the pods of earlier subtests to go", func() bool {
		pods, err := k.API.Pods("").List(tb.Context(), metav1.ListOptions{})
		return err == nil && len(pods.Items) == 0
	})
	for _, node := range k.Nodes {
		k.Cordon(node, false)
	}
	k.recordHistory(func(*corev1.Pod) {})
	return sub
}

// Import adds images to the containerd of every guest.
func (c *GuestCluster) Import(images ...Image) {
	c.tb.Helper()
	for _, image := range images {
		file := image.Name + ".tar"
		c.plane.write(filepath.Join(mountDir, file), string(image.archive(c.tb)))
		var imports []*Process
		for _, g := range c.Guests {
			imports = append(imports, g.Start("ctr --namespace k8s.io images import "+filepath.Join(SharedMount, file)))
		}
		for i, p := range imports {
			c.Guests[i].Await("the import of "+file, p.Exited)
			p.Exits(0).HideOutput()
		}
	}
}

// AddVolume adds a PersistentVolume of 2Gi that every node can mount. It is a directory of the host.
func (c *GuestCluster) AddVolume(name string) {
	c.tb.Helper()
	Check(c.tb, os.Mkdir(filepath.Join(c.Dir, mountDir, name), 0o755))
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {
		capacity: {storage: 2Gi}, accessModes: [ReadWriteOnce], local: {path: %s},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}}}`,
		name, filepath.Join(SharedMount, name)))
}

// AwaitReady waits until a guest's node is Ready, and its kubelet has reported the current boot.
func (c *GuestCluster) AwaitReady(g *Guest) {
	c.tb.Helper()
	boot := g.BootID()
	g.Await("its node to be Ready", func() bool {
		n, err := c.API.Nodes().Get(c.tb.Context(), g.Name, metav1.GetOptions{})
		return err == nil && n.Status.NodeInfo.BootID == boot && slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	})
}

//go:build realcluster

package testenv

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
)

// Kubernetes is a real control plane.
type Kubernetes struct {
	tb testing.TB
	// Dir is the directory that the control plane runs in. It has the kubeconfigs admin.json and ebb.json.
	Dir string
	// Audit shows what ebb asked the API server for.
	Audit AuditLog
	// API is a client with admin rights.
	API *corev1.CoreV1Client
	// Policy is an admin client for budgets and evictions.
	Policy *policyv1.PolicyV1Client
	// Env has the variables with which ebb connects to the cluster, as the service account of deploy/kubernetes.
	Env []string
	// Nodes is the names of its nodes.
	Nodes []string

	plane   controlPlane
	kubelet *kubelet
	history *History
}

// KubernetesOptions sizes a control plane.
type KubernetesOptions struct {
	// Nodes is the number of nodes, which are named from n1 on. The default is len(Nodes).
	Nodes int
	// BackgroundNodes adds nodes with PodsPerNode pods each, which never change. Only the clients of ebb.json see them.
	BackgroundNodes int
	// DefaultRateLimits leaves the scheduler and the controllers with their default limits on API calls.
	DefaultRateLimits bool
	// ServerFlags are appended to the flags of kube-apiserver, which runs in Dir.
	ServerFlags []string
	// AuditPodDeletions adds every client's pod deletions to the audit log, for AuditLog.PodDeleters. AuditLog.Requests then includes them too.
	AuditPodDeletions bool
	// NoRBAC leaves out ebb's namespace, service account and permissions, for a test that installs the chart. Env works after IssueToken.
	NoRBAC bool
}

// NewKubernetes starts a control plane on loopback, and returns once every node is schedulable. A stand-in kubelet acts for each node, and
// runs no containers.
func NewKubernetes(tb testing.TB, options KubernetesOptions) *Kubernetes {
	tb.Helper()
	// The stand-in sends no heartbeats. The long grace period keeps the controller from marking its nodes as down.
	k := startControlPlane(tb, options, controlPlaneOptions{host: "127.0.0.1", controllerFlags: "--node-monitor-grace-period 24h"})
	k.kubelet = startKubelet(k)
	k.awaitNodes()
	return k
}

// controlPlaneOptions is what depends on the kind of kubelet.
type controlPlaneOptions struct {
	host, controllerFlags string
	// users each get a token, and a kubeconfig in Dir.
	users []user
}

type user struct{ name, group, kubeconfig string }

// startControlPlane returns a cluster that has no nodes yet.
func startControlPlane(tb testing.TB, options KubernetesOptions, plane controlPlaneOptions) *Kubernetes {
	tb.Helper()
	dir := shortDir(tb)
	k := &Kubernetes{
		tb: tb, Dir: dir, Audit: AuditLog{tb, filepath.Join(dir, "audit.log")}, history: newHistory(tb),
		plane: controlPlane{tb: tb, dir: dir, host: plane.host, port: FreePort(tb), etcdPort: FreePort(tb), serverFlags: options.ServerFlags},
	}
	k.Nodes = nodeNames(options.Nodes)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Check(tb, err)
	k.plane.write("sa.key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	var tokens strings.Builder
	for _, u := range append(plane.users, user{"admin", "system:masters", "admin.json"}) {
		token := rand.Text()
		fmt.Fprintf(&tokens, "%s,%s,%[2]s,%s\n", token, u.name, u.group)
		k.plane.writeKubeconfig(u.kubeconfig, token)
	}
	k.plane.write("tokens.csv", tokens.String())
	var moreRules string
	if options.AuditPodDeletions {
		moreRules = auditPodDeletions
	}
	k.plane.write("audit.json", fmt.Sprintf(auditPolicy, moreRules))

	var etcdFlags string
	if options.BackgroundNodes > 0 {
		etcdFlags = backgroundEtcdFlags
	}
	client, peer := "http://"+loopback(k.plane.etcdPort), "http://"+loopback(FreePort(tb))
	k.plane.start("etcd --data-dir etcd --listen-client-urls %[1]s --advertise-client-urls %[1]s --listen-peer-urls %[2]s "+
		"--initial-advertise-peer-urls %[2]s --initial-cluster default=%[2]s %s", client, peer, etcdFlags).Says("ready to serve client requests")
	if options.BackgroundNodes > 0 {
		k.plane.storeBackground(options.BackgroundNodes)
	}
	if k.plane.startServer(); options.BackgroundNodes > 0 {
		k.plane.hideBackground()
	}
	k.API, k.Policy = corev1.NewForConfigOrDie(k.plane.adminConfig()), policyv1.NewForConfigOrDie(k.plane.adminConfig())
	flags := "--kubeconfig admin.json --bind-address 127.0.0.1 --secure-port 0 --leader-elect=false"
	if !options.DefaultRateLimits {
		flags += " --kube-api-qps 200 --kube-api-burst 200"
	}
	k.plane.start("kube-scheduler %s", flags)
	k.plane.controllers = k.plane.start("kube-controller-manager %s --root-ca-file certs/apiserver.crt --service-account-private-key-file sa.key "+
		"--flex-volume-plugin-dir flex %s", flags, plane.controllerFlags)
	if !options.NoRBAC {
		k.ApplyRBAC()
		k.IssueToken()
	}
	k.Env = []string{"KUBECONFIG=" + filepath.Join(k.Dir, "ebb.json")}
	return k
}

func (k *Kubernetes) awaitNodes() {
	k.tb.Helper()
	k.plane.controllers.Await("nodes that take work", k.schedulable)
}

// ApplyRBAC makes ebb's service account, and gives it the documented permissions.
func (k *Kubernetes) ApplyRBAC() { k.Kubectl("apply", "-f", Source("deploy/kubernetes/rbac.yaml")) }

// IssueToken writes ebb's kubeconfig, with a new token.
func (k *Kubernetes) IssueToken() {
	k.plane.writeKubeconfig("ebb.json", strings.TrimSpace(k.Kubectl("-n", "ebb", "create", "token", "ebb")))
}

func (k *Kubernetes) schedulable() bool {
	for _, name := range k.Nodes {
		if n, err := k.API.Nodes().Get(k.tb.Context(), name, metav1.GetOptions{}); err != nil || len(n.Spec.Taints) > 0 {
			return false
		}
	}
	_, err := k.API.ServiceAccounts(metav1.NamespaceDefault).Get(k.tb.Context(), "default", metav1.GetOptions{})
	return err == nil
}

// Kubectl runs kubectl as an admin, and returns its output.
func (k *Kubernetes) Kubectl(args ...string) string {
	k.tb.Helper()
	return k.StartKubectl(args...).Exits(0).HideOutput().Stdout()
}

// StartKubectl starts kubectl as an admin.
func (k *Kubernetes) StartKubectl(args ...string) *Process {
	k.tb.Helper()
	return Start(k.tb, k.Dir, []string{"KUBECONFIG=admin.json", "HOME=" + k.Dir}, "kubectl", args...)
}

// Helm starts helm as an admin, in the namespace ebb.
func (k *Kubernetes) Helm(args ...string) *Process {
	k.tb.Helper()
	return Start(k.tb, k.Dir, []string{"KUBECONFIG=admin.json", "HOME=" + k.Dir, "HELM_NAMESPACE=ebb"}, "helm", args...)
}

// InstallChart installs or upgrades the release ebb with these values, which are YAML. It does not wait for the pods.
func (k *Kubernetes) InstallChart(values string) *Process {
	k.tb.Helper()
	k.plane.write("values.yaml", strings.ReplaceAll(values, "\t", " "))
	return k.Helm("upgrade", "--install", "--create-namespace", "ebb", Source("deploy/helm/ebb"), "--values", "values.yaml")
}

// Apply applies objects, each in YAML or JSON.
func (k *Kubernetes) Apply(objects ...string) {
	k.tb.Helper()
	k.plane.write("objects.yaml", "---\n"+strings.ReplaceAll(strings.Join(objects, "\n---\n"), "\t", " "))
	k.Kubectl("apply", "--validate=false", "-f", "objects.yaml")
}

// StartBridge implements Cluster.
func (k *Kubernetes) StartBridge(e *Ebb) *Service {
	return e.Serve(k.Env, "bridge", "--cluster", "kubernetes")
}

// Cordon implements Cluster. It returns once the node's unschedulable taint matches, because the scheduler goes by the taint.
func (k *Kubernetes) Cordon(node string, cordoned bool) {
	k.tb.Helper()
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, cordoned)
	_, err := k.API.Nodes().Patch(k.tb.Context(), node, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: "a-person"})
	Check(k.tb, err)
	Await(k.tb, "the taint of "+node, func() bool {
		n, err := k.API.Nodes().Get(k.tb.Context(), node, metav1.GetOptions{})
		return err == nil && len(n.Spec.Taints) > 0 == cordoned
	})
}

// SetSick implements Cluster.
func (k *Kubernetes) SetSick(node string, sick bool) {
	k.tb.Helper()
	k.Kubectl("patch", "node/"+node, "--subresource", "status", "-p", `{"status": {"conditions": [{"type": "Sick", "status": "`+status(sick)+`"}]}}`)
}

// Reboot implements Cluster, for a node of the stand-in kubelet.
func (k *Kubernetes) Reboot(node string) {
	k.tb.Helper()
	k.Kubectl("patch", "node/"+node, "--subresource", "status", "-p", `{"status": {"nodeInfo": {"bootID": "`+rand.Text()+`"}}}`)
}

// Outage implements Cluster.
func (k *Kubernetes) Outage(during func()) {
	k.tb.Helper()
	k.plane.server.Kill()
	during()
	k.plane.startServer()
}

// Inspect implements Cluster.
func (k *Kubernetes) Inspect(node string) (cordoned bool, workloads []string) {
	k.tb.Helper()
	pods, err := k.API.Pods("").List(k.tb.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	Check(k.tb, err)
	for _, pod := range pods.Items {
		if podState(&pod) != Exited {
			workloads = append(workloads, workloadOf(&pod))
		}
	}
	n, err := k.API.Nodes().Get(k.tb.Context(), node, metav1.GetOptions{})
	Check(k.tb, err)
	return n.Spec.Unschedulable, sorted(workloads)
}

// History implements Cluster.
func (k *Kubernetes) History() *History { return k.history }

//go:build realcluster

package testenv

import (
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Kubernetes is a real control plane.
type Kubernetes struct {
	tb  testing.TB
	dir string
	// API is a client with admin rights.
	API *corev1.CoreV1Client
	// Policy is an admin client for budgets and evictions.
	Policy *policyv1.PolicyV1Client
	// Env has the variables with which ebb connects to the cluster, as the service account of deploy/kubernetes.
	Env []string
	// Nodes is the names of its nodes.
	Nodes []string

	// host is the address that the API server listens on.
	host                string
	port, etcdPort      int
	serverFlags         []string
	server, controllers *Process
	kubelet             *kubelet
	history             *History
}

const kubeconfigFormat = `{"apiVersion": "v1", "kind": "Config", "current-context": "testenv",
 "clusters": [{"name": "testenv", "cluster": {"server": "https://%s:%d", "certificate-authority": "certs/apiserver.crt"}}],
 "users": [{"name": "testenv", "user": {"token": %q}}],
 "contexts": [{"name": "testenv", "context": {"cluster": "testenv", "user": "testenv"}}]}`

// Each of ebb's requests is recorded with its answer, and in full if it changes a pod or a node.
const auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
 "rules": [{"level": "Request", "users": ["system:serviceaccount:ebb:ebb"], "verbs": ["create", "patch", "delete"],
            "resources": [{"group": "", "resources": ["pods", "pods/eviction", "nodes"]}]},
           {"level": "Metadata", "users": ["system:serviceaccount:ebb:ebb"]}%s]}`

const auditPodDeletions = `, {"level": "Metadata", "verbs": ["delete"], "resources": [{"group": "", "resources": ["pods"]}]}`

// KubernetesOptions sizes a control plane.
type KubernetesOptions struct {
	// Nodes is the number of nodes, which are named from n1 on. The default is len(Nodes).
	Nodes int
	// DefaultRateLimits leaves the scheduler and the controllers with their default limits on API calls.
	DefaultRateLimits bool
	// ServerFlags are appended to the flags of kube-apiserver, which runs in Dir.
	ServerFlags []string
	// AuditPodDeletions adds every client's pod deletions to the audit log, for AuditLog.PodDeleters. AuditLog.Requests then includes them too.
	AuditPodDeletions bool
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
	k := &Kubernetes{
		tb: tb, dir: shortDir(tb), history: newHistory(tb),
		host: plane.host, port: FreePort(tb), etcdPort: FreePort(tb), serverFlags: options.ServerFlags,
	}
	for i := range cmp.Or(options.Nodes, len(Nodes)) {
		k.Nodes = append(k.Nodes, nodeName(i))
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Check(tb, err)
	k.write("sa.key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	var tokens strings.Builder
	for _, u := range append(plane.users, user{"admin", "system:masters", "admin.json"}) {
		token := rand.Text()
		fmt.Fprintf(&tokens, "%s,%s,%[2]s,%s\n", token, u.name, u.group)
		k.writeKubeconfig(u.kubeconfig, token)
	}
	k.write("tokens.csv", tokens.String())
	var moreRules string
	if options.AuditPodDeletions {
		moreRules = auditPodDeletions
	}
	k.write("audit.json", fmt.Sprintf(auditPolicy, moreRules))

	client, peer := "http://"+loopback(k.etcdPort), "http://"+loopback(FreePort(tb))
	k.start("etcd --data-dir etcd --listen-client-urls %[1]s --advertise-client-urls %[1]s --listen-peer-urls %[2]s "+
		"--initial-advertise-peer-urls %[2]s --initial-cluster default=%[2]s", client, peer).Says("ready to serve client requests")
	k.startServer()
	flags := "--kubeconfig admin.json --bind-address 127.0.0.1 --secure-port 0 --leader-elect=false"
	if !options.DefaultRateLimits {
		flags += " --kube-api-qps 200 --kube-api-burst 200"
	}
	k.start("kube-scheduler %s", flags)
	k.controllers = k.start("kube-controller-manager %s --root-ca-file certs/apiserver.crt --service-account-private-key-file sa.key "+
		"--flex-volume-plugin-dir flex %s", flags, plane.controllerFlags)
	k.ApplyRBAC()
	k.IssueToken()
	k.Env = []string{"KUBECONFIG=" + filepath.Join(k.dir, "ebb.json")}
	return k
}

func nodeName(index int) string { return fmt.Sprint("n", index+1) }

func (k *Kubernetes) awaitNodes() {
	k.tb.Helper()
	k.controllers.Await("nodes that take work", k.schedulable)
}

// Dir is the directory that the control plane runs in. It has the kubeconfigs admin.json and ebb.json.
func (k *Kubernetes) Dir() string { return k.dir }

// ApplyRBAC makes ebb's service account, and gives it the documented permissions.
func (k *Kubernetes) ApplyRBAC() { k.Kubectl("apply", "-f", Source("deploy/kubernetes/rbac.yaml")) }

// IssueToken writes ebb's kubeconfig, with a new token.
func (k *Kubernetes) IssueToken() {
	k.writeKubeconfig("ebb.json", strings.TrimSpace(k.Kubectl("-n", "ebb", "create", "token", "ebb")))
}

func (k *Kubernetes) writeKubeconfig(name, token string) {
	k.write(name, fmt.Sprintf(kubeconfigFormat, k.host, k.port, token))
}

func (k *Kubernetes) write(name, content string) {
	writeFile(k.tb, filepath.Join(k.dir, name), content)
}

func (k *Kubernetes) start(format string, args ...any) *Process {
	command := strings.Fields(fmt.Sprintf(format, args...))
	return Start(k.tb, k.dir, nil, command[0], command[1:]...)
}

func (k *Kubernetes) startServer() {
	flags := strings.Fields(fmt.Sprintf("--etcd-servers http://%s --bind-address %s --advertise-address %[2]s --secure-port %d "+
		"--cert-dir certs --endpoint-reconciler-type none --profiling=false --authorization-mode RBAC --anonymous-auth=false "+
		"--token-auth-file tokens.csv --service-cluster-ip-range 198.19.0.0/16 --service-account-issuer https://127.0.0.1 "+
		"--service-account-key-file sa.key --service-account-signing-key-file sa.key --audit-policy-file audit.json --audit-log-path audit.log",
		loopback(k.etcdPort), k.host, k.port))
	k.server = Start(k.tb, k.dir, nil, "kube-apiserver", append(flags, k.serverFlags...)...)
	k.server.Await("readiness", func() bool {
		if _, err := os.Stat(filepath.Join(k.dir, "certs", "apiserver.key")); err != nil {
			return false
		}
		if config := k.adminConfig(); k.API == nil {
			k.API, k.Policy = corev1.NewForConfigOrDie(config), policyv1.NewForConfigOrDie(config)
		}
		return k.API.RESTClient().Get().AbsPath("/readyz").Do(k.tb.Context()).Error() == nil
	})
}

func (k *Kubernetes) adminConfig() *rest.Config {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(k.dir, "admin.json"))
	Check(k.tb, err)
	config.QPS = -1
	return config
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
	return Start(k.tb, k.dir, []string{"KUBECONFIG=admin.json", "HOME=" + k.dir}, "kubectl", args...)
}

// Apply applies objects, each in YAML or JSON.
func (k *Kubernetes) Apply(objects ...string) {
	k.tb.Helper()
	k.write("objects.yaml", "---\n"+strings.ReplaceAll(strings.Join(objects, "\n---\n"), "\t", " "))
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

// Outage implements Cluster.
func (k *Kubernetes) Outage(during func()) {
	k.tb.Helper()
	k.server.Kill()
	during()
	k.startServer()
}

// Inspect implements Cluster.
func (k *Kubernetes) Inspect(node string) (cordoned bool, workloads []string) {
	k.tb.Helper()
	pods, err := k.API.Pods("").List(k.tb.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	Check(k.tb, err)
	for _, pod := range pods.Items {
		if podState(&pod) != Exited {
			workloads = append(workloads, pod.Labels[workloadLabel])
		}
	}
	n, err := k.API.Nodes().Get(k.tb.Context(), node, metav1.GetOptions{})
	Check(k.tb, err)
	return n.Spec.Unschedulable, sorted(workloads)
}

// PodDeleters names the programs that have deleted a pod of this name, by their user agents. An eviction is not a deletion.
// It needs AuditPodDeletions.
func (k *Kubernetes) PodDeleters(name string) (programs []string) {
	k.tb.Helper()
	log, err := os.ReadFile(filepath.Join(k.dir, "audit.log"))
	Check(k.tb, err)
	for line := range strings.Lines(string(log)) {
		var r struct {
			Request
			UserAgent string
		}
		if json.Unmarshal([]byte(line), &r) == nil && r.Verb == "delete" && r.ObjectRef.Name == name && r.ResponseStatus.Code == http.StatusOK {
			program, _, _ := strings.Cut(r.UserAgent, "/")
			programs = append(programs, program)
		}
	}
	return slices.Compact(programs)
}

// History implements Cluster.
func (k *Kubernetes) History() *History { return k.history }

//go:build realcluster

package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// controlPlane manages the processes and files of a Kubernetes control plane.
type controlPlane struct {
	tb  testing.TB
	dir string
	// host is the address that the API server listens on.
	host                string
	port, etcdPort      int
	serverFlags         []string
	server, controllers *Process
}

const kubeconfigFormat = `{"apiVersion": "v1", "kind": "Config", "current-context": "testenv",
 "clusters": [{"name": "testenv", "cluster": {"server": "https://%s:%d", "certificate-authority": "certs/apiserver.crt"}}],
 "users": [{"name": "testenv", "user": {"token": %q}}],
 "contexts": [{"name": "testenv", "context": {"cluster": "testenv", "user": "testenv"}}]}`

func (p *controlPlane) writeKubeconfig(name, token string) {
	p.write(name, fmt.Sprintf(kubeconfigFormat, p.host, p.port, token))
}

func (p *controlPlane) write(name, content string) {
	writeFile(p.tb, filepath.Join(p.dir, name), content)
}

func (p *controlPlane) start(format string, args ...any) *Process {
	command := strings.Fields(fmt.Sprintf(format, args...))
	return Start(p.tb, p.dir, nil, command[0], command[1:]...)
}

func (p *controlPlane) startServer() {
	flags := strings.Fields(fmt.Sprintf("--etcd-servers http://%s --bind-address %s --advertise-address %[2]s --secure-port %d "+
		"--cert-dir certs --endpoint-reconciler-type none --profiling=false --allow-privileged --authorization-mode RBAC --anonymous-auth=false "+
		"--token-auth-file tokens.csv --service-cluster-ip-range 198.19.0.0/16 --service-account-issuer https://127.0.0.1 "+
		"--service-account-key-file sa.key --service-account-signing-key-file sa.key --audit-policy-file audit.json --audit-log-path audit.log",
		loopback(p.etcdPort), p.host, p.port))
	// The limit matters only in the largest cluster.
	p.server = Start(p.tb, p.dir, []string{"GOMEMLIMIT=10GiB"}, "kube-apiserver", append(flags, p.serverFlags...)...)
	p.server.Await("readiness", func() bool {
		if _, err := os.Stat(filepath.Join(p.dir, "certs", "apiserver.key")); err != nil {
			return false
		}
		return corev1.NewForConfigOrDie(p.adminConfig()).RESTClient().Get().AbsPath("/readyz").Do(p.tb.Context()).Error() == nil
	})
}

func (p *controlPlane) adminConfig() *rest.Config {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(p.dir, "admin.json"))
	Check(p.tb, err)
	config.QPS = -1
	return config
}

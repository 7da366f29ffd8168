//go:build realcluster

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ebb/ebb/internal/testenv"
)

func TestKubernetesPluginUsesOnlyTheEbbOfItsContext(t *testing.T) {
	t.Parallel()
	// Both clusters have a node n1.
	a, b := testenv.NewKubernetes(t, testenv.KubernetesOptions{Nodes: 1}), testenv.NewKubernetes(t, testenv.KubernetesOptions{Nodes: 1})
	e := testenv.NewEbb(t).With("EBB_SECRETS=" + testenv.Secrets)
	e.Serve(a.Env, "--cluster", "kubernetes").Ready()

	config := clientcmdapi.NewConfig()
	for name, k := range map[string]*testenv.Kubernetes{"a": a, "b": b, "expired": a} {
		own, err := clientcmd.LoadFromFile(filepath.Join(k.Dir, "ebb.json"))
		testenv.Check(t, err)
		testenv.Check(t, clientcmd.ResolveLocalPaths(own))
		current := own.Contexts[own.CurrentContext]
		config.Clusters[name], config.AuthInfos[name] = own.Clusters[current.Cluster], own.AuthInfos[current.AuthInfo]
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	addressOfA, addressOfB := config.Clusters["a"].Server, config.Clusters["b"].Server
	// The operator reaches the first cluster under another name than ebb does.
	config.Clusters["a"].Server, config.Clusters["a"].TLSServerName = strings.Replace(addressOfA, "127.0.0.1", "localhost", 1), "127.0.0.1"
	config.AuthInfos["expired"].Token, config.CurrentContext = "expired", "b"
	testenv.Check(t, clientcmd.WriteToFile(*config, e.Path("config")))
	testenv.Check(t, os.Symlink(testenv.Binary(), e.Path("kubectl-ebb")))
	plain := e.With("KUBECONFIG="+e.Path("config"), "PATH="+e.Path(""))
	kubectl := func(line string) *testenv.Process { return plain.WithProgram("kubectl").Run(strings.Fields(line)...) }
	wantCordons := func(inA, inB bool) {
		t.Helper()
		gotA, _ := a.Inspect("n1")
		gotB, _ := b.Inspect("n1")
		equal(t, "whether n1 is cordoned in each cluster", []bool{gotA, gotB}, []bool{inA, inB})
	}

	kubectl("ebb drain n1").Exits(2).Says("nothing was changed", addressOfA, addressOfB)
	plain.Run("cordon", "n1", "--context", "b").Exits(2).Says(`the context "b"`, addressOfA, addressOfB)
	kubectl("ebb cordon n1 --context expired").Exits(2).Says("refused the credentials", "Plain ebb")
	wantCordons(false, false)

	kubectl("ebb cordon n1 --context a -m disk").Exits(0)
	wantCordons(true, false)
	// Plain ebb talks to the deployed one whatever the current context is, and that ebb has the request.
	plain.Run("status").Exits(0).Says("disk")
	plain.Run("uncordon", "n1", "--context", "a").Exits(0)

	kubectl("ebb cordon n1 --cluster kubernetes").Exits(0)
	wantCordons(false, true)
}

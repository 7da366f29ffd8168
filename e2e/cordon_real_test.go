//go:build realcluster

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/ebb/ebb/internal/testenv"
)

func TestNomadCordonsAndSpeaksOfAllocations(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{})
	home := t.TempDir()
	run := func(line string) *testenv.Process {
		return testenv.Start(t, home, append([]string{"HOME=" + home, "EBB_CLUSTER=nomad"}, nomad.Env...), testenv.Binary(), strings.Fields(line+" --data state")...)
	}
	cordonAndDrain(t, nomad, run, "job default/web", "2 allocations", "nomad node eligibility -enable "+nomad.NodeID("n2"))
	run(`drain --timeout 1m -l Datacenter=="dc1"`).Exits(2).Says("KEY=VALUE", "pool, datacenter")
	run("cordon -l dc=dc1").Exits(2).Says(`none has the key "dc"`, "datacenter")
	equal(t, "the nodes", offered(testenv.NewEbb(t).RunWith(nomad.Env, strings.Fields("__complete drain --cluster nomad --timeout 1m n")...)), []string{"n1", "n2", "n3"})
}

func TestKubernetesAsAKubectlPluginWithTwoContexts(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	home := t.TempDir()
	for _, name := range []string{"kubectl-ebb", "kubectl_complete-ebb"} {
		testenv.Check(t, os.Symlink(testenv.Binary(), filepath.Join(home, name)))
	}
	// The current context has a token that the server refuses, so a command works only if it honours --context.
	config, err := clientcmd.LoadFromFile(filepath.Join(k.Dir, "ebb.json"))
	testenv.Check(t, err)
	testenv.Check(t, clientcmd.ResolveLocalPaths(config))
	current := config.Contexts[config.CurrentContext]
	config.Contexts["prod"] = current.DeepCopy()
	config.AuthInfos["stranger"] = config.AuthInfos[current.AuthInfo].DeepCopy()
	config.AuthInfos["stranger"].Token, current.AuthInfo = "expired", "stranger"
	testenv.Check(t, clientcmd.WriteToFile(*config, filepath.Join(home, "config")))

	kubectl := func(line string) *testenv.Process {
		env := []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none"), "PATH=" + home}
		return testenv.Start(t, home, env, "kubectl", strings.Fields(line)...)
	}
	kubectl("ebb cordon n1 --kubeconfig config").Exits(1).Says("refused the credentials")
	run := func(line string) *testenv.Process {
		return kubectl("ebb " + line + " --kubeconfig config --context prod")
	}
	cordonAndDrain(t, k, run, "Deployment default/web", "2 pods", "kubectl uncordon n2")
	equal(t, "the nodes", offered(kubectl("__complete ebb drain --kubeconfig config --context prod --timeout 1m n")), []string{"n1", "n2", "n3"})
}

// cordonAndDrain expects the cluster's words for a job and for two allocs, and its own command for an uncordon of n2.
func cordonAndDrain(t *testing.T, c testenv.Cluster, run func(line string) *testenv.Process, job, twoAllocs, ownUncordon string) {
	t.Helper()
	wantCordon := func(node string, want bool) {
		t.Helper()
		cordoned, _ := c.Inspect(node)
		equal(t, "whether "+node+" is cordoned", cordoned, want)
	}
	c.Run(testenv.Workload{Name: "web"}, "n1", "n1")
	c.Cordon("n2", true)
	run("cordon n1 n2 -m disk").Exits(0).Says("n1: cordoned", "n2: already cordoned by someone else")
	wantCordon("n1", true)
	run("uncordon n2").Exits(2).Says(ownUncordon)
	wantCordon("n2", true)

	// A cordon request after a person's uncordon places the cordon again.
	c.Cordon("n1", false)
	run("cordon n1 -m fan").Exits(0)
	wantCordon("n1", true)
	run("status").Exits(0).Says("n1: cordoned", "fan")
	equal(t, "the stops", len(c.History().Stops("web")), 0)

	run("plan n1").Exits(0).Says(job, twoAllocs)
	run("drain n1").Exits(0).Says(twoAllocs + " gone")
	run("uncordon n1").Exits(0).Says("n1: in service")
	wantCordon("n1", false)
}

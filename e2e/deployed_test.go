//go:build realcluster

package e2e

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// recordCluster is a real cluster in which a deployed ebb keeps its record.
type recordCluster struct {
	testenv.Cluster
	kind string
	env  []string
	// record reads the record with admin rights. It returns "" if there is none.
	record func() string
	// revoke leaves ebb with the permissions of the first release, which had no record.
	revoke func()
}

func TestNomadAOneShotRunDefersToADeployedEbb(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	deferToDeployed(t, recordCluster{nomad, "nomad", nomad.Env, func() string {
		variable, _, err := nomad.API.Variables().Peek("ebb/deployed", nil)
		if testenv.Check(t, err); variable == nil {
			return ""
		}
		return variable.Items["record"]
	}, func() {
		nomad.Token("ebb", regexp.MustCompile(`(?s)\n  variables \{.*\n  \}`).ReplaceAllString(nomad.Policy(), ""))
	}})
}

func TestKubernetesAOneShotRunDefersToADeployedEbb(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	k.StartKubectl("auth", "can-i", "create", "leases/other", "--as", "system:serviceaccount:ebb:ebb").Exits(1)
	deferToDeployed(t, recordCluster{k, "kubernetes", k.Env, func() string {
		return k.Kubectl("get", "lease", "ebb-deployed", "--ignore-not-found", "-o", `jsonpath={.metadata.annotations.ebb\.record}`)
	}, func() {
		k.Kubectl("delete", "rolebinding", "ebb-deployed")
		testenv.Await(t, "the permission to go", func() bool {
			canI := k.StartKubectl("auth", "can-i", "get", "leases/ebb-deployed", "--as", "system:serviceaccount:ebb:ebb").HideOutput()
			testenv.Await(t, "kubectl to exit", canI.Exited)
			return strings.HasPrefix(canI.Stdout(), "no")
		})
	}})
}

func deferToDeployed(t *testing.T, c recordCluster) {
	c.Run(report, "n1")
	s, laptop := bareStack(t).on(c), testenv.NewEbb(t).With(c.env...)
	s.Env = []string{"EBB_USER=ops", "EBB_PASSWORD=s3cret"}
	serve := func(flags ...string) *testenv.Service {
		return s.Serve(c.env, append([]string{"--cluster", c.kind, "--data", "state"}, flags...)...).Ready()
	}
	oneShot := func(line string) *testenv.Process {
		return laptop.Run(append(strings.Fields(line), "--cluster", c.kind)...)
	}
	awaitRecord := func(text string) {
		testenv.Await(t, "a record with "+text, func() bool { return strings.Contains(c.record(), text) })
	}
	deployed := serve()

	// A pause suspends a run that is under way. The batch work keeps that run from ending sooner.
	running := oneShot("drain n1").Says("batch work")
	s.ebb("pause --name freeze -m sale\x1b[31m").Exits(0)
	running.Exits(1).Says(`the pause "freeze"`, "The drain is suspended")
	if record := c.record(); strings.Contains(record, "s3cret") {
		t.Errorf("the record has the password: %s", record)
	}

	// The pause refuses a new run, and no other command.
	refused := oneShot("drain n2").Exits(2).Says(`the pause "freeze"`, "sale", "nats://"+s.Listen, "--nats", "--ignore-deployed")
	if strings.Contains(refused.Stderr(), "\x1b") {
		t.Errorf("the pause's message reaches the terminal as it is: %q", refused.Stderr())
	}
	oneShot("plan n2").Exits(0).Says("warning", `the pause "freeze"`)
	oneShot("cancel n1").Exits(0)
	oneShot("status n2").Exits(0).Says("no drain")
	s.wantNode("n2", false)
	oneShot("drain n2 --ignore-deployed").Exits(0)
	oneShot("restore n2").Exits(0)

	s.ebb("resume --name freeze").Exits(0)
	testenv.Await(t, "the record to be removed", func() bool { return c.record() == "" })

	// Limits refuse a run too, even while the deployed ebb is down, unless the run has that ebb's state.
	deployed.Signal(syscall.SIGTERM).Exits(0)
	write(t, s.Path("policy.yaml"), []byte("limits: {max_draining: 1}\n"))
	deployed = serve("--config", "policy.yaml")
	awaitRecord("max_draining 1")
	deployed.Signal(syscall.SIGTERM).Exits(0)
	oneShot("drain n2").Exits(2).Says("limits (max_draining 1)")
	oneShot("drain n2 --data " + s.Path("state")).Exits(0)
	awaitRecord("max_draining 1")

	// Without the permission, both kinds of ebb work and say what is missing.
	c.revoke()
	deployed = serve("--config", "policy.yaml")
	deployed.Says("may not learn of this ebb's pauses and limits", "deployed")
	s.statusOutputSays("may not learn of this ebb's pauses and limits")
	deployed.Ready()
	s.ebb("restore n2").Exits(0)
	oneShot("drain n3").Exits(0).Says("warning: this command cannot tell whether", "deployed")
}

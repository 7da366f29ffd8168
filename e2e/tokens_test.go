//go:build realcluster

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// wantRefused checks that NATS refuses the token in a file, and that its log has the cause.
func (s *stack) wantRefused(file, cause string) {
	s.Helper()
	s.ebb("status --token-file " + file).Exits(1).Says("does not take this login")
	s.services["nats"].Says(cause)
}

// wantOnlyN1 checks that the token in a file acts on n1, under this name, and not on n2.
func (s *stack) wantOnlyN1(file, name string) {
	s.Helper()
	token := " --token-file " + file
	s.ebb("drain n2" + token).Exits(2).Says("the login of the node n1 may not act on")
	s.ebb("self-drain --ignore-system" + token).Exits(0)
	s.ebb("status" + token).Exits(0).Says("n1")
	s.statusSays("n1", "(login: node "+name+")")
	text, err := os.ReadFile(s.Path(file))
	testenv.Check(s, err)
	nodes := s.serveAPI().URL() + "/v1/nodes/"
	s.curl("--oauth2-bearer", strings.TrimSpace(string(text)), nodes+"n1/check").Says(`"safe":true`)
	s.curl("--oauth2-bearer", strings.TrimSpace(string(text)), nodes+"n2/check").Says("may not act on", "}\n403")
	s.ebb("restore --self" + token).Exits(0).Says("n1: in service")
}

func TestKubernetesAPodsTokenProvesItsNode(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	s := newStack(t, watchersAndCoordinator...)
	k.Kubectl("create", "serviceaccount", "agent")
	pod := func(name, account string) {
		k.Apply(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "` + name + `"},
			"spec": {"nodeName": "n1", "serviceAccountName": "` + account + `", "containers": [{"name": "main", "image": "none"}]}}`)
	}
	token := func(file, account, pod, audience string) string {
		text := k.Kubectl("create", "token", account, "--audience", audience, "--bound-object-kind", "Pod", "--bound-object-name", pod)
		testenv.Check(t, os.WriteFile(s.Path(file), []byte(text), 0o600))
		return file
	}
	pod("old", "agent")
	pod("stranger", "default")
	token("gone", "agent", "old", "ebb")
	token("audience", "agent", "old", "vault")
	token("stranger", "default", "stranger", "ebb")
	testenv.Check(t, os.WriteFile(s.Path("unbound"), []byte(k.Kubectl("create", "token", "agent", "--audience", "ebb")), 0o600))
	s.ebb("status --token-file unbound").Exits(2).Says("must be bound to a pod")
	k.Kubectl("delete", "pod", "old", "--force")

	k.RunEdited(shipper, func(d *appsv1.Deployment) { d.Spec.Template.Spec.ServiceAccountName = "agent" })
	name := k.Kubectl("get", "pods", "-o", "jsonpath={.items[0].metadata.name}", "--field-selector", "spec.nodeName=n1,spec.serviceAccountName=agent")

	// A client keeps trying while the bridge is away, and while the bridge may not review tokens.
	early := s.ebb("status --timeout 2m --token-file " + token("own", "agent", name, "ebb"))
	s.services["nats"].Says("no bridge has checked its token")
	s.services["bridge"] = s.Serve(k.Env, "bridge", "--cluster", "kubernetes", "--agent-identity", "default/agent")
	s.services["nats"].Says("tokenreviews")
	k.Kubectl("create", "clusterrole", "ebb-tokens", "--verb", "create", "--resource", "tokenreviews.authentication.k8s.io")
	k.Kubectl("create", "clusterrolebinding", "ebb-tokens", "--clusterrole", "ebb-tokens", "--serviceaccount", "ebb:ebb")
	s.ready()
	s.wantRefused("gone", "has been invalidated")
	s.wantRefused("audience", "is invalid for the target audiences")
	s.wantRefused("stranger", "and not to the service account default/agent")
	k.Kubectl("delete", "pod", "stranger", "--force")
	early.Exits(0)
	s.wantOnlyN1("own", "n1")

	// An agent that starts with the token of a pod that is gone gets in once its file has a new token.
	testenv.Check(t, os.WriteFile(s.Path("reboot-required"), nil, 0o600))
	agent := s.Run("agent", "--token-file", "gone", "--sentinel-file", s.Path("reboot-required"), "--reboot", "echo the reboot command ran")
	agent.Says("does not take this login")
	testenv.Check(t, os.Rename(s.Path("own"), s.Path("gone")))
	agent.Says("the reboot command ran")
	s.ebb("report ebb-agent").Says("node n1")
}

func TestNomadAWorkloadIdentityProvesItsNode(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	s := newStack(t, watchersAndCoordinator...)
	s.services["bridge"] = s.Serve(nomad.Env, "bridge", "--cluster", "nomad", "--agent-identity", "default/agent")
	// token returns a copy of the token that a job has for an audience on a node.
	token := func(job, audience, node string) string {
		onNode := func(a *api.AllocationListStub) bool { return a.NodeName == node }
		text, err := os.ReadFile(filepath.Join(nomad.Agents.AllocDir(nomad.Allocs(job, onNode)[0]), "main/secrets/nomad_"+audience+".jwt"))
		file := job + "-" + audience + "-" + node
		testenv.Check(t, err)
		testenv.Check(t, os.WriteFile(s.Path(file), text, 0o600))
		return file
	}
	for _, name := range []string{"agent", "stranger"} {
		nomad.RunJob(testenv.Workload{Name: name, Class: ebbv1.Class_CLASS_SYSTEM}, func(job *api.Job) {
			job.TaskGroups[0].Tasks[0].Identities = []*api.WorkloadIdentity{
				{Name: "ebb", Audience: []string{"ebb"}, File: true}, {Name: "vault", Audience: []string{"vault"}, File: true},
			}
		})
	}
	s.ready()
	own := token("agent", "ebb", "n1")
	s.wantOnlyN1(own, nomad.NodeID("n1"))
	s.wantRefused(token("agent", "vault", "n1"), "does not have the audience ebb")
	s.wantRefused(token("stranger", "ebb", "n1"), "and not to default/agent")

	// This has the claims of n2's token, and the signature of n1's.
	first, _ := os.ReadFile(s.Path(own))
	second, _ := os.ReadFile(s.Path(token("agent", "ebb", "n2")))
	testenv.Check(t, os.WriteFile(s.Path("spliced"), []byte(strings.TrimSuffix(string(second), filepath.Ext(string(second)))+filepath.Ext(string(first))), 0o600))
	s.wantRefused("spliced", "Nomad did not sign it")

	_, _, err := nomad.API.Jobs().Deregister("agent", false, nil)
	testenv.Check(t, err)
	testenv.Await(t, "the agents to stop", func() bool {
		return len(nomad.Allocs("agent", func(a *api.AllocationListStub) bool { return a.ClientStatus == api.AllocClientStatusRunning })) == 0
	})
	s.wantRefused(own, "its allocation is complete")
}

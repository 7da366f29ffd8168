//go:build realcluster

package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/ebb/ebb/internal/testenv"
)

func marked(key, value string) func(*appsv1.Deployment) {
	return func(d *appsv1.Deployment) { d.Spec.Template.Annotations[key] = value }
}

func TestKubernetesAProtectedPodHoldsTheDrainByThePolicysAnnotations(t *testing.T) {
	s, k := onKubernetes(t)
	k.RunEdited(testenv.Workload{Name: "karpenter"}, marked("karpenter.sh/do-not-disrupt", "true"), "n1")
	k.RunEdited(testenv.Workload{Name: "own"}, marked("example.com/keep", "please"), "n2")
	k.RunEdited(web, marked("karpenter.sh/do-not-disrupt", "false"), "n1")
	k.Kubectl("taint", "node", "n2", "full=yes:NoSchedule")

	drain := s.ebb("drain n1")
	s.statusSays("n1", "default/karpenter-", "is marked karpenter.sh/do-not-disrupt=true", "--evict-protected")
	s.history.AwaitLive("web", "n1", 0)
	s.wantNode("n1", true, "karpenter")
	k.Kubectl("annotate", "pods", "-l", "app=karpenter", "karpenter.sh/do-not-disrupt-")
	drain.Exits(0)

	s.configure("protecting_annotations: [example.com/keep]\n")
	drain = s.ebb("drain n2").Says("is marked example.com/keep")
	s.wantNode("n2", true, "own")
	s.configure("protecting_annotations: []\n")
	drain.Exits(0)
}

func TestKubernetesANodeIsOutOfLoadBalancersWhileCordonedAndOnlyEbbsLabelIsRemoved(t *testing.T) {
	s, k := onKubernetes(t)
	const label = "node.kubernetes.io/exclude-from-external-load-balancers"
	excluded := func() string {
		return strings.Join(strings.Fields(k.Kubectl("get", "nodes", "-l", label, "-o", "name")), " ")
	}
	k.Run(web, "n1")
	k.Kubectl("label", "node/n2", label+"=theirs")

	s.ebb("drain n1 n2 --exclude-from-load-balancers").Exits(0)
	equal(t, "the excluded nodes", excluded(), "node/n1 node/n2")
	first := slices.IndexFunc(k.Audit.Writes(), func(r testenv.Request) bool {
		return r.ObjectRef.Subresource == "eviction" || strings.Contains(string(r.RequestObject), label)
	})
	equal(t, "what was changed first", k.Audit.Writes()[first].ObjectRef.Resource, "nodes")
	s.ebb("restore n1 n2").Exits(0)
	equal(t, "the excluded nodes", excluded(), "node/n2")

	// The label also goes with a cordon that a person has placed, and lifts.
	s.configure("exclude_from_load_balancers: true\n")
	k.Cordon("n1", true)
	s.ebb("drain n1").Exits(0)
	equal(t, "the excluded nodes", excluded(), "node/n1 node/n2")
	k.Cordon("n1", false)
	testenv.Await(t, "ebb's label to be removed", func() bool { return excluded() == "node/n2" })
}

func TestKubernetesA429FromPriorityAndFairnessEndsNoWatch(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n2")
	count := func(match func(testenv.Request) bool) int {
		return len(slices.DeleteFunc(k.Audit.Requests(), func(r testenv.Request) bool { return !match(r) }))
	}
	listsPods := func(r testenv.Request) bool {
		return r.Verb == "list" && r.ObjectRef.Resource == "pods" && !strings.Contains(r.RequestURI, "fieldSelector")
	}
	before := count(listsPods)

	// This level serves one request at a time, and rejects the others.
	k.Apply(`{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: none},
		spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}}`,
		`{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: ebb},
		spec: {matchingPrecedence: 500, priorityLevelConfiguration: {name: none}, rules: [{
		subjects: [{kind: ServiceAccount, serviceAccount: {namespace: ebb, name: ebb}}],
		resourceRules: [{apiGroups: [""], resources: [nodes, events], verbs: [list, create], clusterScope: true, namespaces: [default]}]}]}}`)
	busy, release := context.WithCancel(t.Context())
	defer release()
	testenv.Await(t, "two of ebb's requests to be rejected", func() bool {
		// A request whose body never arrives occupies the level's only seat. It is repeated, since it may be sent before the level exists or be
		// rejected itself.
		body, writer := io.Pipe()
		context.AfterFunc(busy, func() { _ = writer.Close() })
		go k.API.RESTClient().Post().Namespace("default").Resource("events").SetHeader("Impersonate-User", "system:serviceaccount:ebb:ebb").Body(body).Do(busy)
		return count(func(r testenv.Request) bool {
			return r.Verb == "list" && r.ResponseStatus.Code == http.StatusTooManyRequests
		}) >= 2
	})
	release()
	k.Kubectl("delete", "flowschema/ebb")
	s.ebb("drain n1").Exits(0)
	equal(t, "how often ebb has listed all pods", count(listsPods), before)
}

func TestKubernetesACredentialPluginRunsOncePerToken(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	token := strings.TrimSpace(k.Kubectl("-n", "ebb", "create", "token", "ebb"))
	prints := func(status string) string {
		return `echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {` + status + `}}'`
	}
	for name, c := range map[string]struct {
		script, says string
		runs         int
	}{
		"valid":                   {script: prints(`"token": "` + token + `"`), runs: 1},
		"expired by this machine": {script: prints(`"token": "` + token + `", "expirationTimestamp": "2001-01-01T00:00:00Z"`), runs: 1},
		"failing":                 {script: "exit 1", says: "exit code 1", runs: 1},
		// client-go fetches the next token as soon as one is refused.
		"refused": {script: prints(`"token": "wrong"`), says: "refused the credentials", runs: 2},
	} {
		file := filepath.Join(k.Dir, strings.Fields(name)[0])
		config, err := clientcmd.LoadFromFile(filepath.Join(k.Dir, "ebb.json"))
		testenv.Check(t, err)
		config.AuthInfos["testenv"] = &api.AuthInfo{Exec: &api.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: api.NeverExecInteractiveMode,
			Command: "sh", Args: []string{"-c", fmt.Sprintf("echo >>%s.runs; %s", file, c.script)},
		}}
		testenv.Check(t, clientcmd.WriteToFile(*config, file))

		err = afterFirstReport(t.Context(), newDriver(t, file), func() {})
		if (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %q", name, err, c.says)
		}
		runs, err := os.ReadFile(file + ".runs")
		testenv.Check(t, err)
		equal(t, "the runs of the plugin that is "+name, len(runs), c.runs)
	}
}

func TestKubernetesTheManifestsApplyWhereCriticalPodsNeedAQuota(t *testing.T) {
	t.Parallel()
	admission := filepath.Join(t.TempDir(), "admission.yaml")
	testenv.Check(t, os.WriteFile(admission, []byte(`---
{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration, plugins: [{name: ResourceQuota, configuration: {
 apiVersion: apiserver.config.k8s.io/v1, kind: ResourceQuotaConfiguration, limitedResources: [{resource: pods, matchScopes: [
 {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}]}]}}]}`), 0o600))
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{ServerFlags: []string{"--admission-control-config-file", admission}})
	k.StartKubectl("run", "critical", "--image", "none", "--overrides", `{"spec": {"priorityClassName": "system-cluster-critical"}}`).
		Exits(1).Says("insufficient quota to match these scopes")
	deployEbb(k, "n1")
	_, live := k.Inspect("n1")
	equal(t, "what runs on n1", live, []string{"ebb"})
}

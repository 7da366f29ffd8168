//go:build realcluster

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/testenv"
)

func TestTheChartPassesLintAndRefusesBadValues(t *testing.T) {
	t.Parallel()
	helm := func(command, values string, more ...string) *testenv.Process {
		args := []string{command, testenv.Source("deploy/helm/ebb"), "--kube-version", "1.34.3", "--set", "image.name=ebb," + values}
		return testenv.Start(t, "", []string{"HOME=" + t.TempDir()}, "helm", append(args, more...)...)
	}
	helm("lint", "agent.enabled=true,server.node=n1,tlsSecret=tls,policySecret=hooks", "--strict").Exits(0)
	helm("template", "policySecret=hooks").Exits(0).Says("{name: policy-secret, mountPath: /etc/ebb/secrets}", `{name: policy-secret, secret: {secretName: "hooks"}}`)
	for values, want := range map[string]string{
		"image.name=":                        "give image.name",
		"agent.enable=true":                  "'enable' not allowed",
		"agent.period=soon":                  "/agent/period",
		"agent.sentinelFile=reboot-required": "/agent/sentinelFile",
		"storage.size=2":                     "/storage/size",
		"policy=strict":                      "/policy",
		"agent.sentinelFile=/a,agent.sentinelCommand=b": "give either agent.sentinelFile or agent.sentinelCommand",
	} {
		helm("template", values).Exits(1).Says(want)
	}
	helm("template", "", "--kube-version", "1.29.0").Exits(1).Says("1.30")
}

// chartPod waits for a pod of the chart on n1, and does for it what the stand-in kubelet does not. It returns the container's arguments and
// variables, with paths that are relative to the home directory of an Ebb.
func chartPod(t *testing.T, k *testenv.Kubernetes, name string) (pod corev1.Pod, args, env []string) {
	t.Helper()
	k.History().AwaitLive(name, "n1", 1)
	pods, err := k.API.Pods("ebb").List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + name, FieldSelector: "spec.nodeName=n1"})
	testenv.Check(t, err)
	pod = pods.Items[0]
	paths := strings.NewReplacer("/var/lib/ebb", "volume", "/etc/ebb/policy/", "", "/etc/ebb/login/", "")
	for _, arg := range pod.Spec.Containers[0].Args {
		args = append(args, paths.Replace(arg))
	}
	for _, v := range pod.Spec.Containers[0].Env {
		if v.Name != "EBB_HTTP" && v.Value != "" {
			env = append(env, v.Name+"="+paths.Replace(v.Value))
		}
	}
	return pod, args, env
}

func wantNothingForbidden(t *testing.T, k *testenv.Kubernetes) {
	t.Helper()
	equal(t, "whether ebb has changed anything", len(k.Audit.Writes()) > 0, true)
	for _, r := range k.Audit.Requests() {
		if r.ResponseStatus.Code == http.StatusForbidden {
			t.Errorf("ebb may not %s %+v", r.Verb, r.ObjectRef)
		}
	}
}

// permissions lists what a service account of the namespace ebb may do in a namespace, in an order that does not depend on the rules'.
func permissions(k *testenv.Kubernetes, account, namespace string) (rows []string) {
	for line := range strings.Lines(k.Kubectl("auth", "can-i", "--list", "--as", "system:serviceaccount:ebb:"+account, "-n", namespace)) {
		words := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(line))
		slices.Sort(words[1:])
		rows = append(rows, strings.Join(words, " "))
	}
	slices.Sort(rows)
	return rows
}

func TestKubernetesTheChartsPermissionsAreThoseOfTheManifestsAndSuffice(t *testing.T) {
	t.Parallel()
	k, e := testenv.NewKubernetes(t, testenv.KubernetesOptions{NoRBAC: true}), testenv.NewEbb(t)
	addVolume(k, "n1")
	// Without the agent, the release fits a namespace that admits only restricted pods.
	k.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: ebb, labels: {pod-security.kubernetes.io/enforce: restricted}}}`)
	k.InstallChart("image: {name: ebb}").Exits(0)
	k.History().AwaitHealthy("ebb", 1)
	inDefault, elsewhere := permissions(k, "ebb", "default"), permissions(k, "ebb", "ebb")
	k.Helm("install", "second", testenv.Source("deploy/helm/ebb"), "-n", "default", "--set", "image.name=ebb").Exits(1).Says("cannot be imported")

	k.Kubectl("label", "nodes", "--all", "kubernetes.io/os=linux")
	k.Kubectl("label", "namespace/ebb", "pod-security.kubernetes.io/enforce-")
	k.InstallChart(`{image: {name: ebb}, server: {node: n1, api: true}, policy: {limits: {max_draining: 1}},
		agent: {enabled: true, period: 100ms, reboot: "echo new >boot-id; rm sentinel"}}`).Exits(0)
	k.Kubectl("-n", "ebb", "wait", "--for=delete", "pod/ebb-0")
	k.IssueToken()
	k.Run(web, "n1", "n1")
	write(t, e.Path("policy.yaml"), []byte(k.Kubectl("-n", "ebb", "get", "configmap/ebb-policy", "-o", `jsonpath={.data.policy\.yaml}`)))
	_, args, env := chartPod(t, k, "ebb")
	server := e.Serve(append(env, k.Env...), append(args[1:], "--listen", e.Listen)...).Ready()
	server.Await("the API to ask for a login", func() bool {
		status, _ := server.Get("/v1/status")
		return status == http.StatusUnauthorized
	})

	e.RunWith(env, "credentials", "add", "--name", "alice", "--role", "operator", "--out", "-").Exits(0).HideOutput()

	// The agent logs in with the token that the kubelet would give its pod, and has ebb's own node drained and rebooted.
	pod, args, env := chartPod(t, k, "ebb-agent")
	write(t, e.Path("token"), []byte(k.Kubectl("-n", "ebb", "create", "token", pod.Spec.ServiceAccountName, "--bound-object-kind", "Pod", "--bound-object-name", pod.Name,
		"--audience", pod.Spec.Volumes[0].Projected.Sources[0].ServiceAccountToken.Audience)))
	write(t, e.Path("boot-id"), []byte("old"))
	write(t, e.Path("sentinel"), nil)
	agent := e.RunWith(env, append(args, "--nats", e.Listen, "--host-root=", "--sentinel-file", e.Path("sentinel"), "--boot-id-file", "boot-id")...)
	agent.Await("the reboot", func() bool {
		_, err := os.Stat(e.Path("sentinel"))
		return err != nil
	})
	cordoned, live := k.Inspect("n1")
	equal(t, "the cordon of n1", cordoned, true)
	equal(t, "what runs on n1", live, []string{"ebb", "ebb-agent"})
	wantNothingForbidden(t, k)

	k.StartKubectl("run", "stray", "--image", "ebb", "--as", "system:serviceaccount:ebb:ebb").Exits(1).Says("only in dry runs")
	equal(t, "the permissions of the agents", permissions(k, "ebb-agent", "default"), permissions(k, "default", "default"))
	gained := slices.DeleteFunc(permissions(k, "ebb", "default"), func(row string) bool { return slices.Contains(inDefault, row) })
	equal(t, "what ebb may do only because of the agents", gained, []string{"tokenreviews.authentication.k8s.io create"})
	k.Helm("uninstall", "ebb").Exits(0)
	equal(t, "the claim after the release is gone", k.Kubectl("-n", "ebb", "get", "pvc/ebb", "-o", "jsonpath={.status.phase}{.metadata.deletionTimestamp}"), "Bound")
	k.ApplyRBAC()
	// The server takes a moment to apply new roles.
	testenv.Await(t, fmt.Sprintf("the manifests to grant what the chart did: %q", inDefault), func() bool {
		return slices.Equal(inDefault, permissions(k, "ebb", "default")) && slices.Equal(elsewhere, permissions(k, "ebb", "ebb"))
	})
}

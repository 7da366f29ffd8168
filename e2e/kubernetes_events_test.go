//go:build realcluster

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

func TestKubernetesEventsShowADrainOnItsNodeAndItsPods(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n2")
	k.Run(testenv.Workload{Name: "api"}, "n1", "n2")
	k.Budget("web", "maxUnavailable: 0", "web")
	shows := func(texts ...string) {
		t.Helper()
		s.awaitOutput("the events", texts, func() string {
			return k.Kubectl("get", "events", "--field-selector", "source=ebb", "-o", `jsonpath={range .items[*]}{.type} {.reason} {.involvedObject.kind}: {.message}{"\n"}{end}`)
		})
	}
	pod := strings.TrimSpace(k.Kubectl("get", "pods", "-o", "name", "--field-selector", "spec.nodeName=n1", "--sort-by", ".metadata.name"))
	pod = pod[strings.LastIndex(pod, "pod/"):]

	s.ebb("drain n1 --id patch -m kernel --hold-until restored --return-timeout 1s --detach").Exits(0)
	shows("Normal DrainEvicted Pod: Evicted to drain node n1 for request patch", ": kernel\n", "Warning DrainBlocked Node: The drain is blocked: ")
	s.awaitOutput("the description of "+pod, []string{"The drain of node n1 waits for this pod"}, func() string { return k.Kubectl("describe", pod) })
	s.ebb("drain n1 --now").Exits(0)
	shows("Warning DrainForced Pod: Stopped by force", "Warning NodeOverdue Node: Request patch: the node was not back within 1s")
	wantNothingForbidden(t, k)

	// Earlier releases had the permission only in the namespace default. A drain needs no more than that.
	k.Apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: events, namespace: default}, rules: [{apiGroups: [""], resources: [events], verbs: [create]}]}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: events, namespace: default},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: events}, subjects: [{kind: ServiceAccount, name: ebb, namespace: ebb}]}`)
	rules := strings.Split(k.Kubectl("get", "clusterrole/ebb", "-o", "jsonpath={range .rules[*]}{.resources};{end}"), ";")
	k.Kubectl("patch", "clusterrole/ebb", "--type", "json", "-p", fmt.Sprintf(`[{"op": "remove", "path": "/rules/%d"}]`, slices.Index(rules, `["events"]`)))
	k.Kubectl("-n", "ebb", "run", "lone", "--image", "none", "--overrides", `{"spec": {"nodeName": "n3", "serviceAccountName": "ebb"}}`)
	k.Kubectl("-n", "ebb", "wait", "pod/lone", "--for=condition=Ready")

	s.ebb("drain n3 --evict-unmanaged --now").Exits(0)
	s.services["bridge"].Says("drains go on without these events", `cannot create resource`)
	s.ready()
}

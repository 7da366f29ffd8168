package kubernetes

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWhichQuotasRefuseAReplacementOrAnExtraPod(t *testing.T) {
	p := convertPod(podOn(t, "p", "n1", "priorityClassName: high, containers: [{resources: {requests: {cpu: 1}, limits: {memory: 1Gi}}}]"))
	class := func(operator string) string {
		return ", scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: " + operator + ", values: [high]}]}"
	}
	for _, c := range []struct {
		hard, used, scope  string
		replacement, extra bool
	}{
		{hard: "pods: 3", used: "pods: 2"},
		{hard: "pods: 3", used: "pods: 3", extra: true},
		{hard: "count/pods: 2", used: "count/pods: 3", replacement: true, extra: true},
		{hard: "requests.cpu: 3500m", used: "requests.cpu: 3", extra: true},
		{hard: "cpu: 2", used: "cpu: 3", replacement: true, extra: true},
		{hard: "limits.memory: 1Gi", used: "limits.memory: 2Gi", replacement: true, extra: true},
		{hard: "limits.cpu: 1, services: 1", used: "limits.cpu: 2, services: 2"},
		{hard: "pods: 1", used: "pods: 2", scope: ", scopes: [BestEffort]"},
		{hard: "pods: 1", used: "pods: 2", scope: ", scopes: [NotTerminating]", replacement: true, extra: true},
		{hard: "pods: 1", used: "pods: 2", scope: class("In"), replacement: true, extra: true},
		{hard: "pods: 1", used: "pods: 2", scope: class("NotIn")},
	} {
		m := newModel(nil)
		m.putQuota(convertQuota(object[corev1.ResourceQuota](t,
			"{metadata: {uid: q, namespace: ns, name: team}, spec: {hard: {"+c.hard+"}"+c.scope+"}, status: {used: {"+c.used+"}}}")), false)
		for extra, want := range map[bool]bool{false: c.replacement, true: c.extra} {
			if why := m.quotas.refusal(p, extra); strings.Contains(why, "ns/team") != want {
				t.Errorf("%+v: for an extra pod %t, got %q", c, extra, why)
			}
		}
	}
}

//go:build realcluster

package testenv

import (
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
)

// Each of ebb's requests is recorded with its answer, and in full if it changes a pod or a node.
const auditPolicy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
 "rules": [{"level": "Request", "users": ["system:serviceaccount:ebb:ebb"], "verbs": ["create", "patch", "delete"],
            "resources": [{"group": "", "resources": ["pods", "pods/eviction", "nodes"]}]},
           {"level": "Metadata", "users": ["system:serviceaccount:ebb:ebb"]}%s]}`

const auditPodDeletions = `, {"level": "Metadata", "verbs": ["delete"], "resources": [{"group": "", "resources": ["pods"]}]}`

// AuditLog reads the API server's audit log.
type AuditLog struct {
	tb   testing.TB
	path string
}

// Request is one entry of the audit log.
type Request struct {
	Level, Verb, RequestURI, UserAgent string
	ObjectRef                          struct{ Resource, Subresource, Name string }
	ResponseStatus                     struct{ Code int }
	RequestObject                      json.RawMessage
}

// Requests returns all of ebb's requests.
func (a AuditLog) Requests() (requests []Request) {
	a.tb.Helper()
	log, err := os.ReadFile(a.path)
	Check(a.tb, err)
	for line := range strings.Lines(string(log)) {
		var r Request
		if json.Unmarshal([]byte(line), &r) == nil {
			requests = append(requests, r)
		}
	}
	return requests
}

// Writes returns ebb's evictions, deletions of pods, and patches of pods and nodes. It leaves out dry runs.
// The test fails if the log is empty, because a check that ebb wrote nothing would then prove nothing.
func (a AuditLog) Writes() []Request {
	a.tb.Helper()
	requests := a.Requests()
	if len(requests) == 0 {
		a.tb.Fatal("the audit log has no request from ebb")
	}
	return slices.DeleteFunc(requests, func(r Request) bool { return r.Level != "Request" || strings.Contains(r.RequestURI, "dryRun=All") })
}

// PodDeleters names the programs that have deleted a pod of this name, by their user agents. An eviction is not a deletion.
// It needs AuditPodDeletions.
func (a AuditLog) PodDeleters(name string) (programs []string) {
	a.tb.Helper()
	for _, r := range a.Requests() {
		if r.Verb == "delete" && r.ObjectRef.Name == name && r.ResponseStatus.Code == http.StatusOK {
			program, _, _ := strings.Cut(r.UserAgent, "/")
			programs = append(programs, program)
		}
	}
	return slices.Compact(programs)
}

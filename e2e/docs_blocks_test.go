package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv/manual"
)

const (
	kubernetesTutorial = "docs/tutorial-kubernetes.md"
	nomadTutorial      = "docs/tutorial-nomad.md"
)

// docBlock is the shell blocks of a page that begin with start.
type docBlock struct{ page, start string }

func (b docBlock) matches(page, code string) bool {
	return b.page == page && strings.HasPrefix(code, b.start)
}

// simulatedBlock is a block that runs against the simulator, whose nodes are node-1 to node-6.
type simulatedBlock struct {
	docBlock
	// replace has pairs of a text that is about the reader's cluster or machine, and what stands for it here.
	replace []string
	// role is the login of the nats command.
	role string
	// says is part of the output. accepted is the id of a request, since the nats command also exits with 0 if ebb rejects it.
	says, accepted string
}

var simulatorZones = []string{"topology.kubernetes.io/zone", "zone"}

// simulatedBlocks run in this order, on one ebb. So the events of earlier drains are stored when the nats command reads them.
var simulatedBlocks = []simulatedBlock{
	{docBlock: docBlock{"README.md", "ebb roll"}, replace: []string{"--cluster kubernetes", "", "december", "november"}, says: "6 of 6 nodes done"},
	{docBlock: docBlock{"docs/roll.md", "ebb roll"}, replace: simulatorZones, says: "6 of 6 nodes done"},
	{docBlock: docBlock{"docs/drain.md", "ebb plan"}, says: "node-1: in service"},
	{docBlock: docBlock{"docs/drain.md", "ebb status"}, says: "kernel patch"},
	{docBlock: docBlock{"docs/drain.md", "ebb cordon"}, says: "node-1: in service"},
	{docBlock: docBlock{"docs/drain.md", "ebb self-drain"}, replace: []string{"--cluster nomad", ""}, says: "node-2: in service"},
	{docBlock: docBlock{"docs/fleet.md", "ebb drain"}, replace: simulatorZones, accepted: "patch-42"},
	{docBlock: docBlock{"docs/fleet.md", "ebb pause"}, says: "resumed"},
	{docBlock: docBlock{"docs/development/faults.md", "ebb status"}, says: "node-1: complete"},
	{docBlock: docBlock{"docs/integrate.md", "nats req"}, role: "requester", accepted: "OPS-7"},
	{docBlock: docBlock{"docs/reference/subjects.md", "nats req"}, role: "operator", accepted: "r1"},
	{docBlock: docBlock{"docs/reference/logins.md", "ebb credentials"}, replace: []string{"/etc/ebb/secrets", "secrets"}, says: "alice"},
	{docBlock: docBlock{"docs/reference/subjects.md", "nats --creds"}, accepted: "p1"},
}

// These run on real clusters, as do the tutorials.
var (
	inPlaceOfKubectl = docBlock{"docs/migrating.md", "ebb drain --cluster kubernetes"}
	inPlaceOfNomad   = docBlock{"docs/migrating.md", "ebb drain --cluster nomad"}
	drainByLabel     = docBlock{"docs/triggers.md", "kubectl label"}
	drainByMeta      = docBlock{"docs/triggers.md", "id=$(nomad"}
)

// notRun has the reason for each block that the tests in docs_run_test.go do not run.
var notRun = map[docBlock]string{
	{kubernetesTutorial, "go install"}:           "the suite has built ebb already, and e2e/packaging tests go install",
	{nomadTutorial, "go install"}:                "the same as for Kubernetes",
	{"README.md", "go run"}:                      "it runs this suite, and the tests of internal/cli run the demo",
	{"docs/reference/cli.md", ""}:                "the examples of the help pages name the reader's own nodes, ids and files; internal/cli checks their flags",
	{"docs/agent.md", "ebb status"}:              "it needs an agent that has rebooted its machine, which agent_test.go sets up",
	{"docs/reference/api.md", "set -eu"}:         "api_test.go runs it",
	{"docs/upgrading.md", "# Back up"}:           "the tests of backups run it",
	{"docs/upgrading.md", "# Restore"}:           "the tests of backups run it",
	{"docs/install.md", "helm"}:                  "it needs a kubelet and an image; e2e/real-kubelet installs the chart",
	{"docs/install.md", "kubectl"}:               "it needs a kubelet and an image; e2e/real-kubelet runs ebb in a pod",
	{"docs/install.md", "nomad acl"}:             "it needs ebb in /usr/local/bin; nomad_jobs_test.go follows it with another path",
	{"docs/install.md", "docker compose"}:        "it needs a Docker engine; e2e/packaging runs the compose files",
	{"docs/install.md", "ebb serve"}:             "each command runs until it is stopped; the tests of this package start ebb in this way",
	{"docs/reference/nomad.md", "nomad acl"}:     "it is for one version of Nomad; the tests with ACLs apply the policy for theirs",
	{"docs/page.md", "ebb demo"}:                 "it runs until it is stopped; e2e/browser tests the page",
	{"docs/development/faults.md", "go test"}:    "it runs tests or benchmarks, some for hours",
	{"docs/development/speed.md", "go test"}:     "it runs benchmarks",
	{"docs/development/speed.md", "e2e/real-"}:   "it runs benchmarks",
	{"docs/development/testing.md", "go test"}:   "it runs other tests",
	{"docs/development/testing.md", "buf build"}: "it changes a file that may change only at a release",
}

// code returns the one block that b names.
func (b docBlock) code(t testing.TB) string {
	t.Helper()
	page := manual.Parse(t, b.page)
	blocks := slices.DeleteFunc(page.ShellBlocks(), func(code string) bool { return !b.matches(b.page, code) })
	if len(blocks) != 1 {
		t.Fatalf("%s has %d blocks that begin with %q, want one", b.page, len(blocks), b.start)
	}
	return blocks[0]
}

func isNotRun(page, code string) bool {
	for block := range notRun {
		if block.matches(page, code) {
			return true
		}
	}
	return false
}

func TestDocsEveryShellBlockIsRunOrHasAReason(t *testing.T) {
	t.Parallel()
	run := []string{inPlaceOfKubectl.code(t), inPlaceOfNomad.code(t), drainByLabel.code(t), drainByMeta.code(t)}
	for _, block := range simulatedBlocks {
		run = append(run, block.code(t))
	}
	for _, page := range manual.Pages(t) {
		for _, code := range page.ShellBlocks() {
			if page.Name != kubernetesTutorial && page.Name != nomadTutorial && !slices.Contains(run, code) && !isNotRun(page.Name, code) {
				t.Errorf("this block of %s is in neither simulatedBlocks nor notRun:\n%s", page.Name, code)
			}
		}
	}
	for block := range notRun {
		if page := manual.Parse(t, block.page); !slices.ContainsFunc(page.ShellBlocks(), func(code string) bool { return block.matches(page.Name, code) }) {
			t.Errorf("%s has no block that begins with %q", block.page, block.start)
		}
	}
}

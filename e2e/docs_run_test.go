//go:build realcluster

package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/testenv/manual"
)

func TestDocsOnTheSimulator(t *testing.T) {
	t.Parallel()
	s, fleet := newStack(t, watchersAndCoordinator...), sim.NewFleet(6, 2, 100*time.Millisecond)
	s.RunBridge(fleet)
	shell := newDocShell(t, s.ready().Ebb, func(node, command string) int {
		if strings.Contains(command, "reboot") {
			fleet.Boot(node)
		}
		return 0
	})
	for _, block := range simulatedBlocks {
		env := []string{"NODE_NAME=node-2"}
		if block.role != "" {
			env = append(env, s.login(block.role)...)
		}
		shell.run(strings.NewReplacer(block.replace...).Replace(block.code(t)), env...).Says(block.says)
		if block.accepted != "" {
			testenv.Await(t, "ebb to accept the request "+block.accepted, func() bool {
				return slices.ContainsFunc(strings.Split(s.output("events --no-follow --json"), "\n"), func(event string) bool {
					return strings.Contains(event, `"drain.accepted"`) && strings.Contains(event, `"`+block.accepted+`"`)
				})
			})
		}
		s.ebb("restore --all").Exits(0)
	}
}

func TestDocsTheTutorialOnKubernetes(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	k.Kubectl("label", "nodes", "--all", "topology.kubernetes.io/zone=a")
	shell := followTutorial(t, kubernetesTutorial, k, []string{"KUBECONFIG=" + filepath.Join(k.Dir, "admin.json")})
	shell.run(strings.ReplaceAll(inPlaceOfKubectl.code(t), "node-1", "n3")).Says("n3: complete", "n3: in service")
	shell.run(serveTrigger(t, "kubernetes", "label") + drainByLabel.code(t)).Says("node/n1 condition met")
}

func TestDocsTheTutorialOnNomad(t *testing.T) {
	t.Parallel()
	n := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	shell := followTutorial(t, nomadTutorial, n, n.Env)
	shell.run(strings.ReplaceAll(inPlaceOfNomad.code(t), "client1", "n3")).Says("n3: complete", "n3: in service")
	shell.run(serveTrigger(t, "nomad", "meta") + drainByMeta.code(t)).Says("the node is empty")
}

// serveTrigger returns commands that start ebb in the background, with the docs' example of a trigger that has this key.
func serveTrigger(t *testing.T, cluster, key string) string {
	t.Helper()
	for _, block := range manual.Parse(t, "docs/triggers.md").Blocks {
		if strings.HasPrefix(block.Code, "triggers:\n  - "+key+":") {
			return "cat >policy.yaml <<'EOF'\n" + block.Code + "EOF\nebb serve --cluster " + cluster + " --config policy.yaml >ebb.log 2>&1 &\n"
		}
	}
	t.Fatalf("no example has a trigger with %s", key)
	return ""
}

// followTutorial runs a tutorial's blocks in one shell, and checks that they have patched and rebooted each node while it was empty.
// The patch of the second node fails once, so that the block for a failed node has work to do.
func followTutorial(t *testing.T, tutorial string, cluster testenv.Cluster, env []string) docShell {
	t.Helper()
	cluster.Run(web, "n1", "n1")
	ebb, port := testenv.NewEbb(t).With(env...), testenv.FreePort(t)
	var patched, rebooted []string
	failed := false
	shell := newDocShell(t, ebb, func(node, command string) int {
		if command == "sudo -n true" {
			return 0
		}
		if cordoned, workloads := cluster.Inspect(node); !cordoned || len(workloads) > 0 {
			t.Errorf("%q ran on %s, which has the cordon %t and the work %v", command, node, cordoned, workloads)
		}
		switch {
		case strings.Contains(command, "reboot"):
			rebooted = append(rebooted, node)
			cluster.Reboot(node)
			// ssh loses its connection.
			return 255
		case len(patched) == 1 && !failed:
			failed = true
			wantOnThePage(t, ebb, port, "first-roll")
			return 100
		default:
			patched = append(patched, node)
			return 0
		}
	})

	var script string
	page := manual.Parse(t, tutorial)
	for _, code := range page.ShellBlocks() {
		if code == "patch_nodes\n" {
			code = "exit_code=0; patch_nodes || exit_code=$?; [ $exit_code = 1 ]\n"
		}
		if !isNotRun(tutorial, code) {
			script += strings.NewReplacer("192.168.1.20", "127.0.0.1", ":8080", fmt.Sprint(":", port)).Replace(code)
		}
	}
	// The last block stops ebb, which has to exit cleanly.
	output := shell.run(script+`wait "$server"`).Says("n1 is reachable", "n2 is reachable", "n3 is reachable", "3 of 3 nodes done")
	output.Says("with the password " + observerPassword(t, ebb))
	equal(t, "the nodes that were rebooted", rebooted, patched)
	equal(t, "the nodes that were patched", slices.Sorted(slices.Values(patched)), testenv.Nodes)
	for _, node := range testenv.Nodes {
		cordoned, _ := cluster.Inspect(node)
		equal(t, "the cordon of "+node, cordoned, false)
	}
	for _, stop := range nonEmpty(t, "stops of web", cluster.History().Stops("web")) {
		equal(t, "the healthy copies of web that a stop has left", stop.HealthyLeft, 1)
	}
	return shell
}

func observerPassword(t *testing.T, ebb *testenv.Ebb) string {
	t.Helper()
	password, err := os.ReadFile(ebb.Path(".ebb-secrets/observer"))
	testenv.Check(t, err)
	return strings.TrimSpace(string(password))
}

// wantOnThePage logs in as the tutorial says, and reads the page's updates until one has this text.
func wantOnThePage(t *testing.T, ebb *testenv.Ebb, port int, text string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/events", port), nil)
	testenv.Check(t, err)
	request.SetBasicAuth("observer", observerPassword(t, ebb))
	response, err := (&http.Client{Timeout: testenv.Timeout}).Do(request)
	testenv.Check(t, err)
	defer func() { _ = response.Body.Close() }()
	for updates := bufio.NewScanner(response.Body); updates.Scan(); {
		if strings.Contains(updates.Text(), text) {
			return
		}
	}
	t.Errorf("the page answered %s, and never showed %q", response.Status, text)
}

//go:build browser && realcluster

package visual

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ebb/ebb/internal/testenv"
)

func TestPageFollowsAndSteersARollOnNomad(t *testing.T) {
	t.Parallel()
	rollFromAPhone(t, testenv.NewNomad(t, testenv.NomadOptions{}), "1 allocation gone")
}

func TestPageFollowsAndSteersARollOnKubernetes(t *testing.T) {
	t.Parallel()
	rollFromAPhone(t, testenv.NewKubernetes(t, testenv.KubernetesOptions{}), "1 pod gone")
}

// rollFromAPhone pauses and resumes a roll, restores its failed node, and cancels it. moved is what the page says of the first node's work.
func rollFromAPhone(t *testing.T, c testenv.Cluster, moved string) {
	cordoned := func(node string) bool {
		is, _ := c.Inspect(node)
		return is
	}
	c.Run(testenv.Workload{Name: "web"}, "n1")
	s := newStack(t, func(e *testenv.Ebb) *testenv.Service { return c.StartBridge(e).Ready() }, withAPI)
	roll := s.Run("roll", "n1", "n2", "n3", "--id", "december", "--no-steering", "--exec", heldStep("exec"))
	b := s.openAs("operator", s.services["nats"].URL())
	b.Do(chromedp.EmulateViewport(360, 740))
	b.Shows(".underWay "+row("n1"), "running exec")
	equal(t, "whether n1 is cordoned", cordoned("n1"), true)

	b.Confirm("Pause the roll december")
	s.release("exec", 0, "n1")
	b.Shows(".finished "+row("n1"), "done", moved)
	b.Shows(".request .summary", "paused", "1 of 3 nodes done", "2 to go")
	equal(t, "whether a node is cordoned during the pause", cordoned("n1") || cordoned("n2"), false)

	s.release("exec", 3, "n2")
	b.Confirm("Resume the roll december")
	b.Shows("#alerts", "The roll december has halted")
	b.Shows(".failed "+row("n2"), "exited with code 3", "the output of exec-n2")
	roll.Exits(1)
	equal(t, "whether the failed node is cordoned", cordoned("n2"), true)
	b.Confirm("Restore n2")
	testenv.Await(t, "n2 to be in service", func() bool { return !cordoned("n2") })
	b.Confirm("Cancel the roll december")
	b.Shows(".finished "+row("n3"), "cancelled")
	b.Lacks(".alarm")
}

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (s *stack) roll(line string, steps []string) *testenv.Process {
	s.Helper()
	return s.Run(slices.Concat([]string{"roll"}, strings.Fields(line), steps)...)
}

func (s *clusterStack) wantAllInService() {
	s.Helper()
	for _, node := range testenv.Nodes {
		cordoned, _ := s.cluster.Inspect(node)
		equal(s, "whether "+node+" is cordoned", cordoned, false)
	}
}

func TestARollTakesEachNodeThroughItsStepsThoughItIsKilled(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(web, "n1", "n1", "n2")
		steps := newHeldSteps(s.stack)
		start := func() *testenv.Process {
			return s.roll("n1 n2 n3 --id december", steps.flags("only-if", "before", "exec", "reboot", "verify"))
		}
		roll := start()
		steps.exit("only-if", "n1", 0)
		steps.await("before", "n1")
		s.wantNode("n1", false, "web", "web")
		steps.exit("before", "n1", 0)
		steps.await("exec", "n1")
		s.wantNode("n1", true)
		s.ebb("restore n1").Exits(2).Says("under way in the roll december")
		// A restart during --exec is not the reboot, and neither is a command that says it is done.
		s.cluster.Reboot("n1")
		steps.exit("exec", "n1", 0)
		steps.exit("reboot", "n1", 255)
		roll.Says("n1: waiting for its restart; the reboot command exited with code 255").Kill()
		s.ebb("status --request december").Exits(0).Says("0 of 3 nodes done, 1 under way, 2 left", "waiting for its restart")
		s.ebb("report december").Exits(3).Says("waiting (exit 255)")

		roll = start().Says("is not sent again")
		watcher := s.ebb("wait december")
		s.cluster.Reboot("n1")
		steps.exit("verify", "n1", 75)
		steps.await("verify", "n1")
		s.wantNode("n1", true)
		steps.exit("verify", "n1", 0)
		steps.exit("only-if", "n2", 1)
		for _, step := range []string{"only-if", "before", "exec", "reboot"} {
			steps.exit(step, "n3", 0)
		}
		s.wantNode("n3", true)
		s.cluster.Reboot("n3")
		steps.exit("verify", "n3", 0)
		roll.Exits(0).Says("n1: done", "n2: skipped", "2 of 3 nodes done, 1 skipped")
		watcher.Exits(0).Says("2 of 3 nodes done, 1 skipped")

		start().Exits(0).Says("2 of 3 nodes done, 1 skipped")
		equal(s, "the steps that ran", steps.started(), []string{
			"only-if n1", "before n1", "exec n1", "reboot n1", "verify n1", "verify n1", "only-if n2", "only-if n3", "before n3", "exec n3", "reboot n3", "verify n3",
		})
		s.wantAllInService()
		fewest, _ := s.history.Extremes("web", 3)
		equal(s, "the fewest healthy copies", fewest, 2)
		var report ebbv1.RollReply
		testenv.Check(s, protojson.Unmarshal([]byte(s.ebb("report december --json").Exits(0).Stdout()), &report))
		equal(s, "the allocs that left n1", report.Nodes[0].Moved, 2)
	})
}

func TestARollThatNeedsAnotherFlagStillRestoresEveryNode(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) { s.rollPastBatchWork("") })
}

// rollPastBatchWork gives --stop-batch to the drain of a roll's first node, and then to the whole roll. target has the flags that find the ebb.
func (s *clusterStack) rollPastBatchWork(target string) {
	s.Helper()
	for _, node := range []string{"n1", "n2"} {
		work := report
		work.Name += node
		s.cluster.Run(work, node)
	}
	steps := newHeldSteps(s.stack)
	roll := s.roll("n1 n2 --id december "+target, steps.flags("exec")).Says("is batch work")
	s.ebb("roll n1 --id december --update --stop-batch " + target).Exits(0)
	steps.await("exec", "n1")
	s.wantNode("n1", true)
	steps.exit("exec", "n1", 0)
	testenv.Await(s, "the batch work of n2 to hold the roll", func() bool { return strings.Contains(s.output("status n2 "+target), "reportn2") })
	roll.Signal(syscall.SIGINT).Exits(3)
	equal(s, "the steps that ran", steps.started(), []string{"exec n1"})

	roll = s.roll("n1 n2 --id december --stop-batch "+target, steps.flags("exec"))
	steps.await("exec", "n2")
	s.wantNode("n2", true)
	steps.exit("exec", "n2", 0)
	roll.Exits(0).Says("2 of 2 nodes done")
	s.wantAllInService()
}

func TestARollThatFailsOnItsLastNodeSaysSoAndCanBeRetried(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(web, "n1", "n2")
		steps := newHeldSteps(s.stack)
		roll := s.roll("n1 n2 --id december", steps.flags("exec"))
		steps.exit("exec", "n1", 0)
		steps.exit("exec", "n2", 100)
		roll.Exits(1).Says("n2: failed: exec exited with code 100", "| output of exec on n2", "1 of 2 nodes done, 1 failed")
		s.wantNode("n2", true)
		s.ebb("report december").Exits(1).Says("output of exec on n2")
		s.roll("n1 n2 --id december", steps.flags("exec")).Exits(1)

		roll = s.roll("n1 n2 --id december --retry-failed", steps.flags("exec"))
		steps.exit("exec", "n2", 0)
		roll.Exits(0).Says("2 of 2 nodes done")
		equal(s, "the steps that ran", steps.started(), []string{"exec n1", "exec n2", "exec n2"})
		s.wantAllInService()
	})
}

func TestASecondTerminalPausesAndCancelsARoll(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Run(web, "n1", "n2", "n3")
		steps := newHeldSteps(s.stack)
		roll := s.roll("n1 n2 n3 --id december", steps.flags("exec"))
		steps.await("exec", "n1")
		s.ebb("pause --request december -m lunch").Exits(0)
		steps.exit("exec", "n1", 0)
		roll.Says("n1: done", "no other node starts: the request is paused (lunch)")
		s.wantAllInService()
		s.ebb("resume --request december").Exits(0)
		steps.await("exec", "n2")
		s.ebb("cancel --request december").Exits(0).Says("n2 stays cordoned: its step exec is still running", "n3: taken out of its roll")
		roll.Says("waiting for 1 running command")
		steps.exit("exec", "n2", 0)
		roll.Exits(1).Says("1 of 3 nodes done, 2 cancelled")
		s.wantNode("n2", true)
		s.ebb("restore --request december").Exits(0).Says("n2: in service")
		s.wantAllInService()
		equal(s, "the steps that ran", steps.started(), []string{"exec n1", "exec n2"})
	})
}

func TestAStepThatWasInterruptedRunsAgainOnlyWithRetries(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	steps := newHeldSteps(s.stack)
	interrupt := func(line, node string) *testenv.Process {
		killed := s.roll(line, steps.flags("exec"))
		steps.await("exec", node)
		killed.Kill()
		steps.exit("exec", node, 0)
		return s.roll(line, steps.flags("exec"))
	}
	once, twice := interrupt("n1 --id once", "n1"), interrupt("n2 --id twice --retries 1", "n2")
	once.Exits(1).Says("n1: failed: exec was interrupted")
	s.wantNode("n1", true)
	steps.exit("exec", "n2", 0)
	twice.Exits(0).Says("exec was interrupted", "running exec again (run 2)")
	equal(t, "the steps that ran", steps.started(), []string{"exec n1", "exec n2", "exec n2"})
}

func TestARollWithNothingDeployedHasGuestsAndLetsItsCommandsFinish(t *testing.T) {
	t.Parallel()
	s := bareStack(t)
	const cluster = " --cluster sim --data state --sim-start-delay 10ms"
	steps := newHeldSteps(s)
	roll := s.roll("node-1 node-2 node-3 --id december"+cluster, steps.flags("exec"))
	steps.await("exec", "node-1")
	s.ebb("status --request december"+cluster).Exits(0).Says("node-1", "running exec")
	s.ebb("check node-1" + cluster).Exits(0)
	s.ebb("drain node-4" + cluster).Exits(1).Says("another ebb is using it")
	roll.Signal(syscall.SIGINT).Says("waiting for 1 running command")
	steps.exit("exec", "node-1", 0)
	roll.Exits(3).Says("Run this command again with --id december")
	s.ebb("wait december" + cluster).Exits(2).Says("is suspended")

	roll = s.roll("node-1 node-2 node-3 --id december"+cluster, steps.flags("exec"))
	steps.await("exec", "node-2")
	s.ebb("pause" + cluster).Exits(0)
	watcher := s.ebb("wait december" + cluster)
	watcher.Says("no other node starts: all drains are paused")
	steps.exit("exec", "node-2", 0)
	watcher.Says("node-2: done")
	s.ebb("cancel --request december" + cluster).Exits(0).Says("node-3: taken out of its roll")
	roll.Exits(1).Says("2 of 3 nodes done, 1 cancelled")
	watcher.Exits(1).Says("2 of 3 nodes done, 1 cancelled")
	equal(t, "the steps that ran", steps.started(), []string{"exec node-1", "exec node-2"})
}

func TestTheTextOfACommandNeverReachesTheBusAndANameIsNeverRun(t *testing.T) {
	t.Parallel()
	const name, secret = "$(touch pwned); `touch pwned`", "s3cret-in-the-command"
	c := testenv.NewSim(t)
	c.Simulator().AddNodes(name)
	s := newClusterStack(t, c)
	everything, err := s.Connect(s.As("ebb")).SubscribeSync(">")
	testenv.Check(t, err)
	s.Run("roll", name, "--id", name, "--show-output", "--exec", ": "+secret+`; printf '%s|%s\n' "$EBB_NODE" "$EBB_REQUEST"; test ! -e pwned`).Exits(0).
		Says("exec| " + name + "|" + name)
	for subject := ""; subject != "roll.ended"; {
		msg, err := everything.NextMsg(testenv.Timeout)
		testenv.Check(t, err)
		if subject = msg.Subject; strings.Contains(string(msg.Data), secret) {
			t.Errorf("a message on %s has the text of the command", subject)
		}
	}
	s.Run("roll", "n1", "--exec", "true", "--user", "requester").Exits(2).Says("does not let this user do that")
	s.Run("report", name, "--user", "observer").Exits(0)
}

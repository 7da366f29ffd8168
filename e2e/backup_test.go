package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// documented returns the block of commands in docs/upgrading.md that starts with this comment.
func documented(t testing.TB, comment string) string {
	t.Helper()
	page, err := os.ReadFile(testenv.Source("docs/upgrading.md"))
	testenv.Check(t, err)
	_, rest, found := strings.Cut(string(page), "```sh\n# "+comment+"\n")
	if !found {
		t.Fatalf("docs/upgrading.md has no steps for %q", comment)
	}
	steps, _, _ := strings.Cut(rest, "```")
	return steps
}

// restoreAnOlderBackup backs up with a drain open, lets that and another complete, and restores.
// backUp and restore are called with the services stopped, and leave NATS running.
func restoreAnOlderBackup(base *stack, backUp, restore func()) {
	cluster := testenv.NewSim(base)
	s := base.on(cluster)
	var stopBridge func()
	start := func(services ...string) {
		s.start(services...)
		stopBridge = s.RunBridge(cluster.Simulator())
		s.ready()
	}
	stop := func() {
		stopBridge()
		s.terminate(watchersAndCoordinator...)
	}
	start(watchersAndCoordinator...)
	s.startBlockedDrain().Kill()
	stop()
	s.joinDrain("unanswered")
	backUp()

	start(watchersAndCoordinator...)
	s.awaitJoined("unanswered")
	first := s.unblockDrain()
	s.ebb("drain n2").Exits(0)
	s.completion()
	s.receiveDurably(2, bus.DrainComplete)
	stops := len(s.history.Stops("web"))
	stop()
	restore()

	s.start("coordinator")
	s.ebb("pause --timeout 2m").Exits(0).Says("paused, with 1 drain open")
	s.statusSays("n1", "draining", "request unanswered")
	s.statusSays("n2", "n2 has no drain")
	start("nodewatcher", "jobwatcher", "deadline")
	s.ebb("check n2").Exits(1)
	s.ebb("resume").Exits(0)
	equal(s, "the drain that completes again", s.completion().DrainId, first.DrainId)
	equal(s, "the stops of web", len(s.history.Stops("web")), stops)

	s.ebb("drain n2").Exits(0)
	again := s.completion()
	s.ebb("restore n2").Exits(2).Says("ebb did not cordon n2")
	var replayed []string
	for _, event := range s.receiveDurably(2, bus.DrainComplete) {
		replayed = append(replayed, event.Message.(*ebbv1.DrainEnded).DrainId)
	}
	equal(s, "what a durable subscriber gets after the restore", replayed, []string{first.DrainId, again.DrainId})
}

func TestABackupOfTheDataDirectory(t *testing.T) {
	t.Parallel()
	s := newStack(t).ready()
	whileStopped := func(comment string) func() {
		return func() {
			s.terminate("nats")
			testenv.Start(t, s.Path(""), []string{"EBB_DATA=" + s.Path(".local/state/ebb/nats")}, "sh", "-ec", documented(t, comment)).Exits(0)
			s.start("nats")
			testenv.Await(t, "the subscriber to reconnect", func() bool { return s.nc.Flush() == nil })
		}
	}
	restoreAnOlderBackup(s, whileStopped("Back up a data directory"), whileStopped("Restore a data directory"))
}

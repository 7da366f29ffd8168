package e2e

import (
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

var commandsThatNeedEbb = []string{
	"drain node-1", "drain node-1 --detach", "drain node-1 --id chosen", "plan node-1", "status", "status --watch", "check node-1", "wait some-id",
	"events", "events --all", "events --no-follow", "cancel --all", "restore node-1", "resume", "repair", "pause --request none",
}

// wantAllToGiveUp runs every command at once. Each has to end because it found no ebb, and not at its default timeout.
func (s *stack) wantAllToGiveUp(why string) {
	s.Helper()
	var commands []*testenv.Process
	for _, line := range commandsThatNeedEbb {
		commands = append(commands, s.ebb(line))
	}
	for _, command := range commands {
		command.Exits(3).Says("found no ebb in 5s", why, "--cluster")
	}
}

func TestWithNoServerEveryCommandGivesUp(t *testing.T) {
	t.Parallel()
	s := bareStack(t)
	self := s.ebb("self-drain --node node-1 --timeout 1s")
	s.wantAllToGiveUp("cannot reach NATS at nats://" + s.Listen)
	self.Exits(3).Says("--cluster")
}

func TestWithNoEbbOnNATSEveryCommandGivesUpAndNoDrainIsStored(t *testing.T) {
	t.Parallel()
	s := bareStack(t)
	s.start("nats")
	s.ready()
	timed, patient := s.ebb("drain node-3 --timeout 10s"), s.ebb("drain node-2 --timeout 2m")
	s.wantAllToGiveUp("")
	timed.Exits(3).Says("the request was not stored", "--cluster")

	s.start(append(watchersAndCoordinator, simBridge)...)
	patient.Exits(0)
	s.ebb("status node-1").Exits(0).Says("no drain")
	s.ebb("status node-3").Exits(0).Says("no drain")
}

func TestACommandThatHasReachedEbbWaitsThroughAnOutage(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	s.terminate("coordinator")
	drain := s.ebb("drain node-1").Says("the request is stored, but no coordinator is answering")
	s.terminate("nats")
	// This command starts later, so the drain has waited for longer by the time that it gives up.
	s.ebb("status").Exits(3).Says("found no ebb")
	s.start("nats", "coordinator")
	drain.Exits(0)
	s.statusSays("node-1", "complete")
}

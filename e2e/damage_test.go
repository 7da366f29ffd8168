package e2e

import (
	"bytes"
	"strings"
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
)

var allStreams = []wire.Stream{wire.Requests, wire.Allocs, wire.Nodes, wire.Mirror, wire.Log, wire.Events}

// each returns a change that damages each of these streams in one way.
func each(damage func(*damageStack, wire.Stream), streams ...wire.Stream) func(*damageStack) {
	return func(s *damageStack) {
		for _, stream := range streams {
			damage(s, stream)
		}
	}
}

func cutBy(bytes int) func(*damageStack, wire.Stream) {
	return func(s *damageStack, stream wire.Stream) { s.cut(stream, bytes) }
}

// cutInside returns a change that ends the log's newest file in the middle of the last message on a subject with this prefix.
func cutInside(prefix string) func(*damageStack) {
	return func(s *damageStack) {
		_, data := s.newestBlock(wire.Log)
		at := bytes.LastIndex(data, []byte(prefix))
		if at < 0 {
			s.Fatalf("the log has no %s", prefix)
		}
		s.cut(wire.Log, len(data)-at)
	}
}

// awaitAnswer waits until a request has been answered by a coordinator that connected after NATS was restarted.
func (s *damageStack) awaitAnswer() { s.ebb("cancel --request none --timeout 1m").Exits(2) }

func TestAnOpenDrainSurvivesDamageThatLosesNoDecision(t *testing.T) {
	t.Parallel()
	others := []wire.Stream{wire.Requests, wire.Allocs, wire.Nodes, wire.Mirror, wire.Events}
	for name, c := range map[string]struct {
		signal syscall.Signal
		damage func(*damageStack)
	}{
		"the log loses 20 bytes":                   {syscall.SIGKILL, each(cutBy(20), wire.Log)},
		"the log loses 20 bytes after a shutdown":  {syscall.SIGTERM, each(cutBy(20), wire.Log)},
		"the log is cut inside an event":           {syscall.SIGKILL, cutInside(wire.EventPrefix)},
		"the mirror loses 20 bytes":                {syscall.SIGKILL, each(cutBy(20), wire.Mirror)},
		"the mirror loses 3000 bytes":              {syscall.SIGKILL, each(cutBy(3000), wire.Mirror)},
		"the requests lose 20 bytes":               {syscall.SIGKILL, each(cutBy(20), wire.Requests)},
		"the requests lose their files":            {syscall.SIGKILL, each((*damageStack).empty, wire.Requests)},
		"all streams lose 20 bytes":                {syscall.SIGKILL, each(cutBy(20), allStreams...)},
		"all streams lose 20 bytes after shutdown": {syscall.SIGTERM, each(cutBy(20), allStreams...)},
		"all but the log lose their files":         {syscall.SIGKILL, each((*damageStack).empty, others...)},
		"all but the log are deleted":              {syscall.SIGKILL, each((*damageStack).remove, others...)},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryNATS(t, func(s *damageStack) {
				s.startBlockedDrain().Kill()
				s.whileDown(c.signal, func() { c.damage(s) })
				s.ebb("pause --timeout 1m").Exits(0).Says("paused, with 1 drain open")
				s.ebb("resume").Exits(0)
				s.unblockDrain()
				s.drainIsDelivered("n2")
				s.ebb("repair").Exits(0).Says("nothing needed repair")
			})
		})
	}
}

func TestAnEndingWhoseEventWasCutOffIsStoredOnce(t *testing.T) {
	onEveryNATS(t, func(s *damageStack) {
		s.ebb("drain n1").Exits(0)
		id := s.completion().DrainId
		s.whileDown(syscall.SIGKILL, func() { cutInside(wire.EventPrefix + wire.DrainComplete)(s) })
		s.awaitAnswer()
		s.ready()
		equal(s, "the completions in the log", s.storage.count(wire.Log, wire.EventFilter(wire.DrainComplete)), 1)
		equal(s, "the drain of n1", s.drainStatus("n1").DrainId, id)
		s.ebb("check n1").Exits(0)
		s.drainIsDelivered("n2")
	})
}

func TestRequestsThatReuseSequencesAreCarriedOutUnderNewIDs(t *testing.T) {
	onEveryNATS(t, func(s *damageStack) {
		s.storage.publish(bus.DrainRequest, `{"nodes":["n1"]}`)
		first := s.completion()
		s.terminate("coordinator")
		s.whileDown(syscall.SIGKILL, func() { s.empty(wire.Requests) })
		// The stream is longer than the cursor again before a coordinator sees it.
		s.storage.publish(bus.DrainRequest, `{"nodes":["n2"]}`)
		s.storage.publish(bus.NodeRestore, `{"nodes":["n1"]}`)
		s.start("coordinator")
		second := s.completion()
		equal(s, "the requests", []string{first.Requests[0].Id, second.Requests[0].Id, second.Node.Name}, []string{"auto-1", "auto-2", "n2"})
		s.statusSays("n1", "in service")
		s.ready()
	})
}

func TestRequestsInAnOlderBackupDoNotRunAgain(t *testing.T) {
	onEveryNATS(t, func(s *damageStack) {
		s.terminate("coordinator")
		s.storage.publish(bus.DrainRequest, `{"nodes":["n1"]}`)
		restore := s.backUp(wire.Requests, wire.Mirror, wire.Events)
		s.start("coordinator")
		s.completion()
		s.ebb("restore n1").Exits(0)
		s.whileDown(syscall.SIGKILL, restore)
		s.drainIsDelivered("n2")
		s.wantNode("n1", false)
		s.ready()
	})
}

func TestASubscriberMissesNothingAfterTheCopiesOfTheEventsAreDamaged(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(*damageStack, wire.Stream){"cut": cutBy(1000), "emptied": (*damageStack).empty} {
		t.Run(name, func(t *testing.T) {
			onEveryNATS(t, func(s *damageStack) {
				s.drainIsDelivered("n1")
				s.whileDown(syscall.SIGKILL, func() {
					for _, s.account = range []string{"EBB_OBSERVER", "EBB"} {
						damage(s, wire.Events)
					}
				})
				s.drainIsDelivered("n2")
				s.ready()
			})
		})
	}
}

func TestALogThatIsLostTwiceDeliversEventsEachTime(t *testing.T) {
	onEveryNATS(t, func(s *damageStack) {
		s.drainIsDelivered("n1")
		for _, node := range []string{"n2", "n3"} {
			s.whileDown(syscall.SIGKILL, func() { s.empty(wire.Log) })
			s.drainIsDelivered(node)
		}
		s.whileDown(syscall.SIGKILL, func() { s.remove(wire.Events) })
		s.drainIsDelivered("n1")
	})
}

// wantLossReported checks that ebb names a loss and its repair, and is ready only after that.
func (s *damageStack) wantLossReported(loss string) {
	s.Helper()
	s.statusOutputSays(loss, "ebb repair")
	s.monitor.reportsNotReady("coordinator", loss)
	s.terminate("coordinator")
	s.start("coordinator")
	s.monitor.reportsNotReady("coordinator", "ebb repair")
	s.ebb("repair").Exits(0).Says(loss, "repaired")
	s.ready()
}

func TestALostLogRunsNothingAgainAndNamesItsCordons(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(s *damageStack, restore func()){
		"its files are lost": func(s *damageStack, _ func()) { s.whileDown(syscall.SIGKILL, func() { s.empty(wire.Log) }) },
		"it is deleted": func(s *damageStack, _ func()) {
			testenv.Check(s, s.storage.jetStream().DeleteStream(s.Context(), string(wire.Log)))
		},
		"it is purged": func(s *damageStack, _ func()) {
			log, err := s.storage.jetStream().Stream(s.Context(), string(wire.Log))
			testenv.Check(s, err)
			testenv.Check(s, log.Purge(s.Context()))
		},
		"it is restored with the requests": func(s *damageStack, restore func()) { s.whileDown(syscall.SIGKILL, restore) },
	} {
		t.Run(name, func(t *testing.T) {
			onEveryNATS(t, func(s *damageStack) {
				s.terminate("coordinator")
				s.storage.publish(bus.DrainRequest, `{"nodes":["n3"]}`)
				restore := s.backUp(wire.Log, wire.Requests)
				s.start("coordinator")
				s.completion()
				s.storage.publish(bus.DrainRequest, `{"id":"ended","nodes":["n3"]}`)
				s.completion()
				s.ebb("restore n3").Exits(0)
				s.cluster.Run(report, "n1")
				s.ebb("drain n1 --detach").Exits(0)
				s.statusSays("n1", "batch work")
				open := s.drainStatus("n1").DrainId
				s.ebb("pause").Exits(0)
				s.awaitCopied()

				lose(s, restore)
				equal(s, "the drain that fails", s.ending(bus.DrainFailed).DrainId, open)
				s.statusOutputSays("ebb cordoned n1", "run: ebb restore n1\n", "recovered")
				s.storage.publish(bus.DrainRequest, `{"id":"ended","nodes":["n3"]}`)
				s.ebb("resume --name recovered").Exits(0)
				s.drainIsDelivered("n2")
				s.statusSays("n3", "n3 has no drain")
				s.wantNode("n3", false)
				s.wantLossReported("EBB_LOG has lost")
				s.ebb("restore n1").Exits(0).Says("n1: in service")
				s.wantNode("n1", false, "report")
				if status := s.output("status"); strings.Contains(status, "ebb cordoned") {
					s.Errorf("status still names a cordon:\n%s", status)
				}
			})
		})
	}
}

// awaitCopied waits until ebb's own copy of the events has every answer.
func (s *damageStack) awaitCopied() {
	s.Helper()
	testenv.Await(s, "the copy of the events", func() bool {
		return s.storage.count(wire.Events, wire.DrainAccepted) == s.storage.count(wire.Log, wire.EventFilter(wire.DrainAccepted))
	})
}

func TestADrainThatWasCancelledInLostCommitsDoesNotGoOn(t *testing.T) {
	onEveryNATS(t, func(s *damageStack) {
		s.cluster.Run(report, "n1")
		s.ebb("drain n1 --detach").Exits(0)
		s.statusSays("n1", "batch work")
		restore := s.backUp(wire.Log, wire.Events)
		s.ebb("cancel n1 --keep-cordon --timeout 1m").Exits(0)
		testenv.Await(s, "the purge of the cancel", func() bool { return s.storage.count(wire.Requests, wire.DrainCancel) == 0 })
		s.whileDown(syscall.SIGTERM, restore)
		s.statusOutputSays("failed")
		s.wantLossReported("EBB_LOG has no answer to request")
		s.drainIsDelivered("n2")
		s.wantNode("n1", true, "report")
	})
}

func TestAnUnansweredRequestThatIsRemovedIsReported(t *testing.T) {
	onEveryNATS(t, func(s *damageStack) {
		s.terminate("coordinator")
		s.storage.publish(bus.DrainRequest, `{"nodes":["n1"]}`)
		s.storage.publish(bus.DrainRequest, `{"nodes":["n2"]}`)
		s.storage.publish(bus.DrainRequest, `{"nodes":["n3"]}`)
		requests, err := s.storage.jetStream().Stream(s.Context(), string(wire.Requests))
		testenv.Check(s, err)
		testenv.Check(s, requests.DeleteMsg(s.Context(), 1))
		testenv.Check(s, requests.DeleteMsg(s.Context(), 3))
		s.start("coordinator")
		equal(s, "the node that is drained", s.completion().Node.Name, "n2")
		s.statusOutputSays("no answer to request 1, which EBB_REQUESTS no longer holds")
		s.wantLossReported("no answer to request 3, which EBB_REQUESTS no longer holds")
	})
}

func TestACommandSendsItsRequestAgainIfNATSLosesIt(t *testing.T) {
	onEveryNATS(t, func(s *damageStack) {
		s.terminate("coordinator")
		pause := s.ebb("pause --timeout 2m").Says("the request is stored")
		s.whileDown(syscall.SIGKILL, func() { s.empty(wire.Requests) })
		s.start("coordinator")
		pause.Exits(0)
		s.statusOutputSays("paused")
	})
}

func TestACordonIsFoundAfterTheLogIsDeleted(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.cluster.Cordon("n2", true)
		s.ebb("drain n1").Exits(0)
		testenv.Await(s, "the copy of the ending", func() bool { return s.storage.count(wire.Events, wire.DrainComplete) == 1 })
		testenv.Check(s, s.storage.jetStream().DeleteStream(s.Context(), string(wire.Log)))
		s.statusOutputSays("ebb cordoned n1 for a drain", "run: ebb restore n1\n")
		s.ebb("restore n2").Exits(2).Says("ebb did not cordon n2")
		s.ebb("restore n1").Exits(0).Says("n1: in service")
		s.wantNode("n1", false)
	})
}

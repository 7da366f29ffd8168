//go:build packaging

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
)

// breakAStream has NATS fail a write, after which it takes no more on that stream. A commit seldom gets that far.
func breakAStream(s *stack, server *testenv.Service) {
	s.Helper()
	server.Await("a failed write", func() bool {
		testenv.Check(s, s.nc.Publish(string(bus.DrainRequest), []byte(strings.Repeat("junk", 16<<10))))
		return strings.Contains(server.Stderr(), "critical write error")
	})
}

func TestPackagingAFullDiskHoldsADrainUpAndLosesNothing(t *testing.T) {
	t.Parallel()
	disk, cluster, base := testenv.NewDisk(t), testenv.NewSim(t), newStack(t).ready()
	base.terminate("nats")
	base.start(append(watchersAndCoordinator, "nats --data "+disk.Dir)...)
	cluster.StartBridge(base.Ebb)
	s := base.ready().on(cluster)
	drain := s.startBlockedDrain()
	s.terminate("coordinator")
	s.joinDrain("before")

	disk.Fill(func() {
		breakAStream(s.stack, s.services["nats"])
		s.start("coordinator")
		s.monitor.reportsNotReady("nats", "the disk of "+disk.Dir+" is full")
		s.monitor.reportsNotReady("coordinator", "commit to EBB_LOG")
		s.statusOutputSays("no coordinator is answering", "the disk of "+disk.Dir+" is full")
	})
	s.services["nats"].Says("restarting NATS")
	s.ready().awaitJoined("before")
	s.unblockDrain()
	drain.Exits(0)
}

func TestPackagingEverythingInOneProcessWaitsForSpace(t *testing.T) {
	t.Parallel()
	disk, s := testenv.NewDisk(t), bareStack(t)
	serve := func() *testenv.Service {
		s.services["nats"] = s.Serve(nil, append(quickSim, "--data", disk.Dir)...)
		return s.services["nats"]
	}
	first := serve().Ready()
	s.nc = s.Connect()
	s.ebb("drain node-1").Exits(0)
	disk.Fill(func() {
		breakAStream(s, first)
		s.monitor.reportsNotReady("nats", "is full")
	})
	first.Says("restarting NATS")
	first.Ready()
	s.ebb("drain node-2").Exits(0)
	first.Signal(syscall.SIGTERM).Exits(0)

	disk.Fill(func() {
		s.ebb("drain node-3 --cluster sim --data " + disk.Dir).Exits(1).Says("is full")
		serve()
		s.monitor.reportsNotReady("nats", "is full")
	})
	s.ready()
	s.ebb("drain node-3").Exits(0)
	equal(t, "the completions", strings.Count(s.ebb("events --no-follow --json").Exits(0).Stdout(), `"subject":"drain.complete"`), 3)
}

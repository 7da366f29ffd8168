package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestDeadlinesThatPassWhileTheClusterIsOutOfReach(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	s.cluster.Run(report, "n1", "n2")
	s.ebb("drain n1 n2 --concurrency 2 --detach").Exits(0)
	s.statusSays("n1", "batch work")
	s.statusSays("n2", "batch work")

	s.cluster.Outage(func() {
		s.monitor.reportsNotReady("coordinator", "cannot reach")
		s.ebb("drain n1 --update --deadline 1s --on-deadline force --detach").Exits(0)
		s.ebb("drain n2 --update --deadline 1s --on-deadline fail --detach").Exits(0)
		failed := s.ending(bus.DrainFailed)
		equal(s, "what failed, and why", []any{failed.Node.Name, failed.Reason}, []any{"n2", ebbv1.EndReason_END_REASON_DEADLINE})
		if !strings.Contains(failed.Message, "the mirror of the cluster is stale") {
			s.Errorf("the failure does not give the cause: %s", failed.Message)
		}
		s.statusSays("n1", "forced", "the mirror of the cluster is stale", "cannot reach")
		s.monitor.mirrorAgeExceeds(5)
		s.monitor.metricsSay("coordinator", `ebb_drains_blocked{reason="mirror_stale"} 1`, `ebb_allocs_moved_total 0`)
		s.noMoreEndings()
		s.wantStops("report")
	})
	ending := s.completion()
	equal(s, "what was forced", jobsOf(ending.Forced), []string{"report"})
	s.wantNode("n2", true, "report")
	s.noMoreEndings()
}

func TestAChangedPasswordIsTakenUpWithoutARestartOfTheServices(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	old := s.Password("ebb")
	s.ebb("drain node-1").Exits(0)

	// The services still have the old password, as happens when each has its own copy of the secret.
	s.terminate("nats")
	testenv.Start(t, s.Path(""), nil, "cp", "-r", testenv.Secrets, "new").Exits(0)
	write(t, s.Path("new/ebb"), []byte("ch4nged"))
	s.start("nats --secrets new")
	s.monitor.reportsNotReady("coordinator", "does not take the user and password")
	s.statusOutputSays("no coordinator is answering")
	drain := s.ebb("drain node-2 --timeout 2m").Says("no process of ebb is answering")

	write(t, s.Path(testenv.Secrets+"/ebb"), []byte("ch4nged"))
	s.ready()
	drain.Exits(0)
	for name, service := range s.services {
		if logs := service.Stderr(); strings.Contains(logs, old) || strings.Contains(logs, "ch4nged") {
			t.Errorf("%s has logged a password", name)
		}
	}
}

func TestAServerWithNoQuorumIsNotReady(t *testing.T) {
	t.Parallel()
	s := bareStack(t)
	s.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
	var peers []string
	for range 3 {
		peers = append(peers, fmt.Sprintf("127.0.0.1:%d", testenv.FreePort(t)))
	}
	listens := []string{s.Listen, "127.0.0.1:0", "127.0.0.1:0"}
	serve := func(i int) *testenv.Service {
		name := fmt.Sprint("server-", i)
		return s.Serve(nil, "nats", "--listen", listens[i], "--data", name, "--name", name, "--peer-listen", peers[i], "--peers", strings.Join(peers, ","))
	}
	s.services["nats"] = serve(0)
	s.monitor.reportsNotReady("nats", "no quorum")
	others := []*testenv.Service{serve(1), serve(2)}
	s.ready()
	for _, other := range others {
		other.Ready()
	}
	for _, other := range others {
		other.Kill()
	}
	s.monitor.reportsNotReady("nats", "no quorum")
	s.statusOutputSays("no quorum")
}

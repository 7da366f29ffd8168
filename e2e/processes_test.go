package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const simBridge = "bridge --cluster sim --sim-start-delay 100ms"

func (s *stack) request(subject bus.Subject, body string) string {
	s.Helper()
	reply, err := s.nc.Request(string(subject), []byte(body), testenv.Timeout)
	testenv.Check(s, err)
	return string(reply.Data)
}

func TestAnotherServiceRequestsInJSONAndHearsOneCompletion(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	for body, cause := range map[string]string{
		``: "empty", `junk`: "neither protobuf nor", `{"node":"node-1"}`: `unknown field "node"`,
		`{"nodes":["node-1","node-9"]}`: `unknown node "node-9"`, `{"nodes":["node-1"],"deadline":"-5s"}`: "deadline is negative",
	} {
		s.request(bus.DrainRequest, body)
		rejected := &ebbv1.Rejected{}
		if s.receive(bus.DrainRejected, rejected); !strings.Contains(rejected.Cause, cause) {
			t.Errorf("%q was rejected with %q, want %q", body, rejected.Cause, cause)
		}
	}
	s.ebb("status").Exits(0).Says("no drains")

	const body = `{"id":"r1","nodes":["node-1"],"deadline":"600s","meta":{"ticket":"OPS-7"}}`
	s.request(bus.DrainRequest, body)
	s.request(bus.DrainRequest, body)
	accepted := &ebbv1.Accepted{}
	s.receive(bus.DrainAccepted, accepted)
	ending := s.ending(bus.DrainComplete)
	equal(t, "the drain", ending.DrainId, accepted.Nodes[0].DrainId)
	equal(t, "the machine", ending.Node.ProviderId, "sim://node-1")
	s.request(bus.DrainRequest, body)
	s.noMoreEndings()

	var status struct{ Drains []struct{ Phase string } }
	testenv.Check(t, json.Unmarshal([]byte(s.request(bus.DrainStatus, `{"requestId":"r1"}`)), &status))
	equal(t, "the status", status.Drains, []struct{ Phase string }{{"PHASE_COMPLETE"}})
}

func TestReadinessSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	s := newStack(t, "coordinator")
	s.monitor.notReady("coordinator", "no heartbeat from the bridge")
	s.start(simBridge)
	s.ready()
	s.services["nats"].Signal(syscall.SIGTERM).Exits(0)
	s.monitor.notReady("coordinator", "cannot reach NATS at nats://"+s.Listen)
	s.start("nats")
	s.ready()

	var lines []string
	for _, service := range s.services {
		lines = slices.AppendSeq(lines, strings.Lines(service.Stderr()))
	}
	for _, line := range nonEmpty(t, "log lines", lines) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a line of the log is not JSON: %s", line)
		}
	}
}

func TestALeaderThatIsTerminatedHandsOver(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	for _, service := range []string{"coordinator", simBridge} {
		name := strings.Fields(service)[0]
		leader := s.services[name].Says(`"leading"`)
		s.start(service)
		standby := s.services[name].Ready()
		leader.Signal(syscall.SIGTERM).Exits(0).Says("handed over")
		standby.Says(`"leading"`)
	}
	s.ebb("drain node-1").Exits(0)
	s.ending(bus.DrainComplete)
	s.noMoreEndings()
}

func TestADrainSurvivesTheDeathOfEachProcess(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	drain := s.startBlockedDrain()
	deadline := func() time.Time { return s.drainStatus("n1").Deadline.AsTime() }
	before := deadline()
	for _, service := range append(watchersAndCoordinator, "nats") {
		s.services[service].Kill()
		s.start(service)
	}
	s.ready()
	testenv.Await(t, "the subscriber to reconnect", s.nc.IsConnected)
	s.noMoreEndings()
	equal(t, "the deadline", deadline(), before)

	s.releaseWorkloads()
	s.completion()
	drain.Exits(0)
	s.wantStops("web", 2, 2)
	s.noMoreEndings()
}

func TestAFrozenLeaderIsReplacedAndEndsNothingTwice(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	drain := s.startBlockedDrain()
	frozen := s.services["coordinator"].Signal(syscall.SIGSTOP)
	s.start("coordinator")
	s.releaseWorkloads()
	s.completion()
	drain.Exits(0)

	frozen.Signal(syscall.SIGCONT).Says("not ready")
	s.services["coordinator"].Kill()
	frozen.Says(`"epoch":3`)
	s.noMoreEndings()
	s.wantStops("web", 2, 2)
}

func TestEverythingInOneProcessKeepsItsHistory(t *testing.T) {
	t.Parallel()
	e := testenv.NewEbb(t)
	serve := func() *testenv.Service {
		return e.Serve([]string{"EBB_SIM_START_DELAY=50ms"}, "--cluster", "sim").Ready()
	}
	first := serve()
	e.Run("drain", "node-2").Exits(0)
	first.Signal(syscall.SIGTERM).Exits(0)

	// Turning authentication on loses nothing.
	e.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
	serve()
	e.Run("status", "node-2").Exits(0).Says("node-2: complete", "; cordoned")
	events := e.Run("events", "--all", "--no-follow", "--json", "--user", "ebb").Exits(0).Stdout()
	equal(t, "the completions", strings.Count(events, `"subject":"drain.complete"`), 1)
	e.RunWith([]string{"NATS_USER=observer"}, "restore", "node-2").Exits(2).Says("does not let this user")
}

func TestADrainWithNothingDeployedDoesNotForceAnotherThatWasSuspended(t *testing.T) {
	t.Parallel()
	e := testenv.NewEbb(t)
	ebb := func(line string) *testenv.Process {
		return e.Run(strings.Fields(line + " --cluster sim --sim-start-delay 1h")...)
	}
	ebb("drain node-1 --deadline 3s").Says("scheduled as", "started").Signal(syscall.SIGINT).Exits(3)
	testenv.Await(t, "the deadline", func() bool {
		status := ebb("status node-1").Exits(0).HideOutput().Stdout()
		return strings.Contains(status, "past its deadline") || strings.Contains(status, "forced")
	})
	ebb("drain node-2").Exits(2).Says("the suspended drain of node-1 is past its deadline")
}

func TestADrainWithNothingDeployedIsResumedWhenRunAgain(t *testing.T) {
	t.Parallel()
	e := testenv.NewEbb(t)
	first := e.Run("drain", "--cluster", "sim", "--sim-start-delay", "1h", "node-1", "--stop-batch").Says("node-1: draining")
	first.Signal(syscall.SIGINT).Exits(3).Says("the drain is suspended")
	e.Run("drain", "--cluster", "sim", "node-1").Exits(2).Says("has --stop-batch; give that again")
	e.Run("drain", "--cluster", "sim", "--sim-start-delay", "20ms", "node-1", "--stop-batch").Exits(0).Says("already scheduled", "node-1: complete")
}

func TestARemedyWithNothingDeployedWorksAsPasted(t *testing.T) {
	t.Parallel()
	e := testenv.NewEbb(t)
	first := e.Run("drain", "--cluster", "sim", "--sim-nodes", "1", "node-1", "--stop-batch").Says("(Ctrl-C first)")
	first.Signal(syscall.SIGINT).Exits(3)
	_, rest, _ := strings.Cut(first.Stderr(), "(Ctrl-C first):  ebb ")
	command, _, _ := strings.Cut(rest, "\n")
	e.Run(append(strings.Fields(command), "--timeout", "1m", "--settle", "0s", "--sim-start-delay", "20ms")...).Says("already scheduled", "1 of 2 gone")
}

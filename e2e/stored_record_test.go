package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var recordState = flag.String("record-state", "", "record the stored state of the current format first: new, or replace for one that has not been released")

func statePath(format int) string {
	return filepath.Join("testdata", fmt.Sprintf("state-format-%d.jsonl", format))
}

const (
	storedPolicy = `limits: {spacing: 1ms}
triggers: [{condition: Sick, deadline: 24h}]
steps:
  - {name: passed, at: cordoned, selector: gated=true, command: echo >>passed-runs}
  - {name: waiting, at: cordoned, selector: gated=true, command: test -e upgraded || exit 75}
`
	rejectedRequest = `{"id":"rejected","nodes":["nowhere"]}`
	storedLoss      = "no answer to request 1, which EBB_REQUESTS no longer holds"
)

// recordIfAsked writes the state of the current format, as -record-state says.
func recordIfAsked(t *testing.T) {
	currentState := statePath(lease.Format)
	switch _, err := os.Stat(currentState); {
	case *recordState == "":
		return
	case *recordState != "new" && *recordState != "replace":
		t.Fatalf("-record-state is %q, and neither new nor replace", *recordState)
	case *recordState == "new" && err == nil:
		t.Fatalf("%s exists, and later releases are held to it; if no release has had it, say -record-state=replace", currentState)
	}
	recorded := t.Run("record", func(t *testing.T) {
		s := newStack(t, "nodewatcher", "jobwatcher", "deadline")
		loseRequest(s)
		s.startWithPolicy()
		leaveDrainsInEveryPhase(s)
		testenv.Check(t, os.MkdirAll(filepath.Dir(currentState), 0o755))
		testenv.Check(t, os.WriteFile(currentState, s.storage.dumpState().encode(), 0o644))
	})
	if !recorded {
		t.FailNow()
	}
}

// startWithPolicy starts the two services that read the policy.
func (s *stack) startWithPolicy() {
	testenv.Check(s, os.WriteFile(s.Path("policy.yaml"), []byte(storedPolicy), 0o600))
	s.start("coordinator --config policy.yaml", "steprunner --config policy.yaml")
}

// startStoredRoll starts the runner of the stored roll. Its step adds each node's name to the file rolled.
func (s *stack) startStoredRoll() *testenv.Process {
	return s.Run("roll", "roll-done", "roll-draining", "roll-queued", "--id", "patch", "--no-deadline", "--exec", `echo "$EBB_NODE" >>rolled`)
}

// loseRequest removes the first request before a coordinator has read it.
func loseRequest(s *stack) {
	js, err := streams.Open(s.Context(), s.storage.jetStream().Conn(), 0)
	testenv.Check(s, err)
	s.storage.publish(bus.DrainRequest, `{"nodes":["spare-1"]}`)
	requests, err := js.Stream(s.Context(), string(wire.Requests))
	testenv.Check(s, err)
	testenv.Check(s, requests.DeleteMsg(s.Context(), 1))
}

// causeSnapshot adds and removes so many allocs that the bridge writes a snapshot, and waits until it has purged them.
func causeSnapshot(s *stack, c *sim.Cluster) {
	before := s.storage.count(wire.Mirror, wire.MirrorWorkloads[0])
	c.Run(sim.Job{Name: "passing"}, slices.Repeat([]string{"spare-1"}, 6000)...)
	testenv.Await(s, "the allocs to be mirrored", func() bool { return s.storage.count(wire.Mirror, wire.MirrorWorkloads[0]) > before+6 })
	c.Purge("passing")
	testenv.Await(s, "the purge after a snapshot", func() bool { return s.storage.count(wire.Mirror, wire.BatchSubject(1)) == 0 })
}

// leaveDrainsInEveryPhase stops ebb while it is working, as an upgrade would. Each node is named for the state in which it is left.
func leaveDrainsInEveryPhase(s *stack) {
	c := sim.New(time.Now)
	// Replacements go to the first schedulable nodes.
	c.AddNodes("spare-1", "spare-2", "complete", "failed", "cancelled", "alarmed", "settling", "stopping-system", "to-fail", "to-force",
		"draining", "scheduled", "paused", "cordoning", "unanswered", "to-cancel", "surging", "gated", "refreshing", "roll-done", "roll-draining", "roll-queued",
		"kept", "to-keep", "refused")
	c.Label("gated", "gated", "true")
	c.Cordon("refreshing", true)
	c.Declare(ebbv1.Feature_FEATURE_SHARED_DRAINS)
	c.Run(sim.Job{Name: "quick"}, "complete", "spare-1")
	c.Run(sim.Job{Name: "report", Class: ebbv1.Class_CLASS_BATCH}, "failed", "cancelled", "to-fail", "to-force", "to-cancel")
	// The changes to a drain with this many allocs are stored as progress records.
	c.Run(sim.Job{Name: "import", Class: ebbv1.Class_CLASS_BATCH}, "to-force", "to-force", "to-force")
	c.Run(sim.Job{Name: "slow", StartDelay: time.Hour}, "settling", "spare-1")
	c.Run(sim.Job{Name: "logs", Class: ebbv1.Class_CLASS_SYSTEM, StopDelay: time.Hour}, "stopping-system")
	c.Run(sim.Job{Name: "web"}, "draining", "draining", "scheduled", "cordoning", "unanswered")
	c.Run(sim.Job{Name: "api"}, "paused", "spare-2")
	c.Run(sim.Job{Name: "cache"}, "roll-draining", "spare-2")
	c.SetBudget(sim.Budget{Name: "cache", Jobs: []string{"cache"}, MinAvailable: 2})
	stopBridge := s.RunBridge(c)
	s.statusSays("spare-1", storedLoss, "has no drain")
	causeSnapshot(s, c)
	// This job is in a batch of changes, and the others are in the snapshot.
	c.Run(sim.Job{Name: "single", Surge: 1}, "surging")

	// Only the two deadlines of 5m pass in the downtime.
	drain := func(id, flags string) { s.ebb("drain --detach --settle 24h --id " + id + " " + flags).Exits(0) }
	s.ebb("drain complete --id first --meta ticket=OPS-1").Exits(0)
	s.ebb("drain failed --deadline 100ms --on-deadline fail").Exits(1)
	s.storage.publish(bus.DrainRequest, rejectedRequest)
	for _, node := range []string{"cancelled", "to-cancel", "settling", "stopping-system"} {
		drain(node, node+" --deadline 24h")
	}
	drain("to-fail", "to-fail --deadline 5m --on-deadline fail")
	drain("to-force", "to-force --deadline 5m --on-deadline force")
	c.SetCondition("alarmed", "Sick", "True")
	for node, says := range map[string]string{
		"cancelled": "batch work", "to-cancel": "batch work", "to-fail": "batch work", "to-force": "batch work",
		"settling": "slow has 1 of 2 healthy", "stopping-system": "to exit", "alarmed": "complete",
	} {
		s.statusSays(node, says)
	}
	s.storage.publish(bus.DrainCancel, `{"id":"archived-cancel","nodes":["cancelled"]}`)
	s.statusSays("cancelled", "not cordoned")

	s.ebb("cordon kept -m disk").Exits(0)
	c.Fail(sim.Cordon, sim.Fault{Err: fmt.Errorf("%w: the token may not write nodes", driver.ErrRefused)})
	s.ebb("cordon refused").Exits(1).Says("refused: the cluster has refused the cordon", "the token may not write nodes")
	c.Fail(sim.Cordon, sim.Fault{})

	drain("gated", "gated --no-deadline")
	s.statusSays("gated", "the step waiting")
	roll := s.startStoredRoll()
	s.statusSays("roll-draining", "cache")
	roll.Signal(syscall.SIGTERM).Exits(3)

	c.Fail(sim.Surge, sim.Fault{Err: errors.New("the scaling timed out")})
	drain("surging", "surging --deadline 24h")
	s.statusSays("surging", "the scaling timed out")
	c.Fail(sim.Stop, sim.Fault{Err: errors.New("the stop timed out")})
	drain("roll", "draining scheduled --deadline 24h --spacing 1s --meta ticket=OPS-2")
	drain("held", "paused --deadline 5m --on-deadline fail")
	s.statusSays("draining", "the stop timed out")
	s.statusSays("paused", "the stop timed out")
	s.ebb("pause --request held").Exits(0)
	s.ebb("pause --request to-cancel --name freeze").Exits(0)
	drain("joiner", "to-force --no-deadline")
	c.Fail(sim.Cordon, sim.Fault{Err: errors.New("the cordon timed out")})
	drain("cordoning", "cordoning --no-deadline")
	s.statusSays("cordoning", "the cordon timed out")
	s.storage.publish(bus.NodeCordon, `{"id":"to-keep","nodes":["to-keep"],"message":"fan"}`)
	s.statusSays("to-keep", "the cordon timed out")

	s.terminate("steprunner")
	c.Fail(sim.Inspect, sim.Fault{Err: errors.New("the read timed out")})
	s.storage.publish(bus.DrainRequest, `{"id":"refreshing","nodes":["refreshing"]}`)
	testenv.Await(s, "the request to wait for the bridge", func() bool {
		return slices.Contains(s.storage.dumpState().kinds(), "log.refresh") && s.storage.count(wire.Requests, ">") == 1
	})
	s.terminate(watchersAndCoordinator...)
	stopBridge()
	s.storage.publish(bus.DrainRequest, `{"id":"unanswered","nodes":["unanswered"]}`)
	s.storage.publish(bus.DrainCancel, `{"id":"unanswered-cancel","nodes":["to-cancel"]}`)
}

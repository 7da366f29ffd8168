package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var recordState = flag.String("record-state", "", "record the stored state of the current format first: new, or replace for one that has not been released")

var currentState = filepath.Join("testdata", fmt.Sprintf("state-format-%d.jsonl", lease.Format))

const (
	storedPolicy    = "triggers: [{condition: Sick, deadline: 24h}]\n"
	rejectedRequest = `{"id":"rejected","nodes":["nowhere"]}`
)

// recordIfAsked writes the state of the current format, as -record-state says.
func recordIfAsked(t *testing.T) {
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
		s.startCoordinator()
		leaveDrainsInEveryPhase(s)
		testenv.Check(t, os.MkdirAll(filepath.Dir(currentState), 0o755))
		testenv.Check(t, os.WriteFile(currentState, s.storage.dumpState(), 0o644))
	})
	if !recorded {
		t.FailNow()
	}
}

func (s *stack) startCoordinator() {
	testenv.Check(s, os.WriteFile(s.Path("policy.yaml"), []byte(storedPolicy), 0o600))
	s.start("coordinator --config policy.yaml")
}

// leaveDrainsInEveryPhase stops ebb while it is working, as an upgrade would. Each node is named for the state in which it is left.
func leaveDrainsInEveryPhase(s *stack) {
	c := sim.New(time.Now)
	// Replacements go to the first schedulable nodes.
	c.AddNodes("spare-1", "spare-2", "complete", "failed", "cancelled", "alarmed", "settling", "stopping-system", "to-fail", "to-force",
		"draining", "scheduled", "paused", "cordoning", "unanswered", "to-cancel", "surging")
	c.Run(sim.Job{Name: "quick"}, "complete", "spare-1")
	c.Run(sim.Job{Name: "report", Class: ebbv1.Class_CLASS_BATCH}, "failed", "cancelled", "to-fail", "to-force", "to-cancel")
	c.Run(sim.Job{Name: "slow", StartDelay: time.Hour}, "settling", "spare-1")
	c.Run(sim.Job{Name: "logs", Class: ebbv1.Class_CLASS_SYSTEM, StopDelay: time.Hour}, "stopping-system")
	c.Run(sim.Job{Name: "web"}, "draining", "draining", "scheduled", "cordoning", "unanswered")
	c.Run(sim.Job{Name: "api"}, "paused", "spare-2")
	c.Run(sim.Job{Name: "single", Surge: 1}, "surging")
	stopBridge := s.RunBridge(c)
	s.ready()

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

	for _, name := range watchersAndCoordinator {
		s.services[name].Signal(syscall.SIGTERM).Exits(0)
	}
	stopBridge()
	s.storage.publish(bus.DrainRequest, `{"id":"unanswered","nodes":["unanswered"]}`)
	s.storage.publish(bus.DrainCancel, `{"id":"unanswered-cancel","nodes":["to-cancel"]}`)
}

// kindsOf returns the kinds of record in a state. For a drain it gives the phase instead.
func kindsOf(records []*ebbv1.LogRecord) (kinds []string) {
	for _, r := range records {
		kind := string(r.ProtoReflect().WhichOneof(r.ProtoReflect().Descriptor().Oneofs().ByName("record")).Name())
		if d := r.GetDrain(); d != nil {
			kind = strings.ToLower(d.Phase.String())
		}
		if !r.Removed {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// reload has the leader's process accept a new policy file.
func (r *rig) reload(text string) {
	r.Helper()
	r.pass(time.Second)
	r.policy = r.load(text)
	r.toCoordinator(coordinator.PolicyRead{Policy: r.policy, ReadAt: r.now, Reloaded: true})
	r.pass(time.Second)
}

// takeOverWith has a coordinator with this policy of its own take the lead.
func (r *rig) takeOverWith(own coordinator.PolicyRead) {
	r.own = &own
	r.start(coordinatorProcess)
	r.pass(time.Second)
}

func (r *assertions) notes() string {
	return strings.Join(r.coordinator.Reporter.Status(&ebbv1.StatusQuery{}, r.now).Notes, "\n")
}

func TestAReloadedLimitAppliesToDrainsThatWait(t *testing.T) {
	r, _ := newFleet(t, 2)
	r.reload("limits: {spacing: 1h}")
	r.drain("n001")
	r.drain("n002")
	r.pass(time.Minute)
	r.wantPhase("n002", ebbv1.Phase_PHASE_SCHEDULED)
	r.reload("{}")
	r.wantPhase("n002", ebbv1.Phase_PHASE_COMPLETE)
	r.wantText(r.notes(), "no longer has spacing")
}

func TestAReloadChangesTheLimitsOfReboots(t *testing.T) {
	r := newRig(t, "n1")
	for _, c := range []struct {
		text string
		want uint32
	}{{"reboots: {concurrency: 2}", 2}, {"reboots: {concurrency: 5}", 5}, {"{}", 1}} {
		r.reload(c.text)
		r.equal("the concurrency with "+c.text, r.coordinator.State.Schedule(state.ScheduleOf(state.AgentRollID)).GetConcurrency(), c.want)
	}
}

func TestATakeoverDoesNotBringBackAReplacedPolicy(t *testing.T) {
	r := newRig(t, "n1")
	r.reload("limits: {max_draining: 9}")
	old, before := r.policy, r.now
	r.reload("limits: {max_draining: 1}")
	inForce := func() uint32 { return r.coordinator.State.Policy.MaxDraining.GetAmount() }

	r.takeOverWith(coordinator.PolicyRead{Policy: old, ReadAt: before})
	r.equal("the limit under a standby that has missed the edit", inForce(), uint32(1))
	r.takeOverWith(coordinator.PolicyRead{Policy: old, ReadAt: r.now, WrittenAt: before})
	r.equal("the limit under a new process that has the old file", inForce(), uint32(1))
	r.wantText(r.notes(), "older than the stored one")

	r.takeOverWith(coordinator.PolicyRead{Policy: old, ReadAt: r.now, WrittenAt: r.now})
	r.equal("the limit once the edit has been undone", inForce(), uint32(9))
	r.equal("the notes", r.notes(), "")
}

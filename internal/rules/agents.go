package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// DefaultRebootInterval is the least time between two reboots of one node, unless the policy gives another.
const DefaultRebootInterval = time.Hour

// CheckAgentReport returns what makes an agent's report invalid.
func CheckAgentReport(r *ebbv1.AgentReport, caller *ebbv1.Caller) error {
	switch {
	case r.Node == "" && caller.GetRole() != ebbv1.Role_ROLE_NODE:
		return errors.New("the report names no node, and its login is not that of a node")
	case r.BootId == "":
		return errors.New("the report has no boot_id")
	case r.Runner == nil:
		return errors.New("the report has no runner")
	case len(r.Runner.Claims) > 1 || len(r.Runner.Results) > 1:
		return errors.New("the report has more claims or results than one node can have")
	case !slices.ContainsFunc(r.Steps, (*ebbv1.StepSpec).GetReboots):
		return errors.New("none of the report's steps reboots")
	default:
		return cmp.Or(checkSize("boot_id", len(r.BootId), limits.MaxIDBytes), checkSize("sentinel", len(r.GetSentinel()), limits.MaxIDBytes),
			checkSteps(r.Steps), CheckRunnerReport(r.Runner))
	}
}

// AgentRoll returns the request of the agents' roll under a policy's settings, which may be nil.
func AgentRoll(settings *ebbv1.Reboots) *ebbv1.RollRequest {
	r := &ebbv1.RollRequest{Id: state.AgentRollID, Drain: settings.GetDrain(), NoSteering: !settings.GetSteering()}
	r.Drain = RollDrain(r)
	r.Drain.Message, r.Drain.MaxFailures = "reboot required", cmp.Or(r.Drain.MaxFailures, new(uint32(1)))
	return r
}

// NodeDrain returns the options of the drain that a roll gives one of its nodes.
func NodeDrain(roll *ebbv1.Roll, n *ebbv1.RollNode) *ebbv1.DrainRequest {
	if !n.Agent.GetIgnoreSystem() {
		return roll.Request.Drain
	}
	d := proto.CloneOf(roll.Request.Drain)
	d.IgnoreSystem = new(true)
	return d
}

// AsksForReboot reports whether an agent's report begins a new reboot. n is the node's latest reboot, or nil.
// The sentinel of a reboot that has ended begins no other, whether it has outlasted that reboot or a person has cancelled it.
func AsksForReboot(n *ebbv1.RollNode, r *ebbv1.AgentReport) bool {
	over := n == nil || state.RollNodeEnded(n) && !n.HoldsSlot && state.CurrentStep(n).GetState() != ebbv1.StepState_STEP_STATE_CLAIMED
	return over && r.GetSentinel() != "" && r.GetSentinel() != n.GetAgent().GetSentinel()
}

// AgentRestarted reports whether a report is the first from a machine that has restarted since its reboot step was claimed.
func AgentRestarted(n *ebbv1.RollNode, r *ebbv1.AgentReport) bool {
	return n.GetAgent().GetBootId() != "" && !n.Agent.Restarted && r.BootId != n.Agent.BootId
}

// AgentHasNews reports whether a report has something to store, other than claims and results. n may be nil.
func AgentHasNews(n *ebbv1.RollNode, r *ebbv1.AgentReport) bool {
	return SentinelChanged(n, r) || AgentRestarted(n, r)
}

// SentinelChanged reports whether a report's sentinel is to be stored. The first report after a reboot says whether the sentinel has
// outlasted it. One that appears later is a new need, and is not stored until the node is back in service and can ask again.
func SentinelChanged(n *ebbv1.RollNode, r *ebbv1.AgentReport) bool {
	tooEarly := n.GetAgent().GetRestarted() && n.HoldsSlot && r.GetSentinel() != ""
	return r.Sentinel != nil && *r.Sentinel != n.GetAgent().GetSentinel() && !tooEarly
}

// CheckMachine returns an error if a report does not come from the machine that the cluster knows as the node.
// It goes by the kernel's boot id, which is a UUID, or by the host name without its domain.
func CheckMachine(node *ebbv1.Node, r *ebbv1.AgentReport) error {
	ofKernel := func(id string) bool { return uuid.Validate(id) == nil }
	host := func(name string) string { return strings.ToLower(strings.Split(name, ".")[0]) }
	switch {
	case node.BootId != r.BootId && ofKernel(node.BootId) && ofKernel(r.BootId):
		return fmt.Errorf("this machine's boot id is not the one that the cluster has for %s: either its kubelet has not started yet, or this is another machine", node.Name)
	case node.Hostname != "" && r.Hostname != "" && host(node.Hostname) != host(r.Hostname):
		return fmt.Errorf("this machine's host name is %q, and that of %s is %q: either this is another machine, or it was renamed and its Nomad agent needs a restart",
			words.Clip(r.Hostname, 100), node.Name, node.Hostname)
	default:
		return nil
	}
}

// RebootWaitReason is a reason of one node's own why its reboot does not start.
type RebootWaitReason int

// The zero RebootWaitReason means that there is none.
const (
	AgentSilent RebootWaitReason = iota + 1
	NodeOutOfService
	RebootedLately
	NodeYielded
)

// RebootWait says why a node's reboot does not start. Until is set if time alone ends the wait.
type RebootWait struct {
	Reason RebootWaitReason
	Until  time.Time
}

// WaitOfReboot returns why a queued node of the agents' roll does not start, apart from the limits that all nodes share.
func WaitOfReboot(snap state.Snapshot, n *ebbv1.RollNode) RebootWait {
	node, interval := snap.Mirror.Node(n.Node.Id), DefaultRebootInterval
	if given := snap.State.Policy.GetReboots().GetMinInterval(); given != nil {
		interval = given.AsDuration()
	}
	switch rested := n.Agent.RebootedAt.AsTime().Add(interval); {
	case node == nil || node.Down || node.Unready || node.Cordoned && snap.State.Hold(node.Id).GetSteeringFor() == "":
		// Whoever has taken the node out of service may be working on it.
		return RebootWait{Reason: NodeOutOfService}
	case !n.Agent.Restarted && snap.Now.Before(rested):
		return RebootWait{RebootedLately, rested}
	case snap.Now.Before(n.Agent.NotBefore.AsTime()):
		return RebootWait{NodeYielded, n.Agent.NotBefore.AsTime()}
	default:
		return RebootWait{}
	}
}

// BootIDKey is the meta key under which a self-drain gives the id of the boot that is ending.
const BootIDKey = "boot_id"

// RestartedSince reports whether a drain has a self-drain of an earlier boot than this one, and none of this boot. d may be nil.
func RestartedSince(d *ebbv1.Drain, bootID string) (restarted bool) {
	for _, r := range slices.Concat(d.GetRequests(), d.GetEnding().GetRequests()) {
		if r.Meta[BootIDKey] == bootID {
			return false
		}
		restarted = restarted || r.Meta[BootIDKey] != ""
	}
	return restarted
}

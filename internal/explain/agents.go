package explain

import (
	"time"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// RebootWait says why a node's reboot does not start for a reason of its own, or returns "".
func RebootWait(snap state.Snapshot, n *ebbv1.RollNode, wait rules.RebootWait) string {
	switch wait.Reason {
	case rules.AgentSilent:
		return "its agent is not reporting"
	case rules.NodeOutOfService:
		if snap.Mirror.Node(n.Node.Id).GetCordoned() {
			return "it is cordoned, and is rebooted only once it is back in service"
		}
		return "it is not up"
	case rules.RebootedLately:
		return "it was rebooted lately, and the policy's min_interval lasts until " + words.Time(wait.Until.In(snap.Now.Location()))
	case rules.NodeYielded:
		return n.Message + "; it is tried again from " + words.Time(wait.Until.In(snap.Now.Location()))
	default:
		return ""
	}
}

// RebootsWait returns the blocker of the agents' roll when each of its queued nodes waits for a reason of its own. n is the first of them.
func RebootsWait(snap state.Snapshot, n *ebbv1.RollNode, wait rules.RebootWait) *ebbv1.Blocker {
	reason := ebbv1.BlockReason_BLOCK_REASON_LIMIT
	if wait.Reason == rules.AgentSilent {
		reason = ebbv1.BlockReason_BLOCK_REASON_RUNNER
	}
	return waitFor(reason, n.At, n.Node.Name+" is next, but "+RebootWait(snap, n, wait))
}

// RebootWindow returns the blocker of the agents' roll outside its own windows. opens is zero if no window is long enough.
func RebootWindow(snap state.Snapshot, n *ebbv1.RollNode, opens time.Time) *ebbv1.Blocker {
	b := waitFor(ebbv1.BlockReason_BLOCK_REASON_WINDOW, n.At, "the next window for reboots that a drain's deadline fits in opens at "+words.Time(opens.In(snap.Now.Location())))
	if opens.IsZero() {
		b.WaitingHelps, b.Message = false, "no window for reboots is long enough for a drain's deadline"
	}
	return b
}

// RebootOptions returns the blocker of the agents' roll when the policy gives its drains an option that the cluster does not have.
func RebootOptions(n *ebbv1.RollNode, cause error) *ebbv1.Blocker {
	return &ebbv1.Blocker{Reason: ebbv1.BlockReason_BLOCK_REASON_LIMIT, Since: n.At, Message: "the policy's settings for reboots have to change: " + cause.Error()}
}

// ForAgent words the blocker of the agents' roll for one waiting agent, which may not learn of other nodes. b may be nil.
func ForAgent(b *ebbv1.Blocker) string {
	switch b.GetReason() {
	case ebbv1.BlockReason_BLOCK_REASON_WINDOW:
		return b.Message
	case ebbv1.BlockReason_BLOCK_REASON_FAILURES:
		return "reboots have stopped after a failure; see " + words.Command("ebb", "report", state.AgentRollID)
	default:
		return "it waits for its turn"
	}
}

// NotBack says what is missing after a node's reboot. up is set if the cluster shows the node as up.
func NotBack(n *ebbv1.RollNode, up bool) string {
	switch {
	case !up:
		return "the node was not back"
	case n.Agent.GetRestarted():
		return "the cluster had not seen the node restart"
	default:
		return "the node's agent was not back"
	}
}

// RebootAdvice says why a node whose reboot has ended gets no other although its sentinel is there, or returns "".
func RebootAdvice(n *ebbv1.RollNode) string {
	switch {
	case !state.RollNodeEnded(n) || n.Agent.GetSentinel() == "":
		return ""
	case n.Phase == ebbv1.RollPhase_ROLL_PHASE_DONE:
		return "its sentinel has outlasted the reboot, and causes no other until it changes"
	case n.Agent.Restarted:
		return ""
	default:
		return "it still needs a reboot; to ask for one, run: " + resumeCommand(state.AgentRollID, "") + " --retry-failed"
	}
}

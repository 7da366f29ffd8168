package cli

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestTheLinesOfDrainsAndRollsSayWhatIsTrue(t *testing.T) {
	now := time.Now()
	in := func(seconds time.Duration) *timestamppb.Timestamp {
		return timestamppb.New(now.Add(seconds * time.Second))
	}
	fails := func(deadline, forceAt *timestamppb.Timestamp) string {
		return deadlineWords(&ebbv1.DrainStatus{OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL, Deadline: deadline, ForceAt: forceAt}, now)
	}
	reboot := func(output string) *ebbv1.RollNode {
		return &ebbv1.RollNode{Node: &ebbv1.NodeRef{Name: "n1"}, Phase: ebbv1.RollPhase_ROLL_PHASE_REBOOTING, DrainTime: durationpb.New(68 * time.Second), Steps: []*ebbv1.StepStatus{{
			Spec: &ebbv1.StepSpec{Name: "reboot", Reboots: true}, State: ebbv1.StepState_STEP_STATE_WAITING, Message: "exited with code 255", Output: output,
		}}}
	}
	c := &connection{targetFlags: " --cluster kubernetes --context prod", kubectlFlags: " --context prod"}
	halt := c.rollLines(&ebbv1.RollStatus{Request: &ebbv1.RequestRef{Id: "r"}, Blocker: &ebbv1.Blocker{
		Reason: ebbv1.BlockReason_BLOCK_REASON_FAILURES, Message: "stopped",
		WaysOut: []*ebbv1.WayOut{{What: "retry", Command: "ebb resume --retry-failed"}, {What: "remove it", Command: "kubectl delete node n1"}},
	}}, now)
	for _, line := range []struct{ got, want string }{
		{fails(in(22), nil), "will fail in 22s"},
		{fails(in(22), in(22)), "will force in 22s"},
		{fails(in(60), in(22)), "will force in 22s"},
		{fails(nil, in(22)), "will force in 22s"},
		{fails(in(10), in(22)), "will fail in 10s, but another request will force in 22s"},
		{blockerLines([]*ebbv1.Blocker{{Reason: ebbv1.BlockReason_BLOCK_REASON_NO_ROOM, Message: "full", WaitingHelps: true}}, now)[0], "  - full [no_room]"},
		{cordonWords(&ebbv1.DrainStatus{Revoked: true, Cordoned: true}), "since put back in service, and cordoned again"},
		{cordonWords(&ebbv1.DrainStatus{Revoked: true, Unavailable: "is down"}), "since put back in service, but it is down"},
		{rollNodeWords(reboot("Connection to n1 closed by remote host.\r\n")), "waiting for its restart; the connection closed, as is expected in a reboot"},
		{rollNodeWords(reboot("Permission denied (publickey).\n")), "waiting for its restart; the reboot command exited with code 255: Permission denied (publickey)."},
		{strings.Join(reportRows([]*ebbv1.RollNode{reboot("")})[1], " "), "n1 rebooting - - 1m8s - - waiting (exit 255)"},
		{
			rollNodeWords(&ebbv1.RollNode{Phase: ebbv1.RollPhase_ROLL_PHASE_FAILED, HoldsSlot: true, Unavailable: "is down"}),
			"failed; it is down, and keeps its slot until it is back in service or removed from the cluster",
		},
		{
			rollWords(&ebbv1.RollStatus{Request: &ebbv1.RequestRef{At: in(-60)}, EndedAt: in(0), State: ebbv1.RollState_ROLL_STATE_CANCELLED, Total: 3, Done: 2, Cancelled: 1}, now),
			"ended after 1m; 2 of 3 nodes done, 1 cancelled; no node failed",
		},
		{strings.Join(halt[1:], "\n"), `  stopped [failures]
    to retry:  ebb resume --retry-failed --cluster kubernetes --context prod
    to remove it:  kubectl delete node n1 --context prod
  To carry on after that, run the roll's command again. With --retry-failed, that command both tries the failed nodes again and carries on.`},
	} {
		if line.got != line.want {
			t.Errorf("got  %q\nwant %q", line.got, line.want)
		}
	}
}

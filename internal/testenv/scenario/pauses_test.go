package scenario

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestWorkGoesOnWhenTheLastPauseIsLifted(t *testing.T) {
	for name, scope := range map[string]string{"of all drains": `"request_id":""`, "of one request": `"request_id":"a"`} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "n1")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.drain("n1", `"id":"a"`, `"deadline":"10s"`)
			r.send(wire.DrainPause, `{"name":"freeze","message":"year end","requested_by":"finance",`+scope+`}`, `{"name":"incident",`+scope+`}`, `{`+scope+`}`)
			r.equal("the remedies", len(r.wantBlocker("n1", byPause, "freeze", "incident").WaysOut), 3)
			for _, other := range []string{"incident", "", "frieze"} {
				r.pass(time.Minute)
				r.start(services...)
				r.send(wire.DrainResume, fmt.Sprintf(`{"name":%q,%s}`, other, scope))
				r.wantText(r.warnings(), `still paused under the name "freeze" (year end) by finance`)
			}
			r.wantText(r.warnings(), `there is no pause with the name "frieze"`)
			r.wantBlocker("n1", byPause, "freeze", "year end", "finance", "--name freeze")
			r.mayForceAfter(10 * time.Second)
			r.send(wire.DrainResume, `{"name":"freeze",`+scope+`}`)
			r.awaitComplete("n1")
			r.wantCalls("0s cordon n1", "3m10s stop job n1")
		})
	}
}

func TestACheckMentionsEveryPause(t *testing.T) {
	r := newRig(t, "n1")
	r.drain("n1")
	r.awaitComplete("n1")
	r.send(wire.DrainPause, `{"name":"freeze"}`, `{"message":"incident"}`)
	reply := explain.Check(r.coordinator.Snapshot, &ebbv1.CheckQuery{Node: "n1"})
	r.equal("the reply", []any{reply.GetSafe(), len(reply.Pauses)}, []any{true, 2})
	r.wantText(reply.Reason, "paused", "freeze", "incident")
}

func TestNoPauseHoldsAMachineThatWillBeTerminated(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "cache", Guards: []*ebbv1.Guard{{Kind: ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA, Detail: "has an emptyDir"}}}, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.drain("n1", `"id":"a"`, `"deadline":"10s"`)
	r.send(wire.DrainPause, `{"name":"freeze"}`, `{"request_id":"a"}`)
	r.request(`{"nodes":["n3"],"shutting_down":true}`)
	r.pass(time.Second)
	r.mayForceAfter(50 * time.Second)
	r.join("spot", r.endsIn(time.Minute))
	r.awaitComplete("n1")
	// The paused request's deadline forces nothing, and a shutdown that can wait does.
	r.wantCalls("0s cordon n1", "1s stop cache n1", "58s stop job n1")
}

func TestAShellReadsAnOfferedCommandAsItsArguments(t *testing.T) {
	for _, id := range []string{"plain", "a $(date); b", "it's `date`", `"$HOME" \ *`, "-x"} {
		t.Run(id, func(t *testing.T) {
			r := newRig(t, "n1")
			r.run(sim.Job{Name: "job", Class: batch}, "n1")
			r.join(id)
			r.send(wire.DrainPause, fmt.Sprintf(`{"request_id":%q,"name":%[1]q}`, id))
			blocker := r.wantBlocker("n1", byPause)
			command := blocker.WaysOut[0].Command
			r.wantText(blocker.Message, command)
			out, err := exec.CommandContext(t.Context(), "sh", "-c", `ebb() { printf '%s\n' "$@"; }; `+command).Output()
			r.equal("the arguments", []any{strings.Split(string(out), "\n"), err}, []any{[]string{"resume", "--request", id, "--name", id, ""}, nil})
		})
	}
}

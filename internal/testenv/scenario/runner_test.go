package scenario

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/runner"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	execStep   = `{"name":"exec","point":"STEP_POINT_EMPTY"}`
	rebootStep = `{"name":"reboot","point":"STEP_POINT_EMPTY","reboots":true}`
	beforeStep = `{"name":"before","point":"STEP_POINT_START"}`
	verifyStep = `{"name":"verify","point":"STEP_POINT_RETURNED"}`

	stepDone   = ebbv1.StepOutcome_STEP_OUTCOME_DONE
	stepFailed = ebbv1.StepOutcome_STEP_OUTCOME_FAILED
	stepNotYet = ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET
)

// rollRig is a roll with its runner. Each of its steps takes stepTime.
type rollRig struct {
	*rig
	request *ebbv1.RollRequest
	runner  *runner.Runner
	// do, if set, is called as a step ends, and gives its outcome. Otherwise every step succeeds, and a reboot restarts its node.
	do       func(step, node string) ebbv1.StepOutcome
	stepTime time.Duration
	running  []runningStep
	// ran has "STEP NODE" for each run.
	ran []string
}

type runningStep struct {
	*ebbv1.StepGrant
	end time.Time
}

// roll requests a roll, which is given as JSON, and starts its runner.
func (r *rig) roll(format string, args ...any) *rollRig {
	r.Helper()
	body, ro := fmt.Sprintf(format, args...), &rollRig{rig: r, request: &ebbv1.RollRequest{}, stepTime: 4 * time.Second}
	if err := protojson.Unmarshal([]byte(body), ro.request); err != nil {
		r.Fatal(err)
	}
	r.began = r.now
	r.send(wire.RollRequest, body)
	ro.startRunner(0)
	return ro
}

func (ro *rollRig) startRunner(retries uint32) {
	report := &ebbv1.RunnerReport{RequestId: ro.request.Id, RunnerId: ro.now.String(), Retries: retries, StepTimeout: durationpb.New(time.Minute)}
	ro.runner, ro.running = runner.New(report, ro.request.Steps), nil
}

func (ro *rollRig) succeed(step, node string) ebbv1.StepOutcome {
	if step == "reboot" {
		ro.Boot(node)
	}
	return stepDone
}

// work lets time pass with the runner present.
func (ro *rollRig) work(d time.Duration) {
	for end := ro.now.Add(d); ro.now.Before(end); ro.pass(tick) {
		for ; len(ro.running) > 0 && !ro.running[0].end.After(ro.now); ro.running = ro.running[1:] {
			do := ro.do
			if do == nil {
				do = ro.succeed
			}
			ro.runner.Finished(&ebbv1.StepResult{Run: ro.running[0].Run, Outcome: do(ro.running[0].Run.Step, ro.running[0].NodeName), Message: "ended"})
		}
		for _, grant := range ro.runner.Handle(proto.CloneOf(ro.coordinator.Rolls.Hear(ro.runner.Report(), ro.now))).Start {
			ro.running, ro.ran = append(ro.running, runningStep{grant, ro.now.Add(ro.stepTime)}), append(ro.ran, grant.Run.Step+" "+grant.NodeName)
		}
	}
}

func (ro *rollRig) reply() *ebbv1.RollReply {
	return ro.coordinator.Rolls.Query(&ebbv1.RollQuery{RequestId: ro.request.Id}, ro.now)
}

func (ro *rollRig) node(name string) *ebbv1.RollNode {
	nodes := ro.reply().Nodes
	return nodes[slices.IndexFunc(nodes, func(n *ebbv1.RollNode) bool { return n.Node.Name == name })]
}

// workUntil lets time pass with the runner present, until done is true.
func (ro *rollRig) workUntil(what string, done func() bool) {
	ro.Helper()
	for limit := ro.now.Add(30 * time.Minute); !done(); ro.work(tick) {
		if ro.now.After(limit) {
			ro.Fatalf("gave up waiting for %s: %v", what, ro.reply())
		}
	}
}

func (ro *rollRig) awaitRun(run string) {
	ro.Helper()
	ro.workUntil(run, func() bool { return slices.Contains(ro.ran, run) })
}

// awaitState waits until the roll has halted or ended, which must be in this state.
func (ro *rollRig) awaitState(want ebbv1.RollState) {
	ro.Helper()
	ro.work(time.Second)
	ro.workUntil("the end of the roll", func() bool { return ro.reply().Roll.State != ebbv1.RollState_ROLL_STATE_RUNNING })
	if ro.reply().Roll.State != want {
		ro.Fatalf("the roll is not %s: %v", want, ro.reply())
	}
}

func (ro *rollRig) awaitComplete() {
	ro.Helper()
	ro.awaitState(ebbv1.RollState_ROLL_STATE_COMPLETE)
}

// mostCordoned returns the most nodes that have been cordoned at once.
func (r *rig) mostCordoned() (most int) {
	cordoned := map[string]bool{}
	for _, c := range r.witness.history {
		if c.Alloc == "" && c.Cordoned {
			cordoned[c.Node] = true
		} else if c.Alloc == "" {
			delete(cordoned, c.Node)
		}
		most = max(most, len(cordoned))
	}
	return most
}

// moves counts the allocs that ebb has stopped.
func (r *rig) moves() (n int) {
	for _, c := range r.witness.history {
		if c.Called && c.Alloc != "" {
			n++
		}
	}
	return n
}

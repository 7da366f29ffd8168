package plan_test

import (
	"testing"
	"time"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// BenchmarkWaitingGates times what the coordinator does for a step runner's report, while each of the 30,000 allocs on 1,000 draining nodes
// waits for a move step.
func BenchmarkWaitingGates(b *testing.B) {
	now, spec := time.Now(), &ebbv1.StepSpec{Name: "switch", Point: ebbv1.StepPoint_STEP_POINT_MOVE}
	for name, rollingOut := range map[string]bool{"free to run": false, "held by something else": true} {
		b.Run(name, func(b *testing.B) {
			c := coordinator.NewDryRun(fleet(b, 2000, now).Mirror, state.New(), now)
			c.SetPolicy(&ebbv1.Policy{Steps: []*ebbv1.PolicyStep{{Spec: spec}}})
			for node := range c.Mirror.Nodes() {
				for _, a := range c.Mirror.OnNode(node.Id) {
					c.Mirror.Job(a.JobId).BeforeMove, c.Mirror.Job(a.JobId).RollingOut = spec.Name, rollingOut
				}
			}
			c.Mirror.Head.Features = nil
			check(b, c.Handler.Drain(&ebbv1.DrainRequest{Nodes: firstNodes(1000), Concurrency: 1000}, &ebbv1.Accepted{RequestId: "r"}))
			c.Step(now)
			changes := &ebbv1.NodesChanged{}
			for _, id := range c.State.StartedNodes() {
				c.Mirror.Node(id).Cordoned = true
				result := &ebbv1.Result{Serial: c.State.Hold(id).Step.Serial, NodeId: id, Outcome: ebbv1.Outcome_OUTCOME_DONE}
				c.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Result{Result: result}})
				changes.Nodes = append(changes.Nodes, &ebbv1.ChangedNode{NodeId: id, Change: ebbv1.NodeChange_NODE_CHANGE_CORDONED})
			}
			c.Handle(coordinator.Report{Message: changes, At: now})
			c.Step(now)
			if gated := len(c.State.Gates.NodeIDs()); gated != 1000 {
				b.Fatalf("%d nodes have gates", gated)
			}
			for b.Loop() {
				reply := c.Gates.Hear(&ebbv1.GateReport{Runner: &ebbv1.RunnerReport{RunnerId: "r"}, Steps: []*ebbv1.StepSpec{spec}}, now)
				if (len(reply.Due) == 0) != rollingOut {
					b.Fatal(reply)
				}
			}
		})
	}
}

package plan_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/coordinator/status"
	"github.com/ebb/ebb/internal/core/plan"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/page"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// fleet returns a coordinator of a simulated cluster with 30 allocs on each node.
func fleet(tb testing.TB, nodes int, now time.Time) *coordinator.Coordinator {
	tb.Helper()
	simulator := sim.NewFleet(nodes, 30, time.Second)
	simulator.Resume("", nil)
	whole, err := simulator.Snapshot()
	check(tb, err)
	mirror := state.NewMirror()
	for _, node := range whole.Nodes {
		mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}})
	}
	for _, job := range whole.Jobs {
		mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}})
	}
	for _, a := range whole.Allocs {
		mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
	}
	// A mirror is fresh from its second head.
	head := &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Head{Head: &ebbv1.MirrorHead{Cluster: whole.Full.Name, Features: whole.Full.Features}}}
	mirror.Apply(state.MirrorUpdate{Records: []*ebbv1.MirrorRecord{head, head}}, now, nil)
	return coordinator.New(mirror, state.New(), 0, now)
}

func firstNodes(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("node-", i+1))
	}
	return names
}

func TestALargePlanFitsInAMessageEvenAsJSON(t *testing.T) {
	now := time.Now()
	r, err := plan.New(fleet(t, 2100, now), &ebbv1.DrainRequest{Nodes: firstNodes(2000), Concurrency: 100, CordonFirst: true}, now)
	check(t, err)
	plan := r.Run(t.Context())
	data, err := wire.BodyOf("", []byte("{}")).Encode(plan)
	check(t, err)
	if len(plan.Nodes) != 2000 || plan.Blocked || len(data) > limits.MaxPayload || len(plan.Nodes[0].Jobs) == 0 || !plan.Nodes[1999].Abridged {
		t.Errorf("got %d nodes in %d bytes, blocked %t, %s", len(plan.Nodes), len(data), plan.Blocked, plan.Error)
	}
}

func TestAPlanShowsThatReplacementsWouldNotFit(t *testing.T) {
	for cpu, fits := range map[uint32]bool{4500: true, 4400: false} {
		now := time.Now()
		c := fleet(t, 3, now)
		for node := range c.Mirror.Nodes() {
			node.Resources = &ebbv1.Resources{Cpu: cpu}
			for _, a := range c.Mirror.OnNode(node.Id) {
				c.Mirror.Job(a.JobId).Resources = &ebbv1.Resources{Cpu: 100}
			}
		}
		r, err := plan.New(c, &ebbv1.DrainRequest{Nodes: firstNodes(1), OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL}, now)
		check(t, err)
		if plan := r.Run(t.Context()); plan.Blocked == fits {
			t.Errorf("90 allocs of 100 on two nodes of %d: got %v", cpu, plan)
		}
	}
}

// BenchmarkPlanOfARoll plans a roll of 1,000 nodes, 50 at a time.
func BenchmarkPlanOfARoll(b *testing.B) {
	now := time.Now()
	c := fleet(b, 1000, now)
	for b.Loop() {
		r, err := plan.NewRoll(c, &ebbv1.RollRequest{All: true, Drain: &ebbv1.DrainRequest{Concurrency: 50}}, now)
		check(b, err)
		if plan := r.Run(b.Context()); plan.Blocked || plan.Expected == nil {
			b.Fatal(plan.Error, plan.Unknown, plan.Warnings)
		}
	}
}

// BenchmarkPlan plans 1,000 of 10,000 nodes. The coordinator waits only for the copy.
func BenchmarkPlan(b *testing.B) {
	for _, concurrency := range []uint32{1, 50, 1000} {
		b.Run(fmt.Sprint(concurrency, " at a time"), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				now := time.Now()
				c := fleet(b, 10_000, now)
				b.StartTimer()
				start := time.Now()
				r, err := plan.New(c, &ebbv1.DrainRequest{Nodes: firstNodes(1000), Concurrency: concurrency}, now)
				check(b, err)
				b.ReportMetric(time.Since(start).Seconds(), "copy-s")
				if plan := r.Run(b.Context()); plan.Blocked || plan.Expected == nil {
					b.Fatal(plan.Error, plan.Unknown, plan.Warnings)
				}
			}
		})
	}
}

// alternating returns a clock that goes back and forth. Overviews of different seconds share no work, and the mirror stays fresh.
func alternating(now time.Time, apart time.Duration) func() time.Time {
	other := now.Add(apart)
	return func() time.Time {
		now, other = other, now
		return now
	}
}

// BenchmarkOverview measures what the page costs the coordinator each second, with 10,000 nodes in one request.
func BenchmarkOverview(b *testing.B) {
	now := time.Now()
	c := fleet(b, 10_000, now)
	check(b, c.Handler.Drain(&ebbv1.DrainRequest{Id: "r", Selector: "pool", Concurrency: 1000}, &ebbv1.Accepted{RequestId: "r"}))
	c.Step(now)
	at := alternating(now, time.Second)
	for b.Loop() {
		data, err := page.Encode(c.Reporter.Overview(status.View{}, at()), now)
		check(b, err)
		b.ReportMetric(float64(len(data))/1024, "KiB")
	}
}

// BenchmarkOverviewOfARoll does the same for a roll of 10,000 nodes, of which 200 are under way.
func BenchmarkOverviewOfARoll(b *testing.B) {
	now := time.Now()
	c := fleet(b, 10_000, now)
	check(b, c.Handler.Roll(&ebbv1.RollRequest{Id: "r", All: true, Drain: &ebbv1.DrainRequest{Concurrency: 200}}, &ebbv1.Accepted{RequestId: "r"}))
	c.Rolls.Hear(&ebbv1.RunnerReport{RequestId: "r", RunnerId: "runner"}, now)
	c.Step(now)
	if underWay := c.Reporter.Overview(status.View{}, now).Requests[0].UnderWay.Total; underWay != 200 {
		b.Fatalf("%d nodes are under way", underWay)
	}
	for name, apart := range map[string]time.Duration{"first viewer": time.Second, "other viewers": 0} {
		b.Run(name, func(b *testing.B) {
			at := alternating(now, apart)
			for b.Loop() {
				data, err := page.Encode(c.Reporter.Overview(status.View{}, at()), now)
				check(b, err)
				b.ReportMetric(float64(len(data))/1024, "KiB")
			}
		})
	}
}

// BenchmarkQueries measures what queries cost the coordinator of 10,000 nodes, when few or all of them have a drain that has ended.
func BenchmarkQueries(b *testing.B) {
	for _, ended := range []int{10, 10_000} {
		now := time.Now()
		c, at := fleet(b, 10_000, now), alternating(now, time.Second)
		for i, name := range firstNodes(ended) {
			node, err := c.Mirror.Resolve(name)
			check(b, err)
			c.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: &ebbv1.Drain{
				Id: name, Node: state.NodeRef(node), Phase: ebbv1.Phase_PHASE_COMPLETE, Requests: []*ebbv1.RequestRef{{Id: name}},
				Ending: &ebbv1.DrainEnded{DrainId: name, Phase: ebbv1.Phase_PHASE_COMPLETE, EndedAt: timestamppb.New(now.Add(-time.Duration(i) * time.Second))},
			}}})
		}
		for _, q := range []struct {
			name string
			ask  func()
		}{
			{"progress", func() { c.Reporter.Status(&ebbv1.StatusQuery{RequestId: "node-1", OpenOnly: true}, now) }},
			{"request", func() { c.Reporter.Status(&ebbv1.StatusQuery{RequestId: "node-1"}, now) }},
			{"node", func() { c.Reporter.Status(&ebbv1.StatusQuery{Node: "node-1"}, now) }},
			{"page", func() { c.Reporter.Overview(status.View{}, at()) }},
		} {
			b.Run(fmt.Sprint(ended, " ended/", q.name), func(b *testing.B) {
				for b.Loop() {
					q.ask()
				}
			})
		}
	}
}

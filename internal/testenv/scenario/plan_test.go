package scenario

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/plan"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// plan returns a plan, and checks that planning has changed nothing.
func (r *rig) plan(body string) *ebbv1.PlanReply {
	r.Helper()
	request := &ebbv1.DrainRequest{}
	if err := wire.BodyOf("", []byte(body)).Decode(request); err != nil {
		r.Fatal(err)
	}
	state := func() string {
		return fmt.Sprint(r.coordinator.Reporter.Status(&ebbv1.StatusQuery{}, r.now), r.coordinator.State.HeldNodes(), r.coordinator.Mirror.Unhealthy(),
			slices.Collect(r.coordinator.Mirror.Nodes()), r.log.sequence, len(r.witness.history))
	}
	before := state()
	play, err := plan.New(r.coordinator, request, r.now)
	if err != nil {
		r.Fatal(err)
	}
	plan := play.Run(r.Context())
	if _, err := protojson.Marshal(plan); err != nil || plan.Error != "" {
		r.Fatal(plan, err)
	}
	r.quiesce()
	r.equal("the state after a plan", state(), before)
	return plan
}

// seen returns what the cluster saw of one job on one node, in the form of a plan.
func (r *rig) seen(node string, job *sim.Job) (steps, fewest uint32) {
	var last time.Time
	states := map[string]ebbv1.AllocState{}
	fewest = uint32(job.Count)
	for _, c := range r.witness.history {
		if c.Job != job.Name {
			continue
		}
		if states[c.Alloc] = c.State; c.Called && c.Node == node {
			if !c.At.Equal(last) {
				steps, last = steps+1, c.At
			}
			var well uint32
			for _, state := range states {
				if state == healthy {
					well++
				}
			}
			fewest = min(fewest, well)
		}
	}
	return steps, fewest
}

func TestDrainsGoAsTheyWerePlanned(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, nodes := rand.New(rand.NewPCG(seed, 0)), []string{"n1", "n2", "n3"}
			r := newRig(t, "n1", "n2", "n3", "n4")
			for i := range 1 + random.IntN(4) {
				// A plan assumes that allocs exit at once, so they do in these tests.
				job := sim.Job{
					Name: fmt.Sprint("web", i), MaxParallel: 1 + random.IntN(2), Order: int32(random.IntN(2)),
					StartDelay: time.Duration(1+random.IntN(20)) * time.Second, Surge: random.IntN(5) / 3 * 2, Releases: random.IntN(2) == 0,
				}
				var homes []string
				for range 1 + random.IntN(5) {
					homes = append(homes, nodes[random.IntN(len(nodes))])
				}
				job.Count, r.witness.jobs[job.Name] = len(homes), &job
				r.Cluster.Run(job, homes...)
			}
			r.pass(tick)
			random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
			body := fmt.Sprintf(`{"nodes":["%s","%s","%s"],"cordon_first":true,"spacing":"%ds"}`, nodes[0], nodes[1], nodes[2], random.IntN(2)*30)
			plan, began := r.plan(body), r.now
			r.request(body)
			for i, node := range plan.Nodes {
				ending := r.awaitComplete(nodes[i])
				r.equal("the node in this place", node.Node.Name, nodes[i])
				r.equal("its start and its time",
					[]time.Duration{node.StartsIn.AsDuration(), node.Takes.AsDuration()},
					[]time.Duration{ending.StartedAt.AsTime().Sub(began), ending.EndedAt.AsTime().Sub(ending.StartedAt.AsTime())})
				r.equal("its allocs", node.Allocs, ending.AllocsLeft)
				for _, job := range node.Jobs {
					steps, fewest := r.seen(nodes[i], r.witness.jobs[job.Job])
					r.equal("the steps and fewest copies of "+job.Job, []uint32{job.Steps, job.Fewest}, []uint32{steps, fewest})
					r.equal("whether it has a gap", job.Gap, fewest == 0)
				}
			}
			r.equal("whether it is blocked", plan.Blocked, false)
		})
	}
}

func TestAPlanSaysWhatIsWaitedForAndExempt(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db"}, "n1")
	r.run(sim.Job{Name: "report", Class: batch}, "n1")
	r.run(sim.Job{Name: "shipper", Class: system}, "n1", "n2")
	treatments := func(plan *ebbv1.PlanReply) (said []string) {
		for _, job := range plan.Nodes[0].Jobs {
			said = append(said, fmt.Sprint(job.Job, " ", job.Treatment, " ", job.Forced, " ", job.Gap))
		}
		return said
	}
	plan := r.plan(`{"nodes":["n1"],"ignore_system":true}`)
	r.equal("the plan", treatments(plan), []string{"db TREATMENT_MOVE 0 true", "report TREATMENT_WAIT 0 false", "shipper TREATMENT_EXEMPT 0 false"})
	r.equal("whether it is blocked, or has a time", []bool{plan.Blocked, plan.Expected != nil}, []bool{false, false})
	r.wantText(plan.Unknown, "report is batch work")

	plan = r.plan(`{"nodes":["n1"],"now":true}`)
	r.equal("the plan", treatments(plan), []string{"db TREATMENT_MOVE 1 true", "report TREATMENT_STOP 1 false", "shipper TREATMENT_STOP 0 false"})
	r.equal("whether it is blocked", plan.Blocked, false)
}

func TestAPlanNamesWhatWouldBlockEachNodeInTheDrainsOwnWords(t *testing.T) {
	for terms, outcome := range map[string]ebbv1.Phase{
		`"on_deadline":"fail"`: ebbv1.Phase_PHASE_FAILED, `"on_deadline":"force"`: ebbv1.Phase_PHASE_COMPLETE, `"no_deadline":true`: ebbv1.Phase_PHASE_DRAINING,
	} {
		t.Run(terms, func(t *testing.T) {
			r := newRig(t, "n1", "n2", "n3")
			r.run(sim.Job{Name: "api"}, "n1", "n2")
			r.edit("api", func(job *sim.Job) { job.MaxParallel = 0 })
			r.quiesce()
			body := `{"nodes":["n1","n2"],` + terms + "}"
			plan := r.plan(body)
			r.request(body)
			blocker := r.wantBlocker("n1", byBudget)
			for _, node := range plan.Nodes {
				r.equal("the outcome", []any{node.Outcome, node.Blocked, plan.Blocked}, []any{outcome, true, true})
				r.equal("the blocker", node.Blockers[0].Message, blocker.Message)
			}
			r.equal("the remedy", plan.Nodes[0].Blockers[0].WaysOut[0].Flags, "--now")
			r.equal("its command, which would start a drain", plan.Nodes[0].Blockers[0].WaysOut[0].Command, "")
		})
	}
}

func TestAPlanCountsTheDrainsUnderWayAndAPause(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "web"}, "n1", "n1", "n2")
	r.Cordon("n2", true)
	r.drain("n1")
	r.pass(tick)
	r.equal("the time", r.plan(`{"nodes":["n2"]}`).Expected.AsDuration(), 33*time.Second)
	r.wantText(r.plan(`{"nodes":["n1"]}`).Warnings[0], "would join")

	r.send(wire.DrainPause, "{}")
	node := r.plan(`{"nodes":["n2"]}`).Nodes[0]
	r.equal("the outcome", []any{node.Outcome, node.Blockers[0].Reason}, []any{ebbv1.Phase_PHASE_SCHEDULED, ebbv1.BlockReason_BLOCK_REASON_PAUSED})
}

func TestAPlanThatJoinsADrainGoesByTheNewOptions(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "report", Class: batch, RunTime: time.Hour}, "n1")
	r.drain("n1")
	r.pass(2 * time.Second)
	job := r.plan(`{"nodes":["n1"],"now":true}`).Nodes[0].Jobs[0]
	r.equal("what becomes of the batch work", []any{job.Treatment, job.Forced}, []any{ebbv1.Treatment_TREATMENT_STOP, uint32(1)})
}

func TestAPlanDoesNotIgnoreOtherRequests(t *testing.T) {
	behind := func(t *testing.T, limit int, job sim.Job, edit func(*sim.Job)) (*rig, *ebbv1.PlanReply) {
		r := newRig(t, "n1", "n2", "n3")
		r.configure(fmt.Sprintf("limits:\n  max_draining: %d\n", limit))
		r.run(sim.Job{Name: "web"}, "n1", "n2", "n3")
		r.run(job, "n1")
		r.edit(job.Name, edit)
		r.drain("n1", `"no_deadline":true`)
		r.pass(2 * time.Second)
		return r, r.plan(`{"nodes":["n2"]}`)
	}
	report := sim.Job{Name: "report", Class: batch, RunTime: time.Hour}
	t.Run("batch work that holds the only place", func(t *testing.T) {
		r, plan := behind(t, 1, report, func(*sim.Job) {})
		r.wantText(plan.Unknown, "behind another request, where report is batch work")
	})
	t.Run("batch work that holds one of two", func(t *testing.T) {
		r, plan := behind(t, 2, report, func(*sim.Job) {})
		r.equal("what is unknown", plan.Unknown, "")
	})
	t.Run("a drain that never ends", func(t *testing.T) {
		r, plan := behind(t, 1, sim.Job{Name: "api"}, func(job *sim.Job) { job.MaxParallel = 0 })
		r.equal("the outcome", []any{plan.Blocked, plan.Nodes[0].Blockers[0].Reason}, []any{true, ebbv1.BlockReason_BLOCK_REASON_LIMIT})
	})
	t.Run("a rollout on both nodes", func(t *testing.T) {
		r := newRig(t, "n1", "n2", "n3")
		r.run(sim.Job{Name: "web"}, "n1", "n2", "n3")
		r.edit("web", func(job *sim.Job) { job.RollingOut = true })
		r.drain("n1")
		r.pass(2 * time.Second)
		r.wantText(r.plan(`{"nodes":["n2"]}`).Unknown, "web is being deployed")
	})
}

func TestAPlanOfAnEmptiedNodeWaitsForItsReplacements(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "web", StartDelay: time.Minute}, "n1", "n2")
	r.drain("n1")
	r.pass(3 * time.Second)
	r.equal("the time", r.plan(`{"nodes":["n1"]}`).Expected.AsDuration(), time.Minute+time.Second)
}

func TestAPlanReplacesCopiesBesideOneThatWillNotGo(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "web"}, "n1", "n1", "n2")
	r.coordinator.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: &ebbv1.Alloc{
		Id: "old", JobId: "web", NodeId: r.plan(`{"nodes":["n3"]}`).Nodes[0].Node.Id,
		State: ebbv1.AllocState_ALLOC_STATE_STOPPING, Obstacle: "is held by a finalizer", Since: timestamppb.New(r.now.Add(-time.Hour)),
	}}})
	r.equal("whether it is blocked", r.plan(`{"nodes":["n1"]}`).Blocked, false)
}

func TestAPlanSaysThatItHasNoLabelsToSelectBy(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	head := proto.CloneOf(r.coordinator.Mirror.Head)
	head.Features = append(head.Features, ebbv1.Feature_FEATURE_ALLOC_LABELS)
	r.coordinator.Mirror.Head = head
	plan := r.plan(`{"nodes":["n1"],"pod_selector":"app=web"}`)
	r.equal("the allocs", plan.Nodes[0].Allocs, uint32(1))
	r.wantText(plan.Warnings[0], "takes every pod to match app=web")
}

func TestAPlanOfARollingRunHasEachNodeComeBack(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3")
	r.run(sim.Job{Name: "web"}, "n1", "n2", "n3")
	const all = `{"nodes":["n1","n2","n3"],"on_deadline":"ON_DEADLINE_FAIL"`
	r.equal("whether it is blocked if none does", r.plan(all+`}`).Blocked, true)
	r.equal("whether it is blocked", r.plan(all+`,"hold_until":"HOLD_UNTIL_RESTORED"}`).Blocked, false)
}

func TestAPlanPassesOverACopyThatWasJudgedAgain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	for _, id := range r.run(sim.Job{Name: "web"}, "n1", "n2", "n2")[1:] {
		a := proto.CloneOf(r.coordinator.Mirror.Alloc(id))
		a.StartUpMillis = 600_000
		r.coordinator.Mirror.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
	}
	r.equal("the time", r.plan(`{"nodes":["n1"]}`).Expected.AsDuration(), 11*time.Second)
}

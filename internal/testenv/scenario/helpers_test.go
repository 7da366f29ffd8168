package scenario

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// This file has the actions and assertions that the tests are written in.

// rig acts on a deployment as its users do.
type rig struct{ assertions }

// assertions checks what a deployment reports, and what its cluster saw.
type assertions struct{ *deployment }

// run adds a job with a healthy copy on each node named. Unless it says otherwise,
// it moves one at a time, starts in 10s and exits in 1s.
func (r *rig) run(job sim.Job, nodes ...string) []string {
	job.Count, job.MaxParallel = cmp.Or(job.Count, len(nodes)), cmp.Or(job.MaxParallel, 1)
	job.StartDelay, job.StopDelay = cmp.Or(job.StartDelay, 10*time.Second), cmp.Or(job.StopDelay, time.Second)
	r.witness.jobs[job.Name] = &job
	ids := r.Cluster.Run(job, nodes...)
	r.quiesce()
	return ids
}

func (r *rig) edit(name string, edit func(*sim.Job)) {
	edit(r.witness.jobs[name])
	r.Edit(name, edit)
}

// budget puts jobs under one of the cluster's own budgets, which is named pdb.
func (r *rig) budget(minAvailable int, jobs ...string) {
	r.SetBudget(sim.Budget{Name: "pdb", Jobs: jobs, MinAvailable: minAvailable})
	r.quiesce()
}

// store stores a request, which nobody has read yet.
func (r *rig) store(subject, body string) intake.Request {
	request := intake.Request{Subject: subject, Sequence: uint64(len(r.requests) + 1), Body: wire.BodyOf("", []byte(body))}
	r.requests = append(r.requests, request)
	return request
}

func (r *rig) send(subject string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.toCoordinator(coordinator.RequestRead(r.store(subject, body)))
	}
	r.quiesce()
}

// request sends drain requests in the same instant.
func (r *rig) request(bodies ...string) {
	r.Helper()
	r.send(wire.DrainRequest, bodies...)
}

// drain requests one node, with more fields if any. The test's times count from this moment.
func (r *rig) drain(node string, fields ...string) {
	r.Helper()
	r.began = r.now
	r.request("{" + strings.Join(append(fields, fmt.Sprintf(`"nodes":[%q]`, node)), ",") + "}")
}

func (r *rig) cancel(node string) { r.send(wire.DrainCancel, fmt.Sprintf(`{"nodes":[%q]}`, node)) }

func (r *rig) restore(node string) { r.send(wire.NodeRestore, fmt.Sprintf(`{"nodes":[%q]}`, node)) }

// mayForceAfter lets drains break budgets from then on.
func (r *rig) mayForceAfter(d time.Duration) { r.witness.forcedFrom = r.now.Add(d) }

func (r *assertions) status(node string) *ebbv1.DrainStatus {
	r.Helper()
	reply := r.coordinator.Reporter.Status(&ebbv1.StatusQuery{Node: node}, r.now)
	if len(reply.Drains) != 1 {
		r.Fatalf("status of %s: %v", node, reply)
	}
	return reply.Drains[0]
}

func (r *assertions) wantPhase(node string, phase ebbv1.Phase) {
	r.Helper()
	if status := r.status(node); status.Phase != phase {
		r.Fatalf("%s is %s, want %s: %v", node, status.Phase, phase, status)
	}
}

// wantBlocker returns a node's first blocker, which must have this reason and say these things.
func (r *assertions) wantBlocker(node string, reason ebbv1.BlockReason, says ...string) *ebbv1.Blocker {
	r.Helper()
	status := r.status(node)
	if len(status.Blockers) == 0 || status.Blockers[0].Reason != reason || status.Blockers[0].Since == nil {
		r.Fatalf("%s is not blocked by %s: %v", node, reason, status)
	}
	r.wantText(status.Blockers[0].Message, says...)
	return status.Blockers[0]
}

func (r *assertions) wantText(text string, says ...string) {
	r.Helper()
	for _, part := range says {
		if !strings.Contains(text, part) {
			r.Errorf("%q does not say %q", text, part)
		}
	}
}

// await lets time pass until a node's drain has ended, which must be for this reason.
func (r *assertions) await(node string, reason ebbv1.EndReason) *ebbv1.DrainEnded {
	r.Helper()
	for limit := r.now.Add(3 * time.Hour); r.status(node).Ending == nil; r.pass(tick) {
		if r.now.After(limit) {
			r.Fatalf("the drain of %s does not end: %v", node, r.status(node))
		}
	}
	ending := r.status(node).Ending
	if ending.Reason != reason {
		r.Fatalf("the drain of %s ended with %v, want %s", node, ending, reason)
	}
	return ending
}

func (r *assertions) awaitComplete(node string) *ebbv1.DrainEnded {
	r.Helper()
	return r.await(node, ebbv1.EndReason_END_REASON_EMPTY)
}

func (r *assertions) wantEndedAt(ending *ebbv1.DrainEnded, want time.Duration) {
	r.Helper()
	r.equal("the time of the ending", ending.EndedAt.AsTime().Sub(r.began), want)
}

// wantCalls compares all that ebb has done to the cluster, a line each: "10s stop web n1".
func (r *assertions) wantCalls(want ...string) {
	r.Helper()
	var got []string
	for _, c := range r.witness.history {
		what := "stop " + c.Job
		if c.Alloc == "" {
			what = map[bool]string{true: "cordon", false: "uncordon"}[c.Cordoned]
		}
		if c.Called {
			got = append(got, fmt.Sprintf("%s %s %s", c.At.Sub(r.began), what, c.Node))
		}
	}
	// What happens in one instant has no order.
	for _, lines := range [][]string{got, want} {
		slices.SortStableFunc(lines, func(a, b string) int {
			at := func(line string) time.Duration {
				d, _ := time.ParseDuration(strings.Fields(line)[0])
				return d
			}
			return cmp.Or(cmp.Compare(at(a), at(b)), cmp.Compare(a, b))
		})
	}
	r.equal("ebb's calls", got, want)
}

// wantSent compares the times of all stops that were sent, including those that the cluster refused.
// It goes by whole seconds, since the jobwatcher looks once a second for what time alone has changed.
func (r *assertions) wantSent(want string) {
	r.Helper()
	var got []string
	for _, at := range r.sent {
		got = append(got, at.Sub(r.began).Truncate(time.Second).String())
	}
	r.equal("when stops were sent", strings.Join(got, " "), want)
}

func (r *assertions) equal(what string, got, want any) {
	r.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		r.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func eventsOf[M any](r *rig) []M {
	var found []M
	for _, event := range r.events {
		if m, ok := event.Message.(M); ok {
			found = append(found, m)
		}
	}
	return found
}

func last[M any](r *rig) M {
	r.Helper()
	found := eventsOf[M](r)
	if len(found) == 0 {
		r.Fatalf("there is no %T", *new(M))
	}
	return found[len(found)-1]
}

func jobsOf(allocs []*ebbv1.AllocRef) string {
	var jobs []string
	for _, a := range allocs {
		jobs = append(jobs, a.Job)
	}
	slices.Sort(jobs)
	return strings.Join(jobs, " ")
}

func shortOf(ending *ebbv1.DrainEnded) string {
	var jobs []string
	for _, job := range ending.Short {
		jobs = append(jobs, fmt.Sprintf("%s %d/%d", job.Job, job.Healthy, job.Count))
	}
	return words.List(jobs)
}

// Package checker checks a simulated run against docs/reference/promises.md, docs/fleet.md, docs/roll.md, docs/steps.md and docs/agent.md. It knows what really happened in the cluster,
// the requests that ebb received, and ebb's events, replies and calls. It shares no code with ebb's rules.
//
// ebb sees the cluster with a delay. So an action passes if it was correct at some moment since the last update that
// ebb received, provided that this update was recent. All of ebb's own earlier actions count, seen or not.
package checker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// callAge is the oldest cluster state that a call may be based on. It allows for a lagging watch, a frozen bridge, and the time that
	// the bridge takes to notice a silent watch.
	callAge = 14 * time.Second
	// eventAge is the same limit for the coordinator's events and replies. Its mirror may lag or be silent too.
	eventAge = callAge + 8*time.Second
	// logAge is how long the bridge may take to read what the coordinator has stored.
	logAge = 20 * time.Second
	// maxNodeLead is how far node updates may be ahead of alloc updates.
	maxNodeLead = 4 * time.Second
)

// Tally counts the situations that occurred in a run.
type Tally map[string]int

// run holds the settings and the result of one run. Every part of the checker shares it.
type run struct {
	// Signed is set if the cluster records who placed a cordon.
	Signed bool
	// Nomad is set if an uncordon would make the cluster restart terminating batch work.
	Nomad bool
	// Slack is how far a wait may be off, in a run whose clocks jump.
	Slack time.Duration
	// Policy is the coordinators' policy. It may be nil.
	Policy *ebbv1.Policy
	// HasCapacity reports whether the nodes now have the capacity to move a copy of a job, with or without a surge.
	HasCapacity func(jobName string, surge bool) bool

	// spacedFrom is when a reload gave the policy its first spacing.
	spacedFrom time.Time

	Tally Tally
	now   func() time.Time
	began time.Time
	err   error
}

// records is what a judge bases its checks on.
type records struct {
	*run
	history  *history
	requests *requestLog
	calls    *callLog
}

// Checker checks one run. Three of its parts record what happens, and its judges compare ebb's behaviour with those records.
type Checker struct {
	*run
	*history
	*requestLog
	*callLog
	*callJudge
	*eventJudge
	*statusJudge
	*rollJudge
	*tagJudge
	*policyJudge
	*agentJudge
	*gateJudge
}

// New returns a checker. now must return the true time, which never jumps.
func New(now func() time.Time) *Checker {
	r := &run{Tally: Tally{}, now: now, began: now()}
	empty := moment{jobs: map[string]job{}, nodes: map[string]node{}, budgets: map[string]budget{}}
	h := &history{run: r, moments: []moment{empty}, changedByHand: map[string]bool{}}
	requests := &requestLog{run: r, history: h, byID: map[string]*request{}, drains: map[string]*drain{}, pausedUnder: map[string]bool{}}
	calls := &callLog{
		run: r, history: h, requests: requests,
		stops: map[string]*stop{}, surges: map[string]surge{}, refusals: map[string]refusal{}, lateCordons: map[string]bool{}, cordonForbiddenAt: map[string]time.Time{},
	}
	all := records{r, h, requests, calls}
	rolls := &rollJudge{all, map[string]*roll{}}
	fleet := &fleetJudge{records: all, firings: map[string][]firing{}, rolls: rolls}
	fleet.tags = &tagJudge{records: all, fleet: fleet, shown: map[string]tagStatus{}, removed: map[string]removal{}}
	gates := &gateJudge{records: all, closed: map[string][2]time.Duration{}, overridden: map[string][]*ebbv1.OverriddenGate{}}
	fleet.tags.gates = gates
	return &Checker{
		r, h, requests, calls, &callJudge{all, rolls, gates}, &eventJudge{records: all, fleet: fleet, gates: gates}, &statusJudge{all, fleet, gates},
		rolls, fleet.tags, &policyJudge{run: r}, &agentJudge{rolls: rolls}, gates,
	}
}

// Err returns the first promise that was broken, or nil.
func (r *run) Err() error { return r.err }

// Fail records that a numbered promise of docs/reference/promises.md was broken. Only the first failure is kept.
func (r *run) Fail(promise int, format string, args ...any) { r.fail(promise, format, args...) }

// failFleet is Fail for a promise of docs/fleet.md.
func (r *run) failFleet(format string, args ...any) { r.fail("of fleet.md", format, args...) }

func (r *run) fail(promise any, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("promise %v, at %s: %s", promise, r.now().Sub(r.began), fmt.Sprintf(format, args...))
	}
}

const (
	healthy  = ebbv1.AllocState_ALLOC_STATE_HEALTHY
	unready  = ebbv1.AllocState_ALLOC_STATE_UNREADY
	bad      = ebbv1.AllocState_ALLOC_STATE_BAD
	stopping = ebbv1.AllocState_ALLOC_STATE_STOPPING

	service = ebbv1.Class_CLASS_SERVICE
	batch   = ebbv1.Class_CLASS_BATCH
	system  = ebbv1.Class_CLASS_SYSTEM
)

// Change records a change to an alloc or to a node's cordon.
func (c *Checker) Change(change sim.Change) {
	if change.Alloc == "" {
		atStart := c.now().Equal(c.began)
		c.editNode(change.Node, func(n *node) {
			if n.cordoned && !change.Cordoned {
				n.liftedAt = c.now()
			}
			if !change.Called {
				n.changedByHandAt = c.now()
			}
			n.cordoned, n.byEbb, n.fromTheStart = change.Cordoned, change.Called, atStart
		})
		c.changedByHand[change.Node] = c.changedByHand[change.Node] || !change.Called && !atStart
		if d := c.open(change.Node); d != nil && !change.Called && !change.Cordoned && len(d.stops) > 0 {
			d.uncordonedByHand = true
		}
		return
	}
	if change.Preempted && change.State == stopping {
		c.judgePreemption(change)
	}
	if was, known := c.present().alloc(change.Alloc); !known && c.now().After(c.began) {
		c.placements = append(c.placements, change)
	} else if s := c.stops[change.Alloc]; change.Called && s != nil {
		s.alloc, s.landed, s.forced = was, true, c.landing.Forced
	} else if change.State == stopping && c.refusals[change.Alloc].ByWebhook && c.open(change.Node) != nil {
		c.open(change.Node).operated = true
	}
	c.record(func(m *moment) {
		m.allocs = slices.DeleteFunc(slices.Clone(m.allocs), func(a sim.Change) bool { return a.Alloc == change.Alloc })
		if change.State != ebbv1.AllocState_ALLOC_STATE_EXITED && change.State != ebbv1.AllocState_ALLOC_STATE_VANISHED {
			m.allocs = append(m.allocs, change)
		}
	})
}

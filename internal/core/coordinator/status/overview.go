package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// These limit how many drains of each kind an overview lists, and how many zones.
const (
	maxStarted = 24
	maxQueued  = 20
	maxEnded   = 10
	maxZones   = 30
)

// zoneLabels is where a node's zone is looked for, in order.
var zoneLabels = []string{"topology.kubernetes.io/zone", "zone", "datacenter"}

// NodeState is a node's state as the page shows it.
type NodeState string

// The states.
const (
	InService NodeState = "in service"
	Queued    NodeState = "queued"
	Draining  NodeState = "draining"
	Blocked   NodeState = "blocked"
	Drained   NodeState = "drained"
	Failed    NodeState = "failed"
	Cordoned  NodeState = "cordoned"
	Down      NodeState = "down"
)

// Overview is a summary of the whole fleet. Its size does not grow with the fleet's.
type Overview struct {
	Cluster string
	// Warnings has what status would say above its table.
	Warnings []string
	// Zones counts each zone's nodes by state. The zones beyond maxZones are counted together.
	Zones map[string]map[NodeState]int
	// Started has the blocked ones first, Queue is in order, and Ended has the latest first.
	Started, Queue, Ended Listing
}

// Listing has the first few drains of a longer list, and that list's length.
type Listing struct {
	Drains []*ebbv1.DrainStatus
	Total  int
}

// Overview lists only the nodes whose names contain filter. The result shares memory with the state, and is valid until the next Step.
func (rp *Reporter) Overview(filter string, now time.Time) Overview {
	rp.SetTime(now)
	o := Overview{Cluster: rp.Mirror.Head.GetCluster(), Warnings: rp.notes(), Zones: rp.zones()}
	if missing := rp.Mirror.Head.GetLacks(); missing != "" {
		o.Warnings = slices.Insert(o.Warnings, 0, missing)
	}
	if problem := rp.Mirror.Problem(now); problem != "" {
		o.Warnings = slices.Insert(o.Warnings, 0, "the mirror of the cluster is stale, and nothing is stopped or completed meanwhile: "+problem)
	}
	var started, queue, ended []*ebbv1.Drain
	for d := range rp.State.AllDrains() {
		switch {
		case filter != "" && !strings.Contains(strings.ToLower(d.Node.Name), strings.ToLower(filter)):
		case state.Started(d):
			started = append(started, d)
		case state.Open(d):
			queue = append(queue, d)
		default:
			ended = append(ended, d)
		}
	}
	o.Started = list(started, maxStarted, rp.detail, func(a, b *ebbv1.Drain) int {
		return cmp.Or(rp.urgency(b)-rp.urgency(a), a.StartedAt.AsTime().Compare(b.StartedAt.AsTime()))
	})
	o.Queue = list(queue, maxQueued, rp.summary, func(a, b *ebbv1.Drain) int { return cmp.Compare(a.Position, b.Position) })
	o.Ended = list(ended, maxEnded, rp.detail, func(a, b *ebbv1.Drain) int { return b.Ending.EndedAt.AsTime().Compare(a.Ending.EndedAt.AsTime()) })
	return o
}

// list returns the first few drains in order. It does not sort them all, since there may be very many.
func list(drains []*ebbv1.Drain, limit int, status func(*ebbv1.Drain) *ebbv1.DrainStatus, order func(a, b *ebbv1.Drain) int) Listing {
	var first []*ebbv1.Drain
	compare := func(a, b *ebbv1.Drain) int {
		if c := order(a, b); c != 0 {
			return c
		}
		return cmp.Compare(a.Node.Id, b.Node.Id)
	}
	for _, d := range drains {
		if len(first) < limit || compare(d, first[limit-1]) < 0 {
			at, _ := slices.BinarySearchFunc(first, d, compare)
			first = slices.Insert(first[:min(len(first), limit-1)], at, d)
		}
	}
	listing := Listing{Total: len(drains)}
	for _, d := range first {
		listing.Drains = append(listing.Drains, status(d))
	}
	return listing
}

// urgency returns 2 for a drain that waiting will not help, 1 for any other stalled drain, and otherwise 0.
func (rp *Reporter) urgency(d *ebbv1.Drain) int {
	switch stall, stalled := rp.stalled[d.Node.Id]; {
	case stall.needsAction:
		return 2
	case stalled:
		return 1
	default:
		return 0
	}
}

func (rp *Reporter) zones() map[string]map[NodeState]int {
	zones := map[string]map[NodeState]int{}
	for node := range rp.Mirror.Nodes() {
		zone := ""
		for _, label := range zoneLabels {
			zone = cmp.Or(zone, node.Labels[label])
		}
		if zone = cmp.Or(zone, "no zone"); zones[zone] == nil && len(zones) >= maxZones {
			zone = "other zones"
		}
		if zones[zone] == nil {
			zones[zone] = map[NodeState]int{}
		}
		zones[zone][rp.stateOf(node)]++
	}
	return zones
}

func (rp *Reporter) stateOf(node *ebbv1.Node) NodeState {
	switch d, held := rp.State.Drain(node.Id), rp.State.Hold(node.Id) != nil; {
	case state.Started(d) && rp.stalled[node.Id].needsAction:
		return Blocked
	case state.Started(d):
		return Draining
	case state.Open(d):
		return Queued
	case state.GateIs(rules.EmptyGate(rp.Snapshot, node.Id), ebbv1.StepState_STEP_STATE_FAILED):
		return Blocked
	case rules.EmptyGate(rp.Snapshot, node.Id) != nil:
		return Draining
	case held && d.GetPhase() == ebbv1.Phase_PHASE_COMPLETE && !d.Revoked:
		return Drained
	case node.Down:
		return Down
	case node.Cordoned && held && d.GetPhase() == ebbv1.Phase_PHASE_FAILED:
		return Failed
	case node.Cordoned:
		return Cordoned
	default:
		return InService
	}
}

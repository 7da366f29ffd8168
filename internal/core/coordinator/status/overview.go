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

// These limit how many nodes each listing of an overview has.
const (
	maxStarted = 24
	maxQueued  = 20
	maxEnded   = 10
	maxFound   = 20
	// MaxKept is the most rows that a View can ask for by their keys.
	MaxKept = 8
)

// View says which part of the fleet an overview is about. If none of its first four fields is set, that is all of it.
type View struct {
	// Find is a part of the names of nodes.
	Find string
	// Node is the name or the id of a node. Drain and Request are ids.
	Node, Drain, Request string
	// Keep has the keys of rows that the viewer is reading. The overview has them even if they have left its listings.
	Keep []string
}

// Overview is a summary of the whole fleet. Its size does not grow with the fleet's.
type Overview struct {
	Cluster string
	// Stale is set while the mirror may differ from the cluster. Warnings has the cause.
	Stale bool
	// Warnings has what status would say above its table. They, Alarms, Pauses and Zones are the same for every view.
	Warnings []string
	Alarms   Alarms
	Pauses   []*ebbv1.Pause
	// Zones counts each zone's nodes by state. The zones beyond maxZones are counted together.
	Zones map[string]map[NodeState]int
	// Requests has the request that the view names. For the whole fleet it has the open rolls, or else the roll that ended last,
	// and the rolls that have left nodes out of service.
	Requests []Request
	// OtherRolls has the latest of the rolls that are not in Requests.
	OtherRolls []*ebbv1.Roll
	// Started has the blocked drains first, Queue the next ones, and Ended the latest. A complete drain is in Started while it waits for a step.
	// For the whole fleet they leave out the drains of the rolls in Requests, and the ended drains of all rolls.
	Started, Queue, Ended Listing
	// Found has the nodes that the view's Find, Node or Drain matches, with the best match first. Kept has the rows of its Keep.
	Found, Kept Listing
}

// Overview returns a result that shares memory with the state, and is valid until the next Step. In a large fleet, parts of it may be a second old.
func (rp *Reporter) Overview(v View, now time.Time) Overview {
	rp.SetTime(now)
	rolls := rp.latestRolls()
	if rp.renewShared(); rp.shared.zones == nil {
		rp.shared.zones, rp.shared.warnings = rp.zones(rolls), rp.fleetWarnings()
	}
	o := Overview{
		Cluster: rp.Mirror.Head.GetCluster(), Warnings: rp.shared.warnings, Alarms: rp.alarms(rolls), Pauses: state.Pauses(rp.State.Fleet),
		Zones: rp.shared.zones, Kept: rp.kept(v.Keep), Stale: rp.Mirror.Problem(now) != "",
	}
	var listed func(*ebbv1.Drain) bool
	switch roll := rp.State.Rolls.Get(v.Request); {
	case v.Node != "" || v.Drain != "":
		o.Found = rp.named(v.Node, v.Drain)
		return o
	case roll != nil:
		o.Requests = []Request{rp.rollRequest(roll, maxOfOneRoll)}
		return o
	case v.Request != "":
		o.Requests, listed = rp.drainRequest(v.Request), func(d *ebbv1.Drain) bool { return hasPart(d, v.Request) }
	case v.Find != "":
		text := strings.ToLower(v.Find)
		o.Found, listed = rp.find(text), func(d *ebbv1.Drain) bool { return strings.Contains(strings.ToLower(d.Node.Name), text) }
	default:
		o.Requests, o.OtherRolls = rp.mainRolls(rolls, o.Kept)
		listed = func(d *ebbv1.Drain) bool {
			shown := func(r Request) bool { return state.HasRequest(d.Requests, r.Ref.Id) }
			return !slices.ContainsFunc(o.Requests, shown) && (state.Open(d) || !rp.onlyForRolls(d))
		}
	}
	o.Started, o.Queue, o.Ended = rp.drainListings(listed)
	return o
}

func (rp *Reporter) onlyForRolls(d *ebbv1.Drain) bool {
	return len(d.Requests) > 0 && !slices.ContainsFunc(d.Requests, func(r *ebbv1.RequestRef) bool { return rp.State.Rolls.Get(r.Id) == nil })
}

func (rp *Reporter) fleetWarnings() []string {
	warnings := rp.notes()
	if missing := rp.Mirror.Head.GetLacks(); missing != "" {
		warnings = slices.Insert(warnings, 0, missing)
	}
	if problem := rp.Mirror.Problem(rp.Now); problem != "" {
		warnings = slices.Insert(warnings, 0, "the mirror of the cluster is stale, and nothing is stopped or completed meanwhile: "+problem)
	}
	return warnings
}

func (rp *Reporter) drainListings(listed func(*ebbv1.Drain) bool) (started, queue, ended Listing) {
	var open, queued, over []*ebbv1.Drain
	for d := range rp.State.AllDrains() {
		switch {
		case !listed(d):
		case state.Started(d):
			open = append(open, d)
		case state.Open(d):
			queued = append(queued, d)
		case rules.EmptyGate(rp.Snapshot, d.Node.Id) != nil:
			open = append(open, d)
		default:
			over = append(over, d)
		}
	}
	started = list(open, maxStarted, rp.drainRow, func(a, b *ebbv1.Drain) int {
		return cmp.Or(rp.urgency(b.Node.Id)-rp.urgency(a.Node.Id), a.StartedAt.AsTime().Compare(b.StartedAt.AsTime()), cmp.Compare(a.Node.Id, b.Node.Id))
	})
	ended = list(over, maxEnded, rp.drainRow, func(a, b *ebbv1.Drain) int {
		if c := b.Ending.EndedAt.AsTime().Compare(a.Ending.EndedAt.AsTime()); c != 0 {
			return c
		}
		return cmp.Compare(a.Node.Id, b.Node.Id)
	})
	return started, rp.queue(queued), ended
}

// urgency returns 2 for a node that is blocked, 1 for any other stalled drain, and otherwise 0.
func (rp *Reporter) urgency(nodeID string) int {
	switch _, stalled := rp.stalled[nodeID]; {
	case rp.blocked(nodeID) || rp.emptyStepFailed(nodeID):
		return 2
	case stalled:
		return 1
	default:
		return 0
	}
}

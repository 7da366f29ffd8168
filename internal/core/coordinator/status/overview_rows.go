package status

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Listing has the first few rows of a longer list, and that list's length.
type Listing struct {
	Rows  []Row
	Total int
}

// Row is one node as the page shows it.
type Row struct {
	// Key identifies the row from one overview to the next.
	Key   string
	State NodeState
	// Drain has only the node if there is no drain to show. Its timeline leaves out the requests, which the page shows field by field.
	Drain *ebbv1.DrainStatus
	// Roll is the node's part in a roll, or nil.
	Roll *ebbv1.RollNode
	// NotBefore is set for a queued drain that waits for a time, and not for a slot.
	NotBefore time.Time
	// Cordon is the cordon request that keeps the node cordoned, or nil.
	Cordon *ebbv1.RequestRef
	// Restorable is set if ebb keeps the node cordoned, and has no work left on it. It is not set if a roll would keep the node's slot regardless.
	Restorable bool
	// Down is set for a node that is down, whatever its State.
	Down bool
	// LeftCordoned is set if Roll is done, has left the node cordoned for someone else, and the node is still cordoned.
	LeftCordoned bool
}

// keySeparator stands between the ids of the node and of the roll in a row's key.
const keySeparator = "\n"

// list returns the rows of the first few items in order.
func list[T any](items []T, limit int, row func(T) Row, order func(a, b T) int) Listing {
	listing := Listing{Total: len(items)}
	for _, item := range first(items, limit, order) {
		listing.Rows = append(listing.Rows, row(item))
	}
	return listing
}

// first returns the first few items in order. It does not sort them all, since there may be very many.
func first[T any](items []T, limit int, order func(a, b T) int) (few []T) {
	for _, item := range items {
		if len(few) < limit || order(item, few[limit-1]) < 0 {
			at, _ := slices.BinarySearchFunc(few, item, order)
			few = slices.Insert(few[:min(len(few), limit-1)], at, item)
		}
	}
	return few
}

func (rp *Reporter) drainRow(d *ebbv1.Drain) Row { return rp.row(d.Node, d, nil) }

// rollRow leaves out a drain that is not the roll's, unless that drain keeps the node from starting.
func (rp *Reporter) rollRow(n *ebbv1.RollNode) Row {
	d := rp.State.Drain(n.Node.Id)
	if !state.HasRequest(d.GetRequests(), n.RequestId) && (!state.Open(d) || state.RollNodeEnded(n)) {
		d = nil
	}
	return rp.row(n.Node, d, n)
}

// nodeRow has a node's latest drain, and its part in the roll that has yet to finish with it or has drained it last.
func (rp *Reporter) nodeRow(node *ebbv1.NodeRef) Row {
	d, parts := rp.State.Drain(node.Id), rp.State.Rolls.PendingOn(node.Id)
	for _, r := range d.GetRequests() {
		if n := rp.State.Rolls.Node(r.Id, node.Id); n != nil {
			parts = append(parts, n)
		}
	}
	n := rp.State.Rolls.UnderWayOn(node.Id)
	if n == nil && len(parts) > 0 {
		n = parts[0]
	}
	row := rp.row(node, d, n)
	// The row stays the same one when another roll takes up the node.
	row.Key = node.Id
	return row
}

// row returns the row of a node. d and n may be nil.
func (rp *Reporter) row(ref *ebbv1.NodeRef, d *ebbv1.Drain, n *ebbv1.RollNode) Row {
	row := Row{Key: ref.Id + keySeparator + n.GetRequestId(), State: Deleted, Drain: &ebbv1.DrainStatus{Node: ref}, Roll: n}
	if node := rp.Mirror.Node(ref.Id); node != nil {
		row.State, row.Restorable, row.Down = rp.stateOf(node, n), rp.restorable(node) && n.GetUnavailable() == "", node.Down
		row.Cordon, row.LeftCordoned = rp.State.Hold(node.Id).GetRequested(), rules.LeftCordoned(rp.Snapshot, n)
	}
	if d != nil {
		row.Drain, row.NotBefore = rp.pageDetail(d), rp.notBefore(d)
	}
	return row
}

// pageDetail is detail with a timeline that leaves out the requests. The page adds those itself.
func (rp *Reporter) pageDetail(d *ebbv1.Drain) *ebbv1.DrainStatus {
	status, bare := rp.summary(d), proto.CloneOf(d)
	if bare.Requests = nil; bare.Ending != nil {
		bare.Ending.Requests = nil
	}
	return rp.addDetail(status, bare)
}

func (rp *Reporter) restorable(node *ebbv1.Node) bool {
	hold := rp.State.Hold(node.Id)
	return node.Cordoned && hold.GetOwned() && hold.SteeringFor == "" && (!state.Releasing(hold) || rules.ReleaseHeld(rp.Snapshot, node.Id)) &&
		!state.Open(rp.State.Drain(node.Id)) && rp.State.Rolls.UnderWayOn(node.Id) == nil
}

func (rp *Reporter) kept(keys []string) (kept Listing) {
	for _, key := range keys[:min(len(keys), MaxKept)] {
		nodeID, rollID, _ := strings.Cut(key, keySeparator)
		if n := rp.State.Rolls.Node(rollID, nodeID); n != nil {
			kept.Rows = append(kept.Rows, rp.rollRow(n))
		} else if d := rp.State.Drain(nodeID); d != nil {
			kept.Rows = append(kept.Rows, rp.drainRow(d))
		}
	}
	kept.Total = len(kept.Rows)
	return kept
}

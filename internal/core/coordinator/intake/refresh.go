package intake

import (
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A person may uncordon a node and ask for its drain before the mirror shows the uncordon. The request would then rely on the old cordon, and be
// cancelled by the uncordon that came before it. So a request for a cordoned node waits until the bridge has asked the cluster.

const (
	// refreshWait is the longest that requests wait for the bridge to do that.
	refreshWait = 5 * time.Second
	// maxRefreshed is how many nodes the bridge is asked about at a time, and so for one request.
	maxRefreshed = 50
)

// refresh is the coordinator's side of the log's Refresh record.
type refresh struct {
	// through is the sequence of the last request that it is for.
	through   uint64
	orderedAt time.Time
	// done is set once the bridge has carried it out.
	done bool
}

// refreshed reports whether the mirror shows every uncordon that came before the first waiting request. If not, it asks the bridge for that.
func (in *Inbox) refreshed() bool {
	if in.requests[0].sequence > in.refresh.through {
		return !in.Mirror.Fresh(in.Now) || !in.orderRefresh()
	}
	if r := in.State.Refresh; r != nil {
		if in.refresh.done = in.Mirror.Result(r.Serial) != nil; !in.refresh.done && in.Now.Sub(in.refresh.orderedAt) < refreshWait {
			return false
		}
		in.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Refresh{Refresh: &ebbv1.Refresh{}}, Removed: true})
	}
	return true
}

// orderRefresh asks about the cordoned nodes of the first waiting request, and reports whether it has any.
// The nodes of the next requests go into the same order, so that a burst of requests waits only once.
func (in *Inbox) orderRefresh() bool {
	nodeIDs, through := in.cordonedNodes(in.requests[0]), in.requests[0].sequence
	if len(nodeIDs) == 0 {
		return false
	}
	for _, r := range in.requests[1:] {
		// Matching a selector takes too long to do it twice for every request.
		if m, ok := asDrain(r); ok && (m.Selector != "" || len(m.Nodes)+len(nodeIDs) > maxRefreshed) {
			break
		}
		nodeIDs, through = slices.Compact(slices.Sorted(slices.Values(append(nodeIDs, in.cordonedNodes(r)...)))), r.sequence
	}
	in.refresh = refresh{through: through, orderedAt: in.Now}
	in.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Refresh{Refresh: &ebbv1.Refresh{Serial: in.Serial(), NodeIds: nodeIDs}}})
	return true
}

// refreshWarnings warns if a request is about to rely on cordons that the bridge could not ask the cluster about.
func (in *Inbox) refreshWarnings(r waitingRequest) []string {
	if in.refresh.done && r.sequence <= in.refresh.through && in.Mirror.Fresh(in.Now) || len(in.cordonedNodes(r)) == 0 {
		return nil
	}
	return []string{"ebb could not confirm that the cordons which it knows of are still in place; if someone has just lifted one, that node's drain may be cancelled"}
}

func (in *Inbox) cordonedNodes(r waitingRequest) (ids []string) {
	m, ok := asDrain(r)
	if !ok || r.err != nil || !in.Mirror.Has(ebbv1.Feature_FEATURE_SHARED_DRAINS) {
		return nil
	}
	nodes, _ := in.handler.find(m, &ebbv1.Accepted{})
	for _, node := range nodes {
		// A stale mirror may not even show a cordon that ebb has placed.
		if (node.Cordoned || in.State.Hold(node.Id) != nil && !in.Mirror.Fresh(in.Now)) && len(ids) < maxRefreshed {
			ids = append(ids, node.Id)
		}
	}
	return ids
}

// asDrain returns a drain request for the same nodes, if r is a request that relies on their cordons.
func asDrain(r waitingRequest) (*ebbv1.DrainRequest, bool) {
	if m, ok := r.message.(*ebbv1.CordonRequest); ok {
		return &ebbv1.DrainRequest{Nodes: m.Nodes, Selector: m.Selector}, true
	}
	m, ok := r.message.(*ebbv1.DrainRequest)
	return m, ok
}

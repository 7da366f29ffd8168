package status

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// cordonsPage begins the name of a page that comes after the last drain. The id of the page's first node follows it.
const cordonsPage = "cordons "

// cordonsOnly answers a query for the cordons alone. It looks at no drain.
func (rp *Reporter) cordonsOnly(q *ebbv1.StatusQuery, selected func(nodeID string) bool) *ebbv1.StatusReply {
	reply := &ebbv1.StatusReply{MirrorProblem: rp.Mirror.Problem(rp.Now), Format: lease.Format}
	for _, refusal := range rp.State.Fleet.RefusedCordons {
		if q.Page+q.Node == "" && selected(refusal.Node.Id) {
			reply.RefusedCordons = append(reply.RefusedCordons, refusal)
		}
	}
	rp.addCordons(reply, q, selected, pageBytes)
	return reply
}

// addCordons adds the cordons of cordon requests to a page that has about this many bytes to spare.
func (rp *Reporter) addCordons(reply *ebbv1.StatusReply, q *ebbv1.StatusQuery, selected func(nodeID string) bool, spare int) {
	first, continued := strings.CutPrefix(q.Page, cordonsPage)
	for _, nodeID := range rp.heldNodes(q.Node) {
		hold, node := rp.State.Hold(nodeID), rp.Mirror.Node(nodeID)
		if hold.GetRequested() == nil || node == nil || continued && nodeID < first || !selected(nodeID) {
			continue
		}
		cordon := &ebbv1.CordonStatus{Node: state.NodeRef(node), Request: hold.Requested, Blocker: explain.CordonBlocker(rp.Snapshot, hold)}
		if spare -= proto.Size(cordon); spare < 0 && len(reply.Cordons) > 0 {
			reply.NextPage = cordonsPage + nodeID
			return
		}
		reply.Cordons = append(reply.Cordons, cordon)
	}
}

// heldNodes returns the ids of the nodes that have a hold, or if name is not empty, the id of that node.
func (rp *Reporter) heldNodes(name string) []string {
	if name == "" {
		return rp.State.HeldNodes()
	}
	node, _ := rp.Mirror.Resolve(name)
	return []string{node.GetId()}
}

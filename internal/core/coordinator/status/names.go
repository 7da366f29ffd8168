package status

import (
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxNames keeps a reply of names within a message.
const maxNames = 500

// names returns the names of nodes, the ids of requests and the keys of labels that start with prefix.
func (rp *Reporter) names(prefix string) *ebbv1.StatusReply {
	var nodes []string
	for node := range rp.Mirror.Nodes() {
		nodes = append(nodes, explain.Argument(rp.Snapshot, node))
	}
	requests := slices.Concat(rp.State.AnswerIDs(), rp.State.Rolls.IDs())
	for d := range rp.State.AllDrains() {
		for _, r := range d.Requests {
			requests = append(requests, r.Id)
		}
	}
	return &ebbv1.StatusReply{
		NodeNames: startingWith(prefix, nodes), RequestIds: startingWith(prefix, requests),
		LabelKeys: startingWith(prefix, explain.LabelKeys(rp.Mirror.Nodes())),
	}
}

func startingWith(prefix string, names []string) []string {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), maxNames)]
}

// sampleSize is more than one, since a node may have left the cluster a moment ago.
const sampleSize = 5

// sample returns a few nodes by which a client can recognise the cluster. A node's login always names its own node, and gets no other.
func (rp *Reporter) sample(q *ebbv1.StatusQuery) *ebbv1.StatusReply {
	reply := &ebbv1.StatusReply{MirrorProblem: rp.Mirror.Problem(rp.Now), Format: lease.Format}
	ids := rp.Mirror.NodeIDs()
	if q.Node != "" {
		node, err := rp.Mirror.Resolve(q.Node)
		if err != nil {
			return reply
		}
		ids = []string{node.Id}
	}
	for _, id := range ids[:min(len(ids), sampleSize)] {
		reply.SampleNodes = append(reply.SampleNodes, state.NodeRef(rp.Mirror.Node(id)))
	}
	return reply
}

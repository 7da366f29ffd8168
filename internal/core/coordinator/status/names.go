package status

import (
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/explain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxNames keeps a reply of names within a message.
const maxNames = 500

// names returns the names of nodes and the ids of requests that start with prefix.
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
	return &ebbv1.StatusReply{NodeNames: startingWith(prefix, nodes), RequestIds: startingWith(prefix, requests)}
}

func startingWith(prefix string, names []string) []string {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), maxNames)]
}

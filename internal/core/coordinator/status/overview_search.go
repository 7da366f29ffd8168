package status

import (
	"cmp"
	"strings"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// find lists the nodes whose names contain text, which is in lower case. Shorter names come first, so an exact match is on top.
// That includes the nodes that have left the cluster and still have a drain.
func (rp *Reporter) find(text string) Listing {
	var found []*ebbv1.NodeRef
	for node := range rp.Mirror.Nodes() {
		if strings.Contains(strings.ToLower(node.Name), text) {
			found = append(found, state.NodeRef(node))
		}
	}
	for d := range rp.State.AllDrains() {
		if strings.Contains(strings.ToLower(d.Node.Name), text) && rp.Mirror.Node(d.Node.Id) == nil {
			found = append(found, d.Node)
		}
	}
	return list(found, maxFound, rp.nodeRow, byName)
}

func byName(a, b *ebbv1.NodeRef) int {
	return cmp.Or(len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Id, b.Id))
}

// named lists the node whose latest drain has the id drainID or, if that is empty, the nodes that have this name or id.
func (rp *Reporter) named(name, drainID string) Listing {
	var found []*ebbv1.NodeRef
	matches := func(id, nodeName string) bool { return drainID == "" && (id == name || nodeName == name) }
	for node := range rp.Mirror.Nodes() {
		if matches(node.Id, node.Name) {
			found = append(found, state.NodeRef(node))
		}
	}
	for d := range rp.State.AllDrains() {
		if d.Id == drainID || matches(d.Node.Id, d.Node.Name) && rp.Mirror.Node(d.Node.Id) == nil {
			found = append(found, d.Node)
		}
	}
	return list(found, maxFound, rp.nodeRow, byName)
}

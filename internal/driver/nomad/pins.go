package nomad

import (
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

type constraint struct{ LTarget, RTarget, Operand string }

// nodeProperties identify a node. A client's name is its host name, unless its configuration says otherwise.
var nodeProperties = []string{nodeIDProperty, "${node.unique.name}", "${attr.unique.hostname}"}

// nodeConstraints returns those of a service group's constraints that ask for a node by its id or its name.
func (j *job) nodeConstraints(g group) []constraint {
	if j.class() != ebbv1.Class_CLASS_SERVICE {
		return nil
	}
	all := slices.Concat(j.Constraints, g.Constraints)
	for _, t := range g.Tasks {
		all = append(all, t.Constraints...)
	}
	return slices.DeleteFunc(all, func(c constraint) bool {
		return !slices.Contains(nodeProperties, c.LTarget) || !slices.Contains([]string{"=", "==", "is"}, c.Operand)
	})
}

// pin says on an alloc's record what ties it to its node. A constraint that could hold on another node is left to the capacity check.
func (t traits) pin(record *ebbv1.Alloc, nodes *knownNodes) {
	if t.stickyVolume != "" {
		record.PinnedBy = "its sticky host volume " + t.stickyVolume
		record.Unpin = "Copy its data to another node and take sticky off the volume in its job"
		return
	}
	for _, c := range t.nodeConstraints {
		if c.LTarget == nodeIDProperty && c.RTarget == record.NodeId || c.LTarget != nodeIDProperty && nodes.aloneHasName(record.NodeId, c.RTarget) {
			record.PinnedBy, record.Unpin = "its constraint on "+c.LTarget, "Remove that constraint from its job"
			return
		}
	}
}

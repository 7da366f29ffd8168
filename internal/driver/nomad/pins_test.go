package nomad

import (
	"testing"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestOnlyAConstraintThatNoOtherNodeMeetsPinsAnAlloc(t *testing.T) {
	nodes := &knownNodes{nodes: map[string]*ebbv1.Node{"a": {Name: "n1"}, "b": {Name: "twin"}, "c": {Name: "twin"}}}
	for _, test := range []struct {
		node string
		constraint
		pinned bool
	}{
		{"a", constraint{"${node.unique.name}", "n1", "="}, true},
		{"a", constraint{"${attr.unique.hostname}", "n1", "is"}, true},
		{"b", constraint{"${node.unique.id}", "b", "=="}, true},
		{"a", constraint{"${node.unique.id}", "b", "="}, false},
		{"b", constraint{"${node.unique.name}", "twin", "="}, false},
		{"b", constraint{"${node.unique.name}", "n1", "="}, false},
		{"a", constraint{"${node.unique.name}", "n1", "regexp"}, false},
		{"a", constraint{"${meta.rack}", "n1", "="}, false},
	} {
		given := []constraint{test.constraint}
		for level, j := range map[string]*job{
			"job":   {Constraints: given, TaskGroups: []group{{}}},
			"group": {TaskGroups: []group{{Constraints: given}}},
			"task":  {TaskGroups: []group{{Tasks: []task{{Constraints: given}}}}},
		} {
			record := &ebbv1.Alloc{NodeId: test.node}
			if j.traits()[j.key().groupID("")].pin(record, nodes); record.PinnedBy != "" != test.pinned {
				t.Errorf("with %v on its %s, an alloc on %s is pinned by %q", test.constraint, level, test.node, record.PinnedBy)
			}
		}
	}
}

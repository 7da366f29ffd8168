package state

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// minPrefix keeps a typing mistake such as "1" from selecting a node whose id happens to start with it.
const minPrefix = 4

// ErrUnknownNode means that a name matches no node.
var ErrUnknownNode = errors.New("unknown node")

// Resolve finds a node by its id, or else by its name, or else by a prefix of its id.
func (m *Mirror) Resolve(name string) (*ebbv1.Node, error) {
	if node := m.nodes[name]; node != nil {
		return node, nil
	}
	shown := words.Clip(name, 100)
	ids := slices.Sorted(slices.Values(m.byName[name]))
	if bare, asKubectl := strings.CutPrefix(name, "node/"); asKubectl && len(ids) == 0 {
		ids = slices.Sorted(slices.Values(m.byName[bare]))
	}
	if len(ids) == 0 {
		ids = m.idsFrom(name)
		if len(ids) > 0 && len(name) < minPrefix {
			return nil, fmt.Errorf("%w %q: an id prefix needs at least %d characters", ErrUnknownNode, shown, minPrefix)
		}
	}
	switch len(ids) {
	case 0:
		return nil, fmt.Errorf("%w %q", ErrUnknownNode, shown)
	case 1:
		return m.nodes[ids[0]], nil
	}
	var fits []string
	for _, id := range ids {
		if m.nodes[id].Down {
			id += " (down)"
		}
		fits = append(fits, id)
	}
	return nil, fmt.Errorf("ambiguous node %q: give one of the ids %s", shown, words.List(fits))
}

// MayName reports whether Resolve could return this node for a name.
func MayName(name string, node *ebbv1.Node) bool {
	return name == node.Id || name == node.Name || name == "node/"+node.Name || len(name) >= minPrefix && strings.HasPrefix(node.Id, name)
}

func (m *Mirror) idsFrom(prefix string) []string {
	start, _ := slices.BinarySearch(m.NodeIDs(), prefix)
	end := start
	for end < len(m.nodeIDs) && strings.HasPrefix(m.nodeIDs[end], prefix) {
		end++
	}
	return m.nodeIDs[start:end]
}

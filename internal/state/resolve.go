package state

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// minPrefix keeps a slip such as "1" from naming whichever node's id begins so.
const minPrefix = 4

// ErrUnknownNode means that a name fits no node.
var ErrUnknownNode = errors.New("unknown node")

// Resolve finds the node that has this id, or else this name, or else an id that begins so.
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

func (m *Mirror) idsFrom(prefix string) []string {
	start, _ := slices.BinarySearch(m.nodeIDs, prefix)
	end := start
	for end < len(m.nodeIDs) && strings.HasPrefix(m.nodeIDs[end], prefix) {
		end++
	}
	return m.nodeIDs[start:end]
}

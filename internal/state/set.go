package state

import (
	"maps"
	"slices"
)

// IDs is a set of node, job or other ids that want another look.
type IDs map[string]struct{}

// Add puts ids in the set, but for empty ones.
func (s IDs) Add(ids ...string) {
	for _, id := range ids {
		if id != "" {
			s[id] = struct{}{}
		}
	}
}

// Has reports whether id is in the set.
func (s IDs) Has(id string) bool {
	_, ok := s[id]
	return ok
}

// Sorted returns the ids in order, so that the same inputs lead to the same decisions.
func (s IDs) Sorted() []string { return slices.Sorted(maps.Keys(s)) }

// Take empties the set, and returns what it held in order.
func (s *IDs) Take() []string {
	if len(*s) == 0 {
		return nil
	}
	ids := s.Sorted()
	*s = IDs{}
	return ids
}

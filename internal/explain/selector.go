package explain

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// shownKeys is how many keys of labels a message lists.
const shownKeys = 8

// LabelKeys returns each key that a label of any of the nodes has, in order.
func LabelKeys(nodes iter.Seq[*ebbv1.Node]) []string {
	keys := map[string]bool{}
	for node := range nodes {
		for key := range node.Labels {
			keys[key] = true
		}
	}
	return slices.Sorted(maps.Keys(keys))
}

// SelectorForm says how a selector is written, and lists some of the keys that the nodes have. The shortest come first, since those are the
// ones that people select by.
func SelectorForm(keys []string) string {
	const form = "A selector has the form KEY=VALUE, with commas between several"
	if len(keys) == 0 {
		return form
	}
	keys = slices.SortedStableFunc(slices.Values(keys), func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	return form + ". The nodes' keys include " + words.Clip(strings.Join(keys[:min(len(keys), shownKeys)], ", "), 500)
}

// NoMatch says that a selector matches no node.
func NoMatch(mirror *state.Mirror, selector string) string {
	return fmt.Sprintf("no node matches the selector %q%s", selector, UnknownKey(mirror, selector))
}

// UnknownKey returns the end of a message about a selector that needs a key which no node has. For any other selector it returns "".
func UnknownKey(mirror *state.Mirror, text string) string {
	selector, err := state.ParseSelector(text)
	if err != nil {
		return ""
	}
	keys := LabelKeys(mirror.Nodes())
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if !slices.Contains(keys, r.Key()) && !r.Matches(labels.Set{}) {
			return fmt.Sprintf(": none has the key %q. %s", r.Key(), SelectorForm(keys))
		}
	}
	return ""
}

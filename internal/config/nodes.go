package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ebb/ebb/internal/words"
)

// The YAML tree is walked directly, so that every error has a line number and names keys rather than Go types.

const nullTag = "!!null"

type (
	reader func(*yaml.Node) error
	// fields has the keys of a mapping. The comment above each key is its description in docs/reference/policy.md.
	fields map[string]reader
)

func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}

func resolve(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

func readMap(n *yaml.Node, known fields, required ...string) error {
	keys := strings.Join(slices.Sorted(maps.Keys(known)), ", ")
	if n = resolve(n); n.Kind != yaml.MappingNode && n.Tag != nullTag {
		return errorAt(n, "expected a mapping; its keys may be %s", keys)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0].Value
		switch {
		case known[key] == nil:
			// Without a space after its colon, a key runs on into its value, which may be a secret.
			if name, _, found := strings.Cut(key, ":"); found {
				key = name + ":..."
			}
			return errorAt(pair[0], "unknown key %q; the keys here are %s", words.Clip(key, 60), keys)
		case seen[key]:
			return errorAt(pair[0], "%s is given twice", key)
		}
		if err := known[key](resolve(pair[1])); err != nil {
			return err
		}
		seen[key] = true
	}
	for _, key := range required {
		if !seen[key] {
			return errorAt(n, "%s is missing", key)
		}
	}
	return nil
}

// each returns a reader for the items of a list. A single item may be written without the list.
func each(item reader) reader {
	return func(n *yaml.Node) error {
		if n.Kind != yaml.SequenceNode && n.Tag != nullTag {
			return item(n)
		}
		if len(n.Content) > maxItems {
			return errorAt(n, "this list has %d items, and the limit is %d", len(n.Content), maxItems)
		}
		for _, child := range n.Content {
			if err := item(resolve(child)); err != nil {
				return err
			}
		}
		return nil
	}
}

// into returns a reader for a single value. An error from parse must say what the text should have been.
func into[T any](to *T, parse func(text string) (T, error)) reader {
	return func(n *yaml.Node) (err error) {
		if n.Kind != yaml.ScalarNode || n.Tag == nullTag {
			return errorAt(n, "expected a single value")
		}
		if len(n.Value) > maxValueBytes {
			return errorAt(n, "this value is %d bytes long, and the limit is %d", len(n.Value), maxValueBytes)
		}
		if *to, err = parse(strings.TrimSpace(n.Value)); err != nil {
			return errorAt(n, "%q %v", words.Clip(n.Value, 60), err)
		}
		return nil
	}
}

func flag(to *bool) reader {
	return func(n *yaml.Node) error {
		if n.Tag == nullTag || n.Decode(to) != nil {
			return errorAt(n, "%q is neither true nor false", words.Clip(n.Value, 60))
		}
		return nil
	}
}

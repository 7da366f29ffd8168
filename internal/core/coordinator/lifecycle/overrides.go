package lifecycle

import (
	"slices"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxOverridden keeps a drain's record, and its ending, within a message.
const maxOverridden = 200

// withOverridden adds gates that a drain has overridden to its list of those.
func withOverridden(listed, gates []*ebbv1.OverriddenGate) []*ebbv1.OverriddenGate {
	for _, gate := range gates {
		if len(listed) < maxOverridden && !slices.ContainsFunc(listed, func(other *ebbv1.OverriddenGate) bool { return proto.Equal(gate, other) }) {
			listed = append(slices.Clip(listed), gate)
		}
	}
	return listed
}

package lifecycle

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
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

// noteOverrides lists what d overrides by forcing the moves that are in flight already. Such a move may be that of an earlier drain, and is not granted again.
func (ds *Drains) noteOverrides(d *ebbv1.Drain) {
	for _, departure := range d.Departures {
		if id := departure.Alloc.Id; ds.State.InFlight(id) && rules.Forced(d, id) {
			if a := ds.Mirror.Alloc(id); a != nil && !state.Terminating(a) {
				d.Overridden = withOverridden(d.Overridden, rules.NewEvaluator(ds.Snapshot, ds.State.InFlight).Overrides(a))
			}
		}
	}
}

package state

import (
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Pausable is the fleet's record or a schedule.
type Pausable interface {
	GetPause() *ebbv1.Pause
	GetNamedPauses() []*ebbv1.Pause
}

// Pauses returns a record's pauses, the unnamed one first.
func Pauses(record Pausable) []*ebbv1.Pause {
	if record.GetPause() == nil {
		return slices.Clip(record.GetNamedPauses())
	}
	return append([]*ebbv1.Pause{record.GetPause()}, record.GetNamedPauses()...)
}

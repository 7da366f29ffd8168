package bridge

import (
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
)

// Recognise says whether a leader would take a whole report for one of the view's cluster. Unlike New, it leaves the view as it is.
func Recognise(view *state.Mirror, whole driver.Report) error {
	onlooker := &Bridge{Snapshot: state.Snapshot{Mirror: view}, identity: driver.Identity{Name: view.Head.GetCluster()}}
	return onlooker.recognise(whole)
}

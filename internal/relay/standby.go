package relay

import (
	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
)

// Recognise says whether a leader would take a whole report for one of the view's cluster. Unlike New, it leaves the view as it is.
func Recognise(view *cluster.View, whole cluster.Report) error {
	onlooker := &Bridge{World: drain.World{View: view}, identity: cluster.Identity{Name: view.Head.GetCluster()}}
	return onlooker.recognise(whole)
}

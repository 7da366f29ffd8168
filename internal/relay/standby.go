package relay

import (
	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
)

// onlooker is a bridge that only looks at the view, which New would change.
func onlooker(view *cluster.View) *Bridge {
	return &Bridge{World: drain.World{View: view}, identity: cluster.Identity{Name: view.Head.GetCluster()}}
}

// Stored is [Bridge.Stored] for a standby.
func Stored(view *cluster.View) cluster.Report { return onlooker(view).Stored() }

// Recognise says whether a leader would take a whole report for one of the view's cluster.
func Recognise(view *cluster.View, whole cluster.Report) error {
	return onlooker(view).recognise(whole)
}

package bridge

import (
	"errors"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxFocusNodes is the most nodes whose work is read node by node. For more, it is cheaper to list everything.
const maxFocusNodes = 100

var errUncovered = errors.New("there is work for another node, and the bridge is reading the cluster again")

// Focus returns the focus for the next watch: the one that a command has asked for, and all that the log is about.
// It returns nil if the watch has to report everything.
func (l *Loop) Focus(asked *driver.Focus) *driver.Focus {
	if asked == nil || needsEverything(l.stored) {
		return nil
	}
	nodeIDs, jobIDs := subjectsOf(l.stored)
	if len(asked.Names)+len(nodeIDs) > maxFocusNodes {
		return nil
	}
	// The coordinator may be about to store a departure that it found in the last watch's records.
	if l.core != nil && l.core.observer.covered != nil {
		for job := range l.mirror.Jobs() {
			if job.Class == ebbv1.Class_CLASS_SERVICE {
				jobIDs[job.Id] = true
			}
		}
	}
	focus := *asked
	focus.NodeIDs, focus.JobIDs = slices.Sorted(maps.Keys(nodeIDs)), slices.Sorted(maps.Keys(jobIDs))
	return &focus
}

// needsEverything reports whether a roll or a trigger may choose any node, by its work or its labels.
func needsEverything(s *state.State) bool {
	return len(s.Policy.GetTriggers()) > 0 || slices.ContainsFunc(s.Rolls.IDs(), func(id string) bool { return state.RollOpen(s.Rolls.Get(id)) })
}

// subjectsOf returns the nodes and the jobs that unfinished work depends on. A held node is among them, since it may be checked or restored.
func subjectsOf(s *state.State) (nodeIDs, jobIDs map[string]bool) {
	nodeIDs, jobIDs = map[string]bool{}, map[string]bool{}
	state.AddAll(nodeIDs, s.HeldNodes())
	for d := range s.OpenDrains() {
		nodeIDs[d.Node.Id] = true
		// The drain waits for the replacements of allocs that are no longer on its node.
		for _, departure := range d.Departures {
			jobIDs[departure.JobId] = true
		}
	}
	for _, move := range s.Moves() {
		nodeIDs[move.NodeId], jobIDs[move.JobId] = true, true
	}
	state.AddAll(jobIDs, s.Surges.JobIDs())
	return nodeIDs, jobIDs
}

// widenFocus restarts a watch that leaves out a node that the log is about. It runs before any call or commit. So the mirror is
// stale before the node's cordon is confirmed, and no drain goes by a node that only looks empty.
func (l *Loop) widenFocus() {
	covered := l.core.observer.covered
	if covered == nil || l.core.problem != "" {
		return
	}
	nodeIDs, _ := subjectsOf(l.stored)
	maps.DeleteFunc(nodeIDs, func(id string, _ bool) bool { return covered[id] })
	if len(nodeIDs) > 0 || needsEverything(l.stored) {
		l.restartWatch(errUncovered, 0)
	}
}

// dropUncovered removes the allocs that a full report lacks only because of its focus. It returns the other missing allocs, which are gone.
func (o *observer) dropUncovered(r driver.Report, pause func()) (gone []string) {
	if r.Covered == nil {
		return r.DeletedAllocs
	}
	services := map[string]bool{}
	for _, job := range r.Jobs {
		services[job.Id] = job.Class == ebbv1.Class_CLASS_SERVICE
	}
	for id := range withPauses(slices.Values(r.DeletedAllocs), o.commitSize, pause) {
		if a := o.Mirror.Alloc(id); r.Covered[a.NodeId] || services[a.JobId] {
			gone = append(gone, id)
		} else {
			o.removeAlloc(a)
		}
	}
	return gone
}

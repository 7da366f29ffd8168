package sim

import (
	"context"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// mirrorOf returns what a bridge would store of a fleet's first report.
func mirrorOf(t *testing.T, f *Fleet, focus *driver.Focus) *state.Mirror {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	m := state.NewMirror()
	f.SetFocus(focus)
	_ = f.Watch(ctx, func(r driver.Report) {
		stop()
		for _, node := range r.Nodes {
			m.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: node}})
		}
		for _, job := range r.Jobs {
			m.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}})
		}
		for _, a := range r.Allocs {
			m.Put(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
		}
	})
	return m
}

func TestAFleetIsWholeAgainAfterCommandsThatEachStoredAPart(t *testing.T) {
	const nodes, perNode = 50, 7
	count := func(m *state.Mirror) (n int) {
		for range m.Allocs() {
			n++
		}
		return n
	}
	f := NewFleet(nodes, perNode, time.Hour)
	f.Resume("", state.NewMirror())
	drained := f.inv.byName["node-1"]
	f.scheduler.setCordon(drained, true, true)
	for len(drained.allocs) > 0 {
		a := drained.allocs[0]
		f.scheduler.stop(a, true, true)
		f.scheduler.exit(a)
		// A drain moves only what its focus has.
		f.kept[a.job] = true
	}
	stored := mirrorOf(t, f, &driver.Focus{Names: []string{"node-1"}})
	for _, focus := range []*driver.Focus{{Names: []string{"node-30"}}, nil} {
		if count(stored) > nodes*perNode/4 {
			t.Errorf("a focus has stored %d allocs", count(stored))
		}
		// The flags of a later command do not count.
		f = NewFleet(5, 2, time.Hour)
		f.Resume("sim", stored)
		stored = mirrorOf(t, f, focus)
	}
	if count(stored) != nodes*perNode-1 || len(stored.OnNode(drained.id)) > 0 {
		t.Errorf("the fleet has %d allocs, of which %d are on the drained node", count(stored), len(stored.OnNode(drained.id)))
	}
}

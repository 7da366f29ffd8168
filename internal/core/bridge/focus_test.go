package bridge

import (
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func logged(records ...*ebbv1.LogRecord) LogRead { return LogRead{Sequence: 2, Records: records} }

func TestAFocusHasAllThatTheLogIsAbout(t *testing.T) {
	p, asked := leader(t), &driver.Focus{Names: []string{"named"}}
	suspended := &ebbv1.Drain{Node: &ebbv1.NodeRef{Id: "n2"}, Departures: []*ebbv1.Departure{{Alloc: &ebbv1.AllocRef{Id: "a"}, JobId: "left", Left: true}}}
	ended := &ebbv1.Drain{Node: &ebbv1.NodeRef{Id: "n3"}, Ending: &ebbv1.DrainEnded{}}
	p.send(logged(
		&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: suspended}},
		&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: ended}},
		&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Move{Move: &ebbv1.Move{AllocId: "b", NodeId: "n4", JobId: "moving"}}},
		&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Surge{Surge: &ebbv1.Surge{JobId: "surging"}}},
	))
	if f := p.Focus(asked); !slices.Equal(f.NodeIDs, []string{"n1", "n2", "n4"}) || !slices.Equal(f.JobIDs, []string{"left", "moving", "surging"}) {
		t.Errorf("the focus is %+v", f)
	}
	p.send(logged(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Roll{Roll: &ebbv1.Roll{Request: &ebbv1.RollRequest{Id: "suspended"}}}}))
	if f := p.Focus(asked); f != nil {
		t.Errorf("with an open roll, the focus is %+v", f)
	}
}

func TestANodeOutsideTheFocusIsReadBeforeItIsCordoned(t *testing.T) {
	p, r := leader(t), fullReport(0)
	r.Covered = map[string]bool{"named": true}
	p.send(Reported(r))
	p.send(Idle{})
	p.want("a stale mirror, and no cordon", p.lastHead().Problem != "" && len(p.calls) == 0)

	r.Covered = p.Focus(&driver.Focus{}).Cover(r.Nodes)
	p.send(Reported(r))
	p.send(Idle{})
	p.want("the cordon", p.lastHead().Problem == "" && len(p.calls) == 1)
}

func TestOnlyAnAllocInTheFocusCountsAsVanished(t *testing.T) {
	b := newBridge(state.NewMirror(), state.New(), false, now)
	r := driver.Report{
		Full: &driver.Identity{Name: "test"}, Nodes: []*ebbv1.Node{{Id: "n1"}, {Id: "n2"}},
		Jobs: []*ebbv1.Job{{Id: "web", Class: ebbv1.Class_CLASS_SERVICE}, {Id: "logs", Class: ebbv1.Class_CLASS_SYSTEM}, {Id: "other", Class: ebbv1.Class_CLASS_SERVICE}},
	}
	for _, job := range r.Jobs {
		for _, node := range r.Nodes {
			r.Allocs = append(r.Allocs, &ebbv1.Alloc{Id: job.Id + "@" + node.Id, NodeId: node.Id, JobId: job.Id, State: ebbv1.AllocState_ALLOC_STATE_HEALTHY})
		}
	}
	observe(t, b, r, now)
	r.Covered, r.Jobs, r.Allocs = map[string]bool{"n1": true}, r.Jobs[:2], nil
	observe(t, b, r, now)

	var left []string
	for a := range b.Mirror.Allocs() {
		if left = append(left, a.Id); a.State != ebbv1.AllocState_ALLOC_STATE_VANISHED {
			t.Errorf("%s is %s", a.Id, a.State)
		}
	}
	if slices.Sort(left); !slices.Equal(left, []string{"logs@n1", "other@n1", "web@n1", "web@n2"}) {
		t.Errorf("the mirror has %v", left)
	}
}

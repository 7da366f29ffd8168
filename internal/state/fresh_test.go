package state

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestAMirrorIsFreshOnlyWhileALiveBridgeHasStoredAllOfIt(t *testing.T) {
	v, now := NewMirror(), time.Unix(1e9, 0)
	dated := func(d time.Duration) *ebbv1.MirrorHead {
		return &ebbv1.MirrorHead{Lease: &ebbv1.Lease{WrittenAt: timestamppb.New(time.Unix(1e9, 0).Add(time.Second + silenceLimit + 1 + d))}}
	}
	for _, step := range []struct {
		name  string
		after time.Duration
		head  *ebbv1.MirrorHead
		want  bool
	}{
		{"before any head", 0, nil, false},
		{"on a first head, which may be any age", 0, &ebbv1.MirrorHead{}, false},
		{"on a second head", time.Second, &ebbv1.MirrorHead{}, true},
		{"at the limit of silence", silenceLimit, nil, true},
		{"past the limit of silence", 1, nil, false},
		{"when the bridge has a problem", 0, &ebbv1.MirrorHead{Problem: "cannot reach Nomad"}, false},
		{"in the middle of a change", 0, &ebbv1.MirrorHead{Partial: true}, false},
		{"at the end of the change", 0, &ebbv1.MirrorHead{}, true},
		{"on a head that is too old", 0, dated(-ageLimit - 1), false},
		{"on a head from a clock that is far ahead", 0, dated(ageLimit + 1), false},
		{"on a head that is just recent enough", 0, dated(-ageLimit), true},
	} {
		now = now.Add(step.after)
		if step.head != nil {
			v.Apply(MirrorUpdate{Records: []*ebbv1.MirrorRecord{{Record: &ebbv1.MirrorRecord_Head{Head: step.head}}}}, now, nil)
		}
		if got := v.Fresh(now); got != step.want {
			t.Errorf("%s, Fresh = %t", step.name, got)
		}
	}
}

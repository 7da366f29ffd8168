package lease

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// heardHeads returns a standby that has seen a head each second, from a leader whose clock is right.
func heardHeads(n int) *Standby {
	s := &Standby{Holder: "me"}
	s.Begin(at(0))
	for i := range n {
		now := at(time.Duration(i) * time.Second)
		s.Saw(uint64(i+1), &ebbv1.Lease{Holder: "other", WrittenAt: timestamppb.New(now)}, now)
	}
	return s
}

func TestANewLeaderTellsAJumpFromTimeThatHasPassed(t *testing.T) {
	for _, c := range []struct {
		name               string
		heads              int
		later, ahead, want time.Duration
	}{
		{"an hour has passed", 3, time.Hour, 0, 0},
		{"its clock is an hour ahead", 3, time.Minute, time.Hour, time.Hour},
		{"its clock is an hour behind", 3, time.Minute, -time.Hour, -time.Hour},
		{"its clock is a little off", 3, time.Minute, -ClockTolerance, 0},
		{"it has seen no live leader, so an hour may have passed", 1, time.Minute, time.Hour, 0},
		{"it has seen no live leader, but time does not run backwards", 1, time.Minute, -time.Hour, -time.Hour},
	} {
		if got := heardHeads(c.heads).Writer(Now{at(c.later), at(c.later + c.ahead)}).Skew(); got != c.want {
			t.Errorf("when %s, the lead is %s, want %s", c.name, got, c.want)
		}
	}
}

func TestAShiftThatIsCutShortLeavesTimesLateAndNotEarly(t *testing.T) {
	for ahead, want := range map[time.Duration][3]time.Duration{
		time.Hour:  {0, 0, time.Hour},
		-time.Hour: {0, -time.Hour, -time.Hour},
	} {
		now := at(time.Minute)
		w := heardHeads(3).Writer(Now{now, now.Add(ahead)})
		var got [3]time.Duration
		for i := range got {
			lease := w.Log(state.LogCommit{Head: &ebbv1.LogHead{}}, Now{now, now.Add(ahead)}).lease
			if got[i] = lease.ClockShift.AsDuration(); !lease.WrittenAt.AsTime().Equal(now.Add(got[i])) {
				t.Errorf("head %d is dated %s, with a shift of %s", i, lease.WrittenAt.AsTime(), got[i])
			}
			if i == 0 {
				w.Shift(2)
			}
		}
		if got != want {
			t.Errorf("%s ahead, the takeover and two batches have the shifts %s, want %s", ahead, got, want)
		}
	}
}

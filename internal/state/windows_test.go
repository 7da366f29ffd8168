package state

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestWindowsAcrossMidnightAndClockChanges(t *testing.T) {
	night := []*ebbv1.Window{{Days: []uint32{6}, From: 22 * 60, To: 6 * 60, Timezone: "Europe/Berlin"}}
	weekend := []*ebbv1.Window{{Days: []uint32{6, 0}}}
	for _, c := range []struct {
		windows   []*ebbv1.Window
		now, want string
		allowed   *durationpb.Duration
	}{
		{night, "2030-01-05T20:59:00Z", "2030-01-05T21:00:00Z", durationpb.New(time.Hour)},
		{night, "2030-01-06T04:00:00Z", "2030-01-06T04:00:00Z", durationpb.New(time.Hour)},
		{night, "2030-01-06T04:00:01Z", "2030-01-12T21:00:00Z", durationpb.New(time.Hour)},
		// The night on which the clocks go forward has seven hours, and the one on which they go back has nine.
		{night, "2030-03-30T12:00:00Z", "2030-03-30T21:00:00Z", durationpb.New(7 * time.Hour)},
		{night, "2030-03-30T12:00:00Z", "2030-04-06T20:00:00Z", durationpb.New(8 * time.Hour)},
		{night, "2030-10-26T12:00:00Z", "2030-10-26T20:00:00Z", durationpb.New(9 * time.Hour)},
		{night, "2030-01-05T12:00:00Z", "never", durationpb.New(9 * time.Hour)},
		{night, "2030-01-05T22:00:00Z", "never", nil},
		{weekend, "2030-01-04T12:00:00Z", "2030-01-05T00:00:00Z", durationpb.New(40 * time.Hour)},
		{[]*ebbv1.Window{{}}, "2030-01-04T12:00:00Z", "2030-01-04T12:00:00Z", nil},
	} {
		policy, _ := CompilePolicy(&ebbv1.Policy{Windows: c.windows})
		now, _ := time.Parse(time.RFC3339, c.now)
		want, _ := time.Parse(time.RFC3339, c.want)
		if got := policy.Opening(now, c.allowed); !got.Equal(want) {
			t.Errorf("at %s, %s may start at %s, want %s", c.now, c.allowed.AsDuration(), got.UTC(), c.want)
		}
	}
}

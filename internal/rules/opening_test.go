package rules_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	quarter = 15 * time.Minute
	day     = 24 * time.Hour
)

// clockChanges has days on which the clocks change: east and west of Greenwich, at midnight, and by half an hour.
var clockChanges = map[string][]string{
	"Europe/Berlin":       {"2030-03-31", "2030-10-27"},
	"America/New_York":    {"2030-03-10", "2030-11-03"},
	"America/Havana":      {"2024-03-10", "2024-11-03"},
	"Australia/Lord_Howe": {"2030-04-07", "2030-10-06"},
	"Asia/Kathmandu":      {"2040-12-31"},
}

// openQuarters reads the wall clock each quarter of an hour from start, and says whether a window is open. When an hour is repeated, no window opens
// or closes the second time.
func openQuarters(windows []*ebbv1.Window, zone *time.Location, start time.Time, length time.Duration) (open []bool) {
	var clock time.Time
	for at := start.Add(-8 * quarter); at.Before(start.Add(length)); at = at.Add(quarter) {
		_, offset := at.In(zone).Zone()
		if wall := at.UTC().Add(time.Duration(offset) * time.Second); wall.After(clock) {
			clock = wall
		}
		minute, today := uint32(clock.Hour()*60+clock.Minute()), uint32(clock.Weekday())
		open = append(open, slices.ContainsFunc(windows, func(snap *ebbv1.Window) bool {
			on := func(weekday uint32) bool { return len(snap.Days) == 0 || slices.Contains(snap.Days, weekday) }
			if snap.From < snap.To {
				return on(today) && snap.From <= minute && minute < snap.To
			}
			return on(today) && minute >= snap.From || on((today+6)%7) && minute < snap.To
		}))
	}
	return open[8:]
}

func randomWindows(r trial, zone string) (windows []*ebbv1.Window) {
	// Most times are in the small hours, when clocks change.
	clock := func() uint32 { return 15 * r.Uint32N(pick[uint32](r, 16, 16, 96)) }
	if r.OneIn(10) {
		// This window covers the whole week, except the hour that many clocks skip.
		return []*ebbv1.Window{{Days: []uint32{0, 1, 2, 3, 4, 5}, From: 180, To: 180, Timezone: zone}, {Days: []uint32{6}, From: 180, To: 120, Timezone: zone}}
	}
	for range 1 + r.IntN(3) {
		snap := &ebbv1.Window{From: clock(), To: clock(), Timezone: zone}
		for range r.IntN(4) {
			snap.Days = append(snap.Days, pick(r, 0, 6, r.Uint32N(7)))
		}
		windows = append(windows, snap)
	}
	return windows
}

func TestAnOpeningIsOpenUntilTheDeadlineAndNoneComesSooner(t *testing.T) {
	forSeeds(t, 1500, func(r trial) {
		name := pick(r, "Europe/Berlin", "America/New_York", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu")
		zone, err := time.LoadLocation(name)
		r.Require(err == nil, "%v", err)
		change, _ := time.Parse(time.DateOnly, pick(r, clockChanges[name]...))
		start := change.Add(day/2 - time.Duration(r.IntN(pick(r, 2, 8)*96))*quarter)
		windows := randomWindows(r, name)
		policy, err := state.CompilePolicy(&ebbv1.Policy{Windows: windows})
		r.Require(err == nil, "%v", err)

		// A drain with no deadline needs a window that never closes.
		open, needed, allowed := openQuarters(windows, zone, start, 35*day), 16*96, (*durationpb.Duration)(nil)
		if !r.OneIn(8) {
			needed = 1 + r.IntN(pick(r, 4, 16, 200))
			allowed = durationpb.New(time.Duration(needed) * quarter)
		}
		var want time.Time
		for i := 0; i < 15*96 && want.IsZero(); i++ {
			if !slices.Contains(open[i:i+needed], false) {
				want = start.Add(time.Duration(i) * quarter)
			}
		}
		got := policy.Opening(start, allowed)
		// Opening looks a little more than two weeks ahead.
		if i := int(got.Sub(start) / quarter); want.IsZero() && i >= 15*96 && !slices.Contains(open[i:i+needed], false) {
			want = got
		}
		r.Require(got.Equal(want), "from %s, %v opens for %v at %s, want %s", start.In(zone), windows, allowed, got.In(zone), want.In(zone))

		_, before := got.Add(-time.Second).In(zone).Zone()
		_, after := got.Add(allowed.AsDuration()).In(zone).Zone()
		r.Meet("never", got.IsZero())
		r.Meet("at once", got.Equal(start))
		r.Meet("with no deadline", allowed == nil && !got.IsZero())
		r.Meet("as the clocks go forward", after > before)
		r.Meet("as the clocks go back", after < before)
	}, "never", "at once", "with no deadline", "as the clocks go forward", "as the clocks go back")
}

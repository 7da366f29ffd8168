package state

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// horizon is how many days ahead windows are computed. It covers each day of the week twice, in case daylight saving time shortens one.
const horizon = 16

type window struct {
	*ebbv1.Window
	zone *time.Location
}

// Windows is a set of weekly windows.
type Windows []window

type span struct{ from, to time.Time }

// on returns the window's span on the day that is so many days after t, and whether the window opens on that day.
func (w window) on(t time.Time, days int) (s span, opens bool) {
	year, month, day := t.In(w.zone).Date()
	midnight := time.Date(year, month, day+days, 0, 0, 0, 0, time.UTC)
	to := int(w.To)
	if w.To <= w.From {
		to += 24 * 60
	}
	// The span goes by the local clock, so it is an hour longer or shorter in a night when daylight saving time changes.
	s = span{w.when(midnight.Add(time.Duration(w.From) * time.Minute)), w.when(midnight.Add(time.Duration(to) * time.Minute))}
	return s, len(w.Days) == 0 || slices.Contains(w.Days, uint32(midnight.Weekday()))
}

// when returns the first moment at which the local clock reaches a reading, which is given as if in UTC. time.Date is not used, because it may be an
// hour off for a reading that the clock skips or repeats.
func (w window) when(reading time.Time) time.Time {
	offset := func(t time.Time) time.Duration {
		_, seconds := t.In(w.zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	before, after := offset(reading.Add(-24*time.Hour)), offset(reading.Add(24*time.Hour))
	for _, by := range []time.Duration{before, after} {
		if t := reading.Add(-by); offset(t) == by {
			return t.In(w.zone)
		}
	}
	skippedAt, _ := reading.Add(-before).In(w.zone).ZoneBounds()
	return skippedAt
}

// spans returns the times at which a window is open, from the day before t's to the horizon.
func (ws Windows) spans(t time.Time) (merged []span) {
	var all []span
	for _, w := range ws {
		for days := -1; days <= horizon; days++ {
			if s, opens := w.on(t, days); opens {
				all = append(all, s)
			}
		}
	}
	slices.SortFunc(all, func(a, b span) int { return a.from.Compare(b.from) })
	for _, s := range all {
		if last := len(merged) - 1; last < 0 || s.from.After(merged[last].to) {
			merged = append(merged, s)
		} else if s.to.After(merged[last].to) {
			merged[last].to = s.to
		}
	}
	return merged
}

// Opening returns the first time from t at which a drain may start, so that its deadline falls within the window. allowed is nil for a drain with no
// deadline. The result is zero if no window is long enough.
func (p *Policy) Opening(t time.Time, allowed *durationpb.Duration) time.Time {
	if allowed == nil {
		return p.windows.Opening(t, nil)
	}
	return p.windows.Opening(t, new(allowed.AsDuration()))
}

// Opening returns the first time from t at which a window is open and stays so for as long as allowed, or for ever if that is nil.
// The result is zero if no window is long enough. With no windows, any time is open.
func (ws Windows) Opening(t time.Time, allowed *time.Duration) time.Time {
	if len(ws) == 0 {
		return t
	}
	for _, s := range ws.spans(t) {
		start := s.from
		if t.After(start) {
			start = t
		}
		// Windows repeat each week. A change of the clocks may skip one week's closing but not two, so a span this long never ends.
		endless := s.to.Sub(s.from) > 15*24*time.Hour
		if start.Before(s.to) && (endless || allowed != nil && !start.Add(*allowed).After(s.to)) {
			return start
		}
	}
	return time.Time{}
}

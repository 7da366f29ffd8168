package checker

import (
	"cmp"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// judgeStart checks a start against the request's concurrency, the policy's limits and those of a trigger. Urgent drains skip them all.
func (c *fleetJudge) judgeStart(d *drain, started *ebbv1.DrainStarted, at time.Time) {
	// A drain whose tag was withdrawn before its start belongs to the requests that are left.
	if d.present()[0].of == d.first {
		d.startedFor = d.trigger
	}
	if c.isUrgent(d, started) {
		if c.atMaxDraining(d, at) {
			c.Tally["urgent start beyond max_draining"]++
		}
		return
	}
	if first := d.present()[0]; d.roll != nil && first.Id == d.roll.Id {
		c.rolls.judgeRollStart(d)
	} else if d.startedFor == nil {
		siblings := c.running(func(other *drain) bool { return other.serves(first.Id) })
		if siblings >= max(int(first.GetConcurrency()), 1) {
			c.failFleet("%s started while its request had %d drains running, with a concurrency of %d", d.node, siblings, first.GetConcurrency())
		}
	} else if c.judgeSpacing(d, at, d.trigger); c.atMaxCordoned(d, at) {
		c.failFleet("%s started while its trigger kept max_cordoned nodes cordoned", d.node)
	}
	if c.atMaxDraining(d, at) {
		c.failFleet("%s started while max_draining nodes were draining or away", d.node)
	}
	c.judgeSpacing(d, at, nil)
	if windows := c.Policy.GetWindows(); len(windows) > 0 {
		c.Tally["start in a window"]++
		if started.Deadline == nil || !slices.ContainsFunc(windows, func(w *ebbv1.Window) bool { return contains(w, at, started.Deadline.AsTime()) }) {
			c.failFleet("%s started, and no window contains both its start and its deadline", d.node)
		}
	}
}

func (c *fleetJudge) isUrgent(d *drain, started *ebbv1.DrainStarted) bool {
	return slices.ContainsFunc(d.present(), (*part).GetNow) || slices.ContainsFunc(started.Requests, func(ref *ebbv1.RequestRef) bool {
		m, _ := cmp.Or(c.requests.byID[ref.Id], &request{}).Request.(*ebbv1.DrainRequest)
		return m.GetNow() || m.GetTerminatesAt() != nil
	})
}

// running counts the matching drains that have started and not ended.
func (c *fleetJudge) running(match func(*drain) bool) (n int) {
	for _, d := range c.requests.ordered {
		if d.running() && match(d) {
			n++
		}
	}
	return n
}

// reaches reports whether n nodes are at least the given share of the cluster, for every size that the cluster had shortly before at.
func (c *fleetJudge) reaches(n int, share *ebbv1.Share, at time.Time) bool {
	return share != nil && !c.history.sometime(at.Add(-eventAge), at, func(m moment) bool {
		limit, size := int(share.Amount), 0
		for _, node := range m.nodes {
			if node.deletedAt.IsZero() {
				size++
			}
		}
		if share.Percent {
			limit = max(size*limit/100, 1)
		}
		return n < limit
	})
}

func (c *fleetJudge) atMaxDraining(d *drain, at time.Time) bool {
	return c.reaches(c.running(func(*drain) bool { return true })+len(c.rolls.away(nil, d.node)), c.Policy.GetMaxDraining(), at)
}

// judgeSpacing checks the time since the last start of trigger t, or since the last start of any drain if t is nil.
func (c *fleetJudge) judgeSpacing(d *drain, at time.Time, t *ebbv1.Trigger) {
	spacing, what := c.Policy.GetSpacing().AsDuration(), "policy"
	if t != nil {
		spacing, what = t.Spacing.AsDuration(), "trigger"
	}
	for _, other := range c.requests.ordered {
		if spacing == 0 || other.startedAt.IsZero() || t != nil && other.startedFor != t || t == nil && other.startedAt.Before(c.spacedFrom) {
			continue
		}
		c.Tally["start spaced by a "+what]++
		if gap := at.Sub(other.startedAt); gap < spacing-c.Slack {
			c.failFleet("%s started %s after %s, and the %s has a spacing of %s", d.node, gap, other.node, what, spacing)
		}
	}
}

// contains reports whether one opening of w lasts from start to end. It does not merge windows that touch.
func contains(w *ebbv1.Window, start, end time.Time) bool {
	zone, err := time.LoadLocation(w.Timezone)
	if err != nil {
		panic(err)
	}
	year, month, today := start.In(zone).Date()
	return slices.ContainsFunc([]int{today - 1, today}, func(day int) bool {
		opens, closes := time.Date(year, month, day, 0, int(w.From), 0, 0, zone), time.Date(year, month, day, 0, int(w.To), 0, 0, zone)
		if w.To <= w.From {
			closes = closes.AddDate(0, 0, 1)
		}
		onDay := len(w.Days) == 0 || slices.Contains(w.Days, uint32(opens.Weekday()))
		return onDay && !start.Before(opens) && !end.After(closes)
	})
}

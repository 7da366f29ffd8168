package cluster

import (
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// silenceLimit is how long a view is trusted without a new head. The bridge writes two a second.
const silenceLimit = 3 * time.Second

// hear notes a head. Freshness is judged by the reader's own clock, so that clocks need
// not agree. The first head may be any age, and so only the second shows a live bridge.
func (v *View) hear(head *ebbv1.MirrorHead, now time.Time) {
	if v.Problem(now) != "" {
		v.freshSince = now
	}
	if v.Head != nil {
		v.heardAt = now
	}
	v.Head = head
}

// Problem says why the view cannot be trusted at now, or is empty.
func (v *View) Problem(now time.Time) string {
	switch {
	case v.heardAt.IsZero() || now.Sub(v.heardAt) > silenceLimit:
		return "no word from the bridge: is it running?"
	default:
		return v.Head.Problem
	}
}

// Fresh reports whether decisions may rest on the view at now.
func (v *View) Fresh(now time.Time) bool { return v.Problem(now) == "" && !v.Head.Partial }

// FreshSince is when a view that has no problem last had one.
func (v *View) FreshSince() time.Time { return v.freshSince }

// Filled reports whether the cluster has ever been read whole.
func (v *View) Filled() bool { return v.Head.GetCluster() != "" }

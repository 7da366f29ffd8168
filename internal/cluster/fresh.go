package cluster

import (
	"time"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// silenceLimit is how long a view is trusted without a new head. The bridge writes two a second.
	silenceLimit = 3 * time.Second
	// ageLimit is how far a head's date may be from the reader's clock. Past that the reader is behind,
	// or the two clocks disagree and it would misjudge the mirror's times.
	ageLimit = 5 * time.Second
)

// hear notes a head. The first may be any age, and so only the second shows a live bridge.
func (v *View) hear(head *ebbv1.MirrorHead, now time.Time) {
	if v.Problem(now) != "" {
		v.freshSince = now
	}
	if v.Head != nil {
		v.heardAt = now
	}
	if v.Head, v.age = head, 0; head.GetLease().GetWrittenAt() != nil {
		v.age = now.Sub(head.Lease.WrittenAt.AsTime())
	}
}

// Await keeps the view stale until it has reached a sequence of the mirror.
func (v *View) Await(sequence uint64) { v.awaited = sequence }

// Problem says why the view cannot be trusted at now, or is empty.
func (v *View) Problem(now time.Time) string {
	switch {
	case v.heardAt.IsZero() || now.Sub(v.heardAt) > silenceLimit:
		return "no word from the bridge: is it running?"
	case v.age.Abs() > ageLimit:
		return "the bridge's clock is over " + words.Duration(ageLimit) + " from this one, or its word takes that long to arrive"
	default:
		return v.Head.Problem
	}
}

// Fresh reports whether decisions may rest on the view at now.
func (v *View) Fresh(now time.Time) bool {
	return v.Problem(now) == "" && !v.Head.Partial && v.Sequence >= v.awaited
}

// FreshSince is when a view that has no problem last had one.
func (v *View) FreshSince() time.Time { return v.freshSince }

// Filled reports whether the cluster has ever been read whole.
func (v *View) Filled() bool { return v.Head.GetCluster() != "" }

package state

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// silenceLimit is how long a mirror is trusted without a new head. The bridge writes two heads a second.
	silenceLimit = 3 * time.Second
	// ageLimit is how far a head's date may be from the reader's clock. Beyond that, either the reader is behind, or the two clocks disagree and the
	// reader would misjudge the mirror's times.
	ageLimit = 5 * time.Second
)

// noteHead records a head. The first head may be of any age, so only the second shows that a bridge is running.
func (m *Mirror) noteHead(head *ebbv1.MirrorHead, now time.Time) {
	if m.Problem(now) != "" {
		m.freshSince = now
	}
	if m.Head != nil {
		m.headAt = now
	}
	if m.Head, m.age = head, 0; head.GetLease().GetWrittenAt() != nil {
		m.age = now.Sub(head.Lease.WrittenAt.AsTime())
	}
}

// Await keeps the mirror stale until it has been read up to a sequence.
func (m *Mirror) Await(sequence uint64) { m.awaited = sequence }

// Behind reports whether the mirror has yet to be read up to the sequence that was given to Await.
func (m *Mirror) Behind() bool { return m.Sequence < m.awaited }

// Problem returns why the mirror cannot be trusted at now, or "".
func (m *Mirror) Problem(now time.Time) string {
	switch {
	case m.headAt.IsZero() || now.Sub(m.headAt) > silenceLimit:
		return "no heartbeat from the bridge: is it running?"
	case m.age.Abs() > ageLimit:
		return "the bridge's clock is over " + words.Duration(ageLimit) + " from this one, or its heartbeats take that long to arrive"
	default:
		return m.Head.Problem
	}
}

// BlamesBridge reports whether a mirror's problem is with the bridge itself, and not with the cluster.
func BlamesBridge(problem string) bool { return strings.Contains(problem, "the bridge") }

// Fresh reports whether decisions may rely on the mirror at now.
func (m *Mirror) Fresh(now time.Time) bool {
	return m.Problem(now) == "" && !m.Head.Partial && !m.Behind()
}

// FreshSince returns when the mirror's last problem ended.
func (m *Mirror) FreshSince() time.Time { return m.freshSince }

// Populated reports whether the mirror has ever had a full report of the cluster.
func (m *Mirror) Populated() bool { return m.Head.GetCluster() != "" }

// The reasons why a service is not ready, as far as they concern the stored data.
var (
	ErrCatchingUp = errors.New("reading the stored state")
	ErrStale      = errors.New("the mirror of the cluster is stale")
)

// startupGrace is how long a new session reports a stale mirror as ErrCatchingUp. It has to read two heads before it trusts one.
const startupGrace = 2 * time.Second

// MirrorReadiness returns the readiness of a session of this age whose mirror has this problem. It is nil for no problem.
func MirrorReadiness(problem string, age time.Duration) error {
	switch {
	case problem == "":
		return nil
	case age < startupGrace:
		return ErrCatchingUp
	default:
		return fmt.Errorf("%w: %s", ErrStale, problem)
	}
}

package lease

import (
	"testing"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const ms = time.Millisecond

func at(d time.Duration) time.Time { return time.Unix(1e9, 0).Add(d) }

func TestWhenAStandbyTakesOver(t *testing.T) {
	for _, c := range []struct {
		name  string
		lease *ebbv1.Lease
		after time.Duration
		want  bool
	}{
		{"an empty stream", nil, 0, true},
		{"a lease that was handed over", &ebbv1.Lease{Epoch: 3}, 0, true},
		{"its own lease", &ebbv1.Lease{Holder: "me"}, 0, true},
		{"a lease about to lapse", &ebbv1.Lease{Holder: "other"}, Duration - 1, false},
		{"a lease that has lapsed", &ebbv1.Lease{Holder: "other"}, Duration, true},
	} {
		s := &Standby{Holder: "me"}
		if s.Due(at(time.Hour)) {
			t.Fatal("it is due before it has read the stream")
		}
		// An earlier head no longer counts once there is a later one.
		s.Saw(1, c.lease, at(-time.Hour))
		s.Saw(2, c.lease, at(0))
		if got := s.Due(at(c.after)); got != c.want {
			t.Errorf("on %s, Due = %t", c.name, got)
		}
	}
}

func TestWhenALeaderMayAct(t *testing.T) {
	type commit struct{ sent, acknowledged time.Duration }
	onTime, frozen := []commit{{0, ms}, {1900 * ms, 1901 * ms}}, []commit{{0, ms}, {5000 * ms, 5001 * ms}}
	for _, c := range []struct {
		name    string
		commits []commit
		now     time.Duration
		want    bool
	}{
		{"before its takeover", nil, 0, false},
		{"right after its takeover", []commit{{0, ms}}, ms, true},
		{"just inside its lease", []commit{{0, 900 * ms}}, Duration - 1, true},
		{"a lease after sending, however late the acknowledgement", []commit{{0, 900 * ms}}, Duration, false},
		{"right after renewing in time", onTime, 1901 * ms, true},
		{"late in a renewed lease", onTime, 3899 * ms, true},
		{"while it thaws after a freeze", frozen, 5001*ms + catchUpTime - 1, false},
		{"once it has thawed", frozen, 5001*ms + catchUpTime, true},
		{"after a freeze in the middle of a commit", []commit{{0, ms}, {1000 * ms, 2500 * ms}}, 2500 * ms, false},
	} {
		var leader validity
		for _, commit := range c.commits {
			leader.renewed(at(commit.sent), at(commit.acknowledged))
		}
		if got := leader.Valid(at(c.now)); got != c.want {
			t.Errorf("%s, Sure = %t", c.name, got)
		}
	}
}

func TestALeaderOnASlowLinkHasTimeForItsInputsBetweenRenewals(t *testing.T) {
	var leader validity
	leader.renewed(at(0), at(MaxRoundTrip))
	if leader.RenewalDue(at(MaxRoundTrip)) {
		t.Error("a renewal is due as soon as the last is acknowledged")
	}
	sent := MaxRoundTrip + restTime
	if !leader.RenewalDue(at(sent)) {
		t.Fatal("no renewal is due after the rest")
	}
	if leader.renewed(at(sent), at(sent+MaxRoundTrip)); !leader.Valid(at(sent + MaxRoundTrip)) {
		t.Error("the lease lapses on the slowest link that is allowed")
	}
}

func TestARenewalIsDueAnIntervalAfterTheLastWasSent(t *testing.T) {
	var leader validity
	leader.renewed(at(0), at(100*ms))
	if early, due := leader.RenewalDue(at(RenewInterval-1)), leader.RenewalDue(at(RenewInterval)); early || !due {
		t.Errorf("RenewalDue is %t just before the interval and %t at it", early, due)
	}
}

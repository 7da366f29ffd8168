package lease

import (
	"testing"
	"time"
)

func TestWhenALinkIsTooSlow(t *testing.T) {
	const slow = time.Second
	for _, c := range []struct {
		name    string
		samples []time.Duration
		want    time.Duration
	}{
		{"at the limit", []time.Duration{MaxRoundTrip, MaxRoundTrip, MaxRoundTrip}, 0},
		{"after two slow round trips", []time.Duration{slow, slow}, 0},
		{"with a fast one among slow ones", []time.Duration{slow, slow, ms, slow, slow}, 0},
		{"after three slow ones", []time.Duration{ms, 3 * slow, slow, 2 * slow}, slow},
		{"when it varies a little", []time.Duration{slow, slow, slow, 900 * ms}, slow},
		{"when it gets much slower", []time.Duration{slow, slow, slow, 2 * slow, 2 * slow, 2 * slow}, 2 * slow},
		{"after two fast ones", []time.Duration{slow, slow, slow, ms, ms}, slow},
		{"after three fast ones", []time.Duration{slow, slow, slow, ms, ms, ms}, 0},
	} {
		var link Link
		for _, sample := range c.samples {
			link.Measured(sample)
		}
		if got := link.TooSlow(); got != c.want {
			t.Errorf("%s, TooSlow = %s, want %s", c.name, got, c.want)
		}
	}
}

func TestALeaseThatLapsesBeforeEachRenewalIsNoticed(t *testing.T) {
	var renewals Renewals
	var now time.Duration
	for i, c := range []struct {
		took    time.Duration
		lapsing bool
	}{{time.Second, false}, {time.Second, false}, {time.Second, false}, {time.Second, true}, {time.Second, true}, {ms, false}, {time.Minute, false}} {
		if got := renewals.Stored(at(now), at(now+c.took)); got != c.lapsing {
			t.Errorf("after commit %d, lapsing = %t", i+1, got)
		}
		now += c.took
	}
}

package service

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestATickerRestsOnlyWhileALeaderHasNoWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const renewal = 500 * time.Millisecond
		ticker := NewTicker()
		expect := func(what string, want time.Duration) {
			t.Helper()
			if start := time.Now(); (<-ticker.C).Sub(start) != want {
				t.Fatalf("%s: the tick came after %s, want %s", what, time.Since(start), want)
			}
		}
		for range restAfter / tickInterval {
			expect("at first", tickInterval)
			ticker.Ticked(time.Now().Add(renewal))
		}
		expect("with no work", renewal)
		ticker.Ticked(time.Time{})
		expect("as a standby", tickInterval)
		ticker.Ticked(time.Now().Add(renewal))
		ticker.Worked()
		// If more work put the tick off, a busy leader would never renew its lease.
		time.Sleep(tickInterval / 2)
		ticker.Worked()
		expect("when work comes, and then more", tickInterval/2)
		ticker.Ticked(time.Now().Add(renewal))
		expect("after work", tickInterval)
	})
}

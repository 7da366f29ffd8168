package bridge

import (
	"errors"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestEventsTakeOnlyWhatTheStopsLeave(t *testing.T) {
	b := moving(t, "a1", "a2", "a3")
	b.identity.Features = []ebbv1.Feature{ebbv1.Feature_FEATURE_NOTICES}
	b.finish(b.next(now), nil, now)
	b.finish(b.next(now), nil, now)
	b.finish(b.next(now), nil, now)
	for call := b.next(now); call != nil; call = b.next(now) {
		if call.What == "event" {
			t.Fatal("an event was written while the rate limit had nothing to spare")
		}
	}

	b.events.spare = true
	b.finish(wantCalls(t, b, now, "a1")[0], driver.ErrRefused, now)
	b.finish(wantCalls(t, b, now, "a2")[0], errors.New("no answer"), now)
	wantCalls(t, b, now)
	later := now
	for later.Sub(now) < conditionRetryDelay {
		later = later.Add(time.Second)
		observe(t, b, driver.Report{}, later)
	}
	b.finish(wantCalls(t, b, later, "a3")[0], nil, later)
	b.finish(wantCalls(t, b, later, "a2")[0], nil, later)
	wantCalls(t, b, later)
}

package service

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/words"
)

const clockInterval = time.Second

type wallClockKey struct{}

// WithWallClock has the services that run under ctx read the time of day from wall, since a test cannot set the machine's.
func WithWallClock(ctx context.Context, wall func() time.Time) context.Context {
	return context.WithValue(ctx, wallClockKey{}, wall)
}

func wallClock(ctx context.Context) time.Time {
	if wall, ok := ctx.Value(wallClockKey{}).(func() time.Time); ok {
		return wall().Round(0)
	}
	return time.Now().Round(0)
}

// Now returns the time that decisions go by: the wall clock's at the session's start, plus the monotonic time since. So it never jumps. When the
// wall clock jumps, the session ends, and the next leader moves the stored times.
func (s *Session) Now() time.Time { return s.wall.Add(time.Since(s.began)) }

// watchClock returns when the wall clock has jumped.
func (s *Session) watchClock(ctx context.Context) error {
	tick := time.NewTicker(clockInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		// The process may be frozen between any two of these readings, so the wall clock is compared with both.
		before, wall, after := s.Now(), wallClock(ctx), s.Now()
		if before.Sub(wall) > lease.ClockTolerance || wall.Sub(after) > lease.ClockTolerance {
			s.jumps.Inc()
			return fmt.Errorf("the clock has jumped %s", words.Shift(wall.Sub(after)))
		}
	}
}

// Clock returns the present by both of the session's clocks.
func (s *Session) Clock() lease.Now { return lease.Now{Monotonic: time.Now(), Wall: s.Now()} }

// StoppedTimer returns a timer that does not fire until it is reset.
func StoppedTimer() *time.Timer { return time.NewTimer(math.MaxInt64) }

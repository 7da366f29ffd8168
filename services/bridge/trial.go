package bridge

import (
	"context"
	"time"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/state"
)

const (
	// retrialDelay follows a trial that failed. Each lists a whole cluster, which may be someone else's.
	retrialDelay = 5 * time.Second
	// passLife is how long a trial that passed is good for taking up an offer of the lease.
	passLife = 2 * time.Second
)

// trial is how a standby finds out whether it could lead: it reads its cluster once, and compares it with the mirror.
// It does so at its start, so that a wrong address or token shows before it matters, and when the lease is on offer.
type trial struct {
	// done is nil unless one is running.
	done chan reading
	stop context.CancelFunc

	verdict  error
	judgedAt time.Time
}

// reading is a cluster's first report, or why there was none.
type reading struct {
	whole driver.Report
	err   error
}

func (r *trial) due(offered bool) bool {
	switch {
	case r.done != nil:
		return false
	case r.verdict != nil:
		return time.Since(r.judgedAt) >= retrialDelay
	default:
		return r.judgedAt.IsZero() || offered && !r.justPassed()
	}
}

func (r *trial) justPassed() bool { return r.verdict == nil && time.Since(r.judgedAt) < passLife }

func (r *trial) readiness() error {
	if r.judgedAt.IsZero() {
		return service.ErrCatchingUp
	}
	return r.verdict
}

func (r *trial) start(ctx context.Context, t *term, view *state.Mirror) {
	if resumer, ok := t.driver.(driver.Resumer); ok {
		resumer.Resume(view.Head.GetCluster(), view)
	}
	ctx, stop := context.WithCancel(ctx)
	done := make(chan reading, 1)
	r.done, r.stop = done, stop
	t.Go(func() error {
		defer stop()
		var read reading
		err := t.driver.Watch(ctx, func(report driver.Report) {
			if read.whole.Full == nil {
				read.whole = report
				stop()
			}
		})
		if read.whole.Full == nil {
			read.err = err
		}
		done <- read
		return nil
	})
}

func (r *trial) judge(read reading, view *state.Mirror, adopt bool) {
	r.done, r.verdict, r.judgedAt = nil, read.err, time.Now()
	if read.err == nil && !adopt {
		r.verdict = bridge.Recognise(view, read.whole)
	}
}

// abandon waits for a trial that is running to stop, since a driver has one watch at a time.
func (r *trial) abandon() {
	if r.done != nil {
		r.stop()
		<-r.done
		r.done = nil
	}
}

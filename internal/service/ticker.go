package service

import "time"

const (
	// tickInterval is how often a loop may renew its lease, take over, retry, or notice that time has passed.
	tickInterval = 100 * time.Millisecond
	// restAfter is how long a leader has had no work before it ticks only to renew its lease.
	restAfter = 5 * time.Second
)

// Ticker paces the ticks of a coordinator's or a bridge's loop. Waking up is most of what an idle process costs.
type Ticker struct {
	*time.Timer
	workedAt time.Time
	resting  bool
}

// NewTicker returns a Ticker whose first tick comes soon.
func NewTicker() *Ticker { return &Ticker{Timer: time.NewTimer(tickInterval), workedAt: time.Now()} }

// Worked notes that the loop has had something to do.
func (t *Ticker) Worked() {
	if t.workedAt = time.Now(); t.resting {
		t.resting = false
		t.Reset(tickInterval)
	}
}

// Ticked schedules the next tick. renewAt is when the lease is due for renewal, or zero unless the process is ready and leads.
func (t *Ticker) Ticked(renewAt time.Time) {
	if t.resting = time.Since(t.workedAt) >= restAfter && time.Until(renewAt) > 0; t.resting {
		t.Reset(time.Until(renewAt))
	} else {
		t.Reset(tickInterval)
	}
}

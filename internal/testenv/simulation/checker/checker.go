// Package checker holds a simulated run to promises 1 to 7. It knows what really happened in the cluster,
// what ebb was asked, and what ebb said and did in public. It shares no code with ebb's rules.
//
// Nobody can act on what they have yet to be told. So an act passes if it was right at some moment since
// the last news that ebb had, provided that the news was recent, and with all of ebb's own acts counted.
package checker

import (
	"fmt"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// callAge is the oldest news that a call may rest on: it has lagged, waited for a frozen bridge, and been followed by silence.
	callAge = 14 * time.Second
	// wordAge is the same for what the coordinator says, whose mirror may lag and be silent too.
	wordAge = callAge + 8*time.Second
	// logAge is how long the bridge may take to hear what the coordinator has stored.
	logAge = 20 * time.Second
	// overtaking is how far the news of nodes may be ahead of the news of allocs.
	overtaking = 4 * time.Second
)

// Tally counts what a run came across.
type Tally map[string]int

// Checker watches one run. Its first complaint stands.
type Checker struct {
	Tally Tally
	now   func() time.Time
	began time.Time
	err   error
	// Signed is set when the cluster says who placed a cordon.
	Signed bool
	// Nomad is set when the cluster would start exiting batch work again at an uncordon.
	Nomad bool
	// Slack is how far a wait may be moved, in a run whose clocks jump.
	Slack time.Duration
	// HasRoom reports whether the cluster now has the room to move a copy of a job, with or without a surge.
	HasRoom func(jobName string, surge bool) bool

	moments []moment
	// relistedAt is when a bridge last read the cluster afresh, and so may have missed what came and went.
	relistedAt time.Time
	// knownAt is the latest time up to which any bridge has been told everything, and mirroredAt has stored it.
	knownAt, mirroredAt time.Time

	requests map[string]*request
	stored   []*request
	drains   map[string]*drain
	ordered  []*drain
	pauses   []pause
	stops    map[string]*stop
	surges   map[string]surge
	refusals map[string]refusal
	// landings has the first change of each alloc that was placed after the start.
	landings []sim.Change
	// landing is the call that is taking effect, and restedAt when all was last found at rest with offers going on.
	landing  Call
	restedAt time.Time
	// touched is the nodes whose cordon a person has changed since the start, and strayed those that a late call has reached.
	touched, strayed map[string]bool
}

// New returns a checker on the true clock.
func New(now func() time.Time) *Checker {
	return &Checker{
		Tally: Tally{}, now: now, began: now(), moments: []moment{{jobs: map[string]job{}, nodes: map[string]node{}, budgets: map[string]budget{}}},
		surges: map[string]surge{}, refusals: map[string]refusal{},
		requests: map[string]*request{}, drains: map[string]*drain{}, stops: map[string]*stop{}, touched: map[string]bool{}, strayed: map[string]bool{},
	}
}

// Err is the first promise that was broken, or nil.
func (c *Checker) Err() error { return c.err }

// Fail notes that a promise was broken.
func (c *Checker) Fail(promise int, format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("promise %d, at %s: %s", promise, c.now().Sub(c.began), fmt.Sprintf(format, args...))
	}
}

const (
	healthy  = ebbv1.AllocState_ALLOC_STATE_HEALTHY
	unready  = ebbv1.AllocState_ALLOC_STATE_UNREADY
	bad      = ebbv1.AllocState_ALLOC_STATE_BAD
	stopping = ebbv1.AllocState_ALLOC_STATE_STOPPING

	service = ebbv1.Class_CLASS_SERVICE
	batch   = ebbv1.Class_CLASS_BATCH
	system  = ebbv1.Class_CLASS_SYSTEM
)

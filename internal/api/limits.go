package api

import (
	"net/http"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/wire"
)

const (
	// maxBody is NATS's default limit for a message.
	maxBody = 1 << 20
	// ioTimeout is how long a client may take to send a body, or to take a reply or an event.
	ioTimeout = 10 * time.Second
	// callTimeout covers the takeover by a standby coordinator.
	callTimeout = 10 * time.Second
	planTimeout = wire.PlanTimeout + callTimeout
	maxWait     = 5 * time.Minute

	// These apply to one login at one address.
	callsPerSecond   = 50
	callBurst        = 200
	maxCallsOfCaller = 128
	// These apply to the process. Each stream of events has a consumer, of which a role's account allows 1,000.
	maxCalls   = 512
	maxStreams = 64
	maxCallers = 4096
)

// limiter bounds the rate of calls, and the calls that are under way.
type limiter struct {
	calls, streams *semaphore.Weighted

	mu      sync.Mutex
	callers *lru.Cache[weblogin.Key, *callerLimits]
}

type callerLimits struct {
	rate  *rate.Limiter
	calls *semaphore.Weighted
}

func newLimiter() *limiter {
	callers, _ := lru.New[weblogin.Key, *callerLimits](maxCallers)
	return &limiter{calls: semaphore.NewWeighted(maxCalls), streams: semaphore.NewWeighted(maxStreams), callers: callers}
}

func (l *limiter) of(key weblogin.Key) *callerLimits {
	l.mu.Lock()
	defer l.mu.Unlock()
	own, ok := l.callers.Get(key)
	if !ok {
		own = &callerLimits{rate.NewLimiter(callsPerSecond, callBurst), semaphore.NewWeighted(maxCallsOfCaller)}
		l.callers.Add(key, own)
	}
	return own
}

// enter counts a call until leave is called, or returns the limit that it would exceed.
func (l *limiter) enter(key weblogin.Key) (leave func(), err error) {
	own := l.of(key)
	switch {
	case !own.rate.Allow():
		return nil, failf(http.StatusTooManyRequests, "this login has made too many calls; the limit is %d at once, and then %d a second", callBurst, callsPerSecond)
	case !own.calls.TryAcquire(1):
		return nil, failf(http.StatusTooManyRequests, "this login has %d calls under way, which is the limit", maxCallsOfCaller)
	case !l.calls.TryAcquire(1):
		own.calls.Release(1)
		return nil, failf(http.StatusServiceUnavailable, "the API has %d calls under way, which is the limit", maxCalls)
	}
	return func() {
		l.calls.Release(1)
		own.calls.Release(1)
	}, nil
}

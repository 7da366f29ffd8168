package bridge

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// CallTimeout bounds one call on the cluster.
	CallTimeout = 10 * time.Second
	// uncertaintyWindow is how long a call that got no answer may still take effect.
	uncertaintyWindow = time.Minute
	// retryDelay is the wait after a call that failed. repeatDelay is the wait after one that succeeded but has no visible effect.
	retryDelay  = time.Second
	repeatDelay = 5 * time.Second
	maxDetail   = 1000
)

// Call is a call on the cluster that the rules have just allowed. It has to be made at once.
type Call struct {
	// What is the action, for logs.
	What            string
	NodeID, AllocID string

	do   func(context.Context, driver.Driver) error
	done func(error)
}

// Do makes the call. It uses none of the bridge's state, so it may run in another goroutine.
func (c Call) Do(ctx context.Context, drv driver.Driver) error { return c.do(ctx, drv) }

// attempt tracks the calls that are made for one transition.
type attempt struct {
	serial    uint64
	running   bool
	notBefore time.Time
	// uncertainUntil is the time until which a requested change may still show up in the cluster.
	uncertainUntil time.Time
}

func (a *attempt) ready(now time.Time) bool { return !a.running && !now.Before(a.notBefore) }

// start records that a call begins, and returns the function to call with its result. A call that changes the cluster leaves the attempt uncertain,
// unless its error shows that it had no effect.
func (w *mirrorWriter) start(a *attempt, changes bool) (finish func(error)) {
	uncertain := a.uncertainUntil
	a.running = true
	if changes {
		a.uncertainUntil = w.Now.Add(CallTimeout + uncertaintyWindow)
	}
	return func(err error) {
		a.running, a.notBefore = false, w.Now.Add(retryDelay)
		if err == nil {
			a.notBefore = w.Now.Add(repeatDelay)
		} else if hadNoEffect(err) {
			a.uncertainUntil = uncertain
		}
		if later, ok := errors.AsType[driver.LaterError](err); ok {
			a.notBefore = w.Now.Add(backOff(1, false, later.After))
		}
	}
}

// hadNoEffect reports whether a call that failed with this error certainly had no effect.
func hadNoEffect(err error) bool {
	kinds := []error{driver.ErrRefused, driver.ErrUnreachable, driver.ErrHeld, driver.ErrNoCapacity, driver.ErrJobChanged}
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

func outcomeOf(err error) ebbv1.Outcome {
	if errors.Is(err, driver.ErrRefused) {
		return ebbv1.Outcome_OUTCOME_REFUSED
	}
	return ebbv1.Outcome_OUTCOME_RETRYING
}

// queue holds ids in order of arrival, each at most once.
type queue struct {
	ids    []string
	queued map[string]bool
}

func (q *queue) push(id string) {
	if q.queued == nil {
		q.queued = map[string]bool{}
	}
	if !q.queued[id] {
		q.queued[id] = true
		q.ids = append(q.ids, id)
	}
}

func (q *queue) pop() (id string, ok bool) {
	if len(q.ids) == 0 {
		return "", false
	}
	id, q.ids = q.ids[0], q.ids[1:]
	delete(q.queued, id)
	return id, true
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// firstCall removes ids from the queue until consider returns a call for one.
func (q *queue) firstCall(consider func(id string) *Call) *Call {
	for id, ok := q.pop(); ok; id, ok = q.pop() {
		if call := consider(id); call != nil {
			return call
		}
	}
	return nil
}

package notifier

import (
	"net/http"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/webhook"
)

const (
	// The wait after a failed attempt doubles from firstDelay to maxDelay.
	firstDelay = 500 * time.Millisecond
	maxDelay   = 30 * time.Second
	// maxRefusals is how many times in a row a target has to refuse a notice's content before the notice is dropped.
	maxRefusals = 3
)

// contentRefusals say that one notice is at fault, so keeping it would hold up all later ones for ever.
// Any other refusal, such as 401 or 404, is about the target, and would meet the next notice too.
var contentRefusals = []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}

// A Result is what becomes of a notice after one attempt.
type Result string

// The results, as the metrics spell them.
const (
	Delivered Result = "delivered"
	Retried   Result = "retried"
	Dropped   Result = "dropped"
)

// Attempts is the history of one notice. The zero value has none.
type Attempts struct {
	delay    time.Duration
	refusals int
}

// Judge takes in the reply to an attempt. If the notice is retried, wait is the time until the next attempt.
func (a *Attempts) Judge(reply webhook.Reply) (result Result, wait time.Duration) {
	if reply.Outcome() == webhook.Done {
		return Delivered, 0
	}
	if a.refusals++; !slices.Contains(contentRefusals, reply.Status) {
		a.refusals = 0
	} else if a.refusals == maxRefusals {
		return Dropped, 0
	}
	a.delay = min(max(2*a.delay, firstDelay), maxDelay)
	return Retried, max(a.delay, reply.RetryAfter)
}

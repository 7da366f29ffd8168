package kubernetes

import (
	"context"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ebb/ebb/internal/driver"
)

// longestBusyWait bounds the wait after a 429, so that a wild Retry-After cannot stop a watch for long.
const longestBusyWait = 30 * time.Second

// laterError is what an answer of "not now" says.
func laterError(err error) driver.LaterError {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return driver.LaterError{Answer: err.Error(), ByWebhook: deniedByWebhook(err), After: time.Duration(seconds) * time.Second}
}

// deniedByWebhook goes by the message, since a webhook chooses the code and the reason itself.
func deniedByWebhook(err error) bool { return strings.Contains(err.Error(), "admission webhook ") }

// retryWhileBusy repeats one read for as long as the API server answers 429, as priority and fairness does under load.
func retryWhileBusy(ctx context.Context, read func() error) error {
	for wait := time.Second; ; wait *= 2 {
		err := read()
		if !apierrors.IsTooManyRequests(err) {
			return err
		}
		wait = min(max(wait, laterError(err).After), longestBusyWait)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return err
		}
	}
}

type busyKey struct{}

// onBusy has busy called for each 429 that a request gets. client-go retries the first ten without a word.
func onBusy(ctx context.Context, busy func()) context.Context {
	return context.WithValue(ctx, busyKey{}, busy)
}

func noteBusy(request *http.Request, response *http.Response) {
	if busy, ok := request.Context().Value(busyKey{}).(func()); ok && response != nil && response.StatusCode == http.StatusTooManyRequests {
		busy()
	}
}

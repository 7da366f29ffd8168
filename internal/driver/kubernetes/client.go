package kubernetes

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	batchv1 "k8s.io/client-go/kubernetes/typed/batch/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/ebb/ebb/internal/driver"
)

// client is a client of the API server. Its errors say whether a call may have taken effect.
type client struct {
	core         *corev1.CoreV1Client
	apps         *appsv1.AppsV1Client
	batch        *batchv1.BatchV1Client
	policy       *policyv1.PolicyV1Client
	storage      *storagev1.StorageV1Client
	access       *authorizationv1.AuthorizationV1Client
	coordination *coordinationv1.CoordinationV1Client
	credentials  *credentials
	address      string
	// The bridge takes from limiter once for each call. The driver takes from it for each further request.
	limiter *rate.Limiter
}

// explain names the action and the address, and says whether the call can have had an effect.
func (c *client) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	err = driver.WithoutURL(err)
	switch {
	case driver.NeverSent(err):
		return fmt.Errorf("cannot reach Kubernetes at %s: %w", c.address, driver.Because(err, driver.ErrUnreachable))
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("%s: Kubernetes at %s %w the credentials", action, c.address, driver.ErrRefused)
	case apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err):
		return fmt.Errorf("%s: Kubernetes %w it: %w", action, driver.ErrRefused, err)
	case apierrors.IsTooManyRequests(err):
		return driver.Because(fmt.Errorf("%s: Kubernetes at %s is busy: %w", action, c.address, err), driver.ErrUnreachable, laterError(err))
	default:
		return fmt.Errorf("%s: Kubernetes at %s: %w", action, c.address, err)
	}
}

// longestBusyWait limits the wait after a 429, so that a very large Retry-After cannot stop a watch for long.
const longestBusyWait = 30 * time.Second

// laterError extracts the details of a response that asks ebb to try again later.
func laterError(err error) driver.LaterError {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return driver.LaterError{Answer: err.Error(), ByWebhook: deniedByWebhook(err), After: time.Duration(seconds) * time.Second}
}

// deniedByWebhook checks the message, because a webhook chooses its own status code and reason.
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

// onBusy returns a context that calls busy for each 429 that a request gets. client-go retries the first ten silently.
func onBusy(ctx context.Context, busy func()) context.Context {
	return context.WithValue(ctx, busyKey{}, busy)
}

func noteBusy(request *http.Request, response *http.Response) {
	if busy, ok := request.Context().Value(busyKey{}).(func()); ok && response != nil && response.StatusCode == http.StatusTooManyRequests {
		busy()
	}
}

package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const severalBudgetsRemedy = "Kubernetes evicts no pod that has more than one; narrow their selectors, or force"

// These leave the move in doubt, as it should be until the watch shows the pod gone.
var (
	errGone     = errors.New("it is gone already, and the watch has yet to show that")
	errReplaced = errors.New("another pod has taken its name, and the watch has yet to show that")
)

// Stop implements cluster.Driver. Even a forced pod is offered an eviction first,
// since that tells its controller that it did not fail by itself.
func (d *Driver) Stop(ctx context.Context, stop driver.Stop) error {
	a := stop.Alloc
	namespace, name, _ := strings.Cut(a.Name, "/")
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(a.Id)}
	if stop.Grace != nil {
		options.GracePeriodSeconds = new(int64(math.Ceil(stop.Grace.AsDuration().Seconds())))
	}
	// The server charges the budget before it checks the UID, and the wrong pod then holds it shut for two minutes.
	if len(a.BudgetIds) > 0 || a.Id == d.podUID || stop.CheckCapacity {
		p, err := d.client.pod(ctx, a.Name, a.Id)
		switch {
		case err != nil:
		case stop.CheckCapacity:
			err = d.capacityChecker.reserve(ctx, p, a.JobId, false)
		case a.Id == d.podUID:
			err = d.capacityChecker.reserveForSelf(ctx, p, a.JobId)
		}
		if err != nil {
			return err
		}
		d.client.limiter.Reserve()
	}

	// By default the client would sit out each Retry-After, ten times over.
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, DeleteOptions: &options}
	err := d.client.core.RESTClient().Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(ctx).Error()
	if err != nil && (apierrors.IsTooManyRequests(err) || deniedByWebhook(err)) {
		d.capacityChecker.cancelReservation(a.Id)
	}
	if !stop.Forced || !isDeferred(err) && !underSeveralBudgets(err) {
		return d.client.explainEviction(a, "evict it", err)
	}
	d.client.limiter.Reserve()
	return d.client.explainEviction(a, "delete it", d.client.core.Pods(namespace).Delete(ctx, name, options))
}

// isDeferred reports whether a budget, a webhook or a busy server has put an eviction off. Some operators' webhooks do that with a 5xx.
func isDeferred(err error) bool {
	return apierrors.IsTooManyRequests(err) || serverError(err) && deniedByWebhook(err)
}

func serverError(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.Status().Code >= http.StatusInternalServerError
}

// underSeveralBudgets goes by the message, since the answer is a 500 with no reason.
func underSeveralBudgets(err error) bool {
	return err != nil && strings.Contains(err.Error(), "more than one PodDisruptionBudget")
}

// explainEviction tells the server's answers apart, and says what is worth trying again, and when.
func (c *client) explainEviction(a *ebbv1.Alloc, action string, err error) error {
	cause, byBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err):
		return errGone
	case apierrors.IsConflict(err) && strings.Contains(err.Error(), "UID"):
		return errReplaced
	case byBudget:
		return explainBudget(a, cause.Message, laterError(err))
	case underSeveralBudgets(err):
		return driver.Because(errors.New("it is under several PodDisruptionBudgets, and "+severalBudgetsRemedy), driver.ErrHeld, driver.ErrRefused)
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return driver.Because(errors.New("its namespace is being deleted, and Kubernetes will stop it"), driver.ErrHeld)
	case isDeferred(err):
		// A busy server, or a webhook that is moving the pod's work. No watch shows when that is over.
		return driver.Because(fmt.Errorf("told to try again later: %w", err), driver.ErrUnreachable, laterError(err))
	case serverError(err) && strings.Contains(err.Error(), "failed calling webhook"):
		return driver.Because(c.explain(action, err), driver.ErrUnreachable, laterError(err))
	case serverError(err):
		return driver.Because(c.explain(action, err), laterError(err))
	default:
		return c.explain(action, err)
	}
}

func explainBudget(a *ebbv1.Alloc, cause string, answer driver.LaterError) error {
	answer.Answer += " " + cause
	if a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		return driver.Because(fmt.Errorf("its budget has no room (%s)", cause), driver.ErrHeld, answer)
	}
	held := fmt.Errorf("its budget keeps even an unready pod (%s); set unhealthyPodEvictionPolicy to AlwaysAllow, or force", cause)
	if a.State == ebbv1.AllocState_ALLOC_STATE_BAD {
		return driver.Because(held, driver.ErrHeld, driver.ErrRefused, answer)
	}
	return driver.Because(held, driver.ErrHeld, answer)
}

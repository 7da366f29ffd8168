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
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const severalBudgetsRemedy = "Kubernetes evicts no pod that has more than one; narrow their selectors, or force"

// These errors wrap no driver error, so the stop's outcome stays unknown until the watch shows that the pod is gone.
var (
	errGone     = errors.New("it is gone already, and the watch has yet to show that")
	errReplaced = errors.New("another pod has taken its name, and the watch has yet to show that")
)

// Stop implements driver.Driver. Even a forced stop tries an eviction first, because that tells the pod's controller that the pod did not fail.
func (d *Driver) Stop(ctx context.Context, stop driver.Stop) error {
	a := stop.Alloc
	namespace, name, _ := strings.Cut(a.Name, "/")
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(a.Id)}
	if stop.Grace != nil {
		options.GracePeriodSeconds = new(int64(math.Ceil(stop.Grace.AsDuration().Seconds())))
	}
	// The server decrements the PodDisruptionBudget before it checks the UID, so evicting the wrong pod would block the budget for two minutes.
	if len(a.BudgetIds) > 0 || a.Id == d.podUID || stop.CheckCapacity {
		p, err := d.client.pod(ctx, a.Name, a.Id)
		switch {
		case err != nil:
		case stop.CheckCapacity:
			err = d.reserve(ctx, p, a.JobId, false)
		case a.Id == d.podUID:
			err = d.reserveForSelf(ctx, p, a.JobId)
		}
		if err != nil {
			return err
		}
		d.client.limiter.Reserve()
	}

	// By default client-go would wait for each Retry-After and retry, up to ten times.
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, DeleteOptions: &options}
	err := d.client.core.RESTClient().Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(ctx).Error()
	if err != nil && (apierrors.IsTooManyRequests(err) || deniedByWebhook(err)) {
		d.cancelReservation(a.Id)
	}
	if !stop.Forced || !isDeferred(err) && !underSeveralBudgets(err) {
		return d.client.explainEviction(a, "evict it", err)
	}
	d.client.limiter.Reserve()
	return d.client.explainEviction(a, "delete it", d.client.core.Pods(namespace).Delete(ctx, name, options))
}

// isDeferred reports whether a budget, a webhook or a busy server has deferred an eviction. Some operators' webhooks do that with a 5xx.
func isDeferred(err error) bool {
	return apierrors.IsTooManyRequests(err) || serverError(err) && deniedByWebhook(err)
}

func serverError(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.Status().Code >= http.StatusInternalServerError
}

// underSeveralBudgets checks the message, because the server answers with a 500 that has no reason.
func underSeveralBudgets(err error) bool {
	return err != nil && strings.Contains(err.Error(), "more than one PodDisruptionBudget")
}

// explainEviction classifies the server's answer to an eviction, so that the caller knows whether and when to retry.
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
		// The server is busy, or a webhook is moving the pod's work. No watch shows when either ends.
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
		return driver.Because(fmt.Errorf("its budget allows no disruption (%s)", cause), driver.ErrHeld, answer)
	}
	held := fmt.Errorf("its budget keeps even an unready pod (%s); set unhealthyPodEvictionPolicy to AlwaysAllow, or force", cause)
	if a.State == ebbv1.AllocState_ALLOC_STATE_BAD {
		return driver.Because(held, driver.ErrHeld, driver.ErrRefused, answer)
	}
	return driver.Because(held, driver.ErrHeld, answer)
}

// budget is a PodDisruptionBudget.
type budget struct {
	namespace, name string
	selector        labels.Selector
	record          *ebbv1.Budget
	evictsUnready   bool
}

func convertBudget(b *policyv1.PodDisruptionBudget) *budget {
	// An eviction is refused while the status is behind the spec.
	current := b.Status.ObservedGeneration >= b.Generation
	record := &ebbv1.Budget{
		Id: string(b.UID), Name: "PodDisruptionBudget " + b.Namespace + "/" + b.Name, Version: b.ResourceVersion,
		Count: uint32(max(b.Status.ExpectedPods, 0)), MinHealthy: uint32(max(b.Status.DesiredHealthy, 0)),
		Open: current && b.Status.DisruptionsAllowed > 0, Relative: b.Spec.MinAvailable == nil || b.Spec.MinAvailable.Type == intstr.String,
	}
	switch failed := meta.FindStatusCondition(b.Status.Conditions, policyv1.DisruptionAllowedCondition); {
	case failed != nil && failed.Reason == policyv1.SyncFailedReason:
		record.Problem = "Kubernetes cannot work it out: " + failed.Message
	case !current:
		// The counts are stale or unset, and must not look like a budget that can never allow an eviction.
		record.Count = max(record.Count, record.MinHealthy+1)
	case b.Spec.MinAvailable == nil && b.Spec.MaxUnavailable == nil:
		record.Problem = "it has neither minAvailable nor maxUnavailable"
	case record.Count == 0 && b.Status.CurrentHealthy > 0:
		record.Problem = "its pods have no controller with a count, so it has to be a whole number of minAvailable"
	}
	policy := b.Spec.UnhealthyPodEvictionPolicy
	return &budget{namespace: b.Namespace, name: b.Name, selector: selectorOf(b.Spec.Selector), record: record, evictsUnready: policy != nil && *policy == policyv1.AlwaysAllow}
}

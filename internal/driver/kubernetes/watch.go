package kubernetes

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	readTimeout = 30 * time.Second
	// probeInterval is how often the watch proves that the server still answers on its connection.
	probeInterval = time.Second
	// reviewInterval is how often ebb's permissions are reviewed.
	reviewInterval = 15 * time.Second
	syncInterval   = 10 * time.Millisecond
)

var identity = driver.Identity{
	Name: "kubernetes", OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL,
	Features: []ebbv1.Feature{
		ebbv1.Feature_FEATURE_ALLOC_LABELS, ebbv1.Feature_FEATURE_GRACE_PERIOD, ebbv1.Feature_FEATURE_NOTICES, ebbv1.Feature_FEATURE_SURGE_ON_REQUEST,
		ebbv1.Feature_FEATURE_LOAD_BALANCER_EXCLUSION, ebbv1.Feature_FEATURE_ENFORCED_BUDGETS, ebbv1.Feature_FEATURE_STEERING_MARKS,
	},
}

// session is one run of the informers, from their first lists until the first error.
type session struct {
	client      *client
	permissions permissionChecker
	watched     *watchState
	podUID      string
	model       *model
	fail        context.CancelCauseFunc
	changed     chan struct{}
	// protection is the protecting annotations.
	protection []string
	// tagKeys is the tags to report.
	tagKeys []string
	// unwatched is the resources whose watch a 429 has delayed. The model may be behind on those.
	unwatched map[string]bool
	// lastPod is the pod that was converted last. A list is in order of name, so the next pod usually has the same controller.
	lastPod atomic.Pointer[pod]
}

// change edits the model, and wakes the loop that reports changes.
func (s *session) change(edit func()) {
	s.watched.mu.Lock()
	edit()
	s.watched.mu.Unlock()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Watch implements driver.Driver.
func (d *Driver) Watch(ctx context.Context, report func(driver.Report)) error {
	d.client.credentials.renew()
	missing, err := d.permissions.missingPermissions(ctx, readPermissions)
	if err == nil && missing != "" {
		err = driver.Because(errors.New(missing), driver.ErrRefused)
	}
	if err == nil {
		missing, err = d.permissions.missingPermissions(ctx, actionPermissions)
	}
	if err != nil {
		return err
	}
	granted, unchecked, err := d.permissions.granted(ctx)
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &session{
		client: d.client, permissions: d.permissions, watched: d.watched, podUID: d.podUID,
		fail: fail, changed: make(chan struct{}, 1), unwatched: map[string]bool{},
	}
	var focus *driver.Focus
	s.change(func() {
		focus = d.watched.focus
		s.model, s.protection, s.tagKeys = newModel(d.watched.storedCounts), d.watched.protection, d.watched.tagKeys
		// A watch that was stopped must not replace the model of the next one.
		if s.model.grants = granted; ctx.Err() == nil {
			d.watched.model, d.watched.storedCounts = s.model, nil
		}
	})
	informers := s.informers()
	for _, informer := range informers {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	synced := func(context.Context) (bool, error) {
		return !slices.ContainsFunc(informers, func(informer cache.Controller) bool { return !informer.HasSynced() }), nil
	}
	if wait.PollUntilContextCancel(ctx, syncInterval, true, synced) != nil {
		return context.Cause(ctx)
	}
	probes, reviews := make(chan struct{}), make(chan *string)
	running.Go(func() {
		fail(repeat(ctx, probeInterval, probes, func() (struct{}, error) { return struct{}{}, d.client.probe(ctx) }))
	})
	running.Go(func() { fail(repeat(ctx, reviewInterval, reviews, func() (*string, error) { return s.review(ctx) })) })
	full := driver.Report{Full: new(identity), MissingPermissions: &missing, Unchecked: unchecked}
	full.Full.TagKeys = s.tagKeys
	s.change(func() {
		if s.model.scope = newScope(s.model, focus); s.model.scope != nil {
			full.Covered = s.model.scope.nodes
		}
	})
	return s.follow(ctx, full, probes, reviews, report)
}

func (s *session) informers() []cache.Controller {
	c, m := s.client, s.model
	informers := []cache.Controller{
		inform(s, "nodes", c.core.Nodes(), s.convertHost, m.putHost),
		inform(s, "pods", &podPages{PodInterface: c.core.Pods(""), rest: c.core.RESTClient()}, s.convertPod, m.putPod),
		inform(s, "persistentvolumeclaims", c.core.PersistentVolumeClaims(""), convertClaim, m.putClaim),
		inform(s, "deployments", c.apps.Deployments(""), convertDeployment, m.putController),
		inform(s, "replicasets", c.apps.ReplicaSets(""), convertReplicaSet, m.putController),
		inform(s, "statefulsets", c.apps.StatefulSets(""), convertStatefulSet, m.putController),
		inform(s, "jobs", c.batch.Jobs(""), convertJob, m.putController),
		inform(s, "poddisruptionbudgets", c.policy.PodDisruptionBudgets(""), convertBudget, m.putBudget),
		inform(s, "volumeattachments", c.storage.VolumeAttachments(), convertAttachment, m.putAttachment),
	}
	if m.grants.quotas {
		informers = append(informers, inform(s, "resourcequotas", c.core.ResourceQuotas(""), convertQuota, m.putQuota))
	}
	if m.grants.namespaces {
		informers = append(informers, inform(s, "namespaces", c.core.Namespaces(), convertNamespace, m.namespaces.putNamespace))
	}
	if m.grants.volumes {
		informers = append(informers, inform(s, "persistentvolumes", c.core.PersistentVolumes(), convertVolume, m.putVolume))
	}
	if m.grants.csiNodes {
		informers = append(informers, inform(s, "csinodes", c.storage.CSINodes(), convertVolumeLimits, m.storage.putVolumeLimits))
	}
	return informers
}

// convertHost converts a node, and adds the tags that the policy has triggers for.
func (s *session) convertHost(n *corev1.Node) *host {
	h := convertHost(n)
	h.record.Tags = tagsOf(n, s.tagKeys)
	if status := tagStatusOf(n); len(h.record.Tags) > 0 || status.Result != "" || status.Text != "" {
		h.record.TagStatus = status
	}
	return h
}

// convertPod converts a pod, and adds the fields that depend on ebb's own configuration.
func (s *session) convertPod(p *corev1.Pod) *pod {
	converted := convertPod(p)
	converted.partOfEbb = converted.partOfEbb || converted.uid == s.podUID
	converted.protect(p, s.protection)
	converted.share(s.lastPod.Load())
	s.lastPod.Store(converted)
	return converted
}

// follow sends r as the full report, and then reports each change. A report guarantees that the entire
// model is current, so none is sent while a resource is not being watched.
func (s *session) follow(ctx context.Context, r driver.Report, probes <-chan struct{}, reviews <-chan *string, report func(driver.Report)) error {
	wake := time.NewTimer(time.Hour)
	defer wake.Stop()
	for ctx.Err() == nil {
		if next, flushed := s.flush(&r); flushed {
			report(sanitizeReport(r))
			if r = (driver.Report{}); !next.IsZero() {
				wake.Reset(time.Until(next))
			}
		}
		select {
		case <-s.changed:
		case <-wake.C:
		case <-probes:
		case r.MissingPermissions = <-reviews:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (s *session) flush(r *driver.Report) (next time.Time, flushed bool) {
	s.watched.mu.Lock()
	defer s.watched.mu.Unlock()
	if len(s.unwatched) > 0 {
		return next, false
	}
	return s.model.flush(r, time.Now()), true
}

// repeat sends what read returns, once in each interval, until that fails.
func repeat[T any](ctx context.Context, interval time.Duration, results chan<- T, read func() (T, error)) error {
	return wait.PollUntilContextCancel(ctx, interval, false, func(ctx context.Context) (done bool, _ error) {
		result, err := read()
		if err == nil {
			select {
			case results <- result:
			case <-ctx.Done():
			}
		}
		return false, err
	})
}

// review returns the missing permissions. It skips readPermissions, because an open watch keeps working after its permission is revoked.
func (s *session) review(ctx context.Context) (*string, error) {
	missing, err := s.permissions.missingPermissions(ctx, actionPermissions)
	if err != nil {
		return nil, err
	}
	granted, _, err := s.permissions.granted(ctx)
	if err == nil && granted != s.model.grants {
		err = errors.New("ebb's permissions have changed, and the watch on Kubernetes is restarting")
	}
	return &missing, err
}

// probe makes a read that must reach etcd. A server that has lost etcd keeps its watches open, but sends nothing on them.
func (c *client) probe(ctx context.Context) error {
	return c.explain("list nodes", retryWhileBusy(ctx, func() error {
		c.limiter.Reserve()
		return c.core.RESTClient().Get().Resource("nodes").Param("limit", "1").Timeout(4 * time.Second).MaxRetries(0).Do(ctx).Error()
	}))
}

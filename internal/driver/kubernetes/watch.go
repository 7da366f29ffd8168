package kubernetes

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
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
		ebbv1.Feature_FEATURE_LOAD_BALANCER_EXCLUSION, ebbv1.Feature_FEATURE_ENFORCED_BUDGETS,
	},
}

// session is one run of the informers, from their first lists to the first trouble.
type session struct {
	driver  *Driver
	model   *model
	fail    context.CancelCauseFunc
	changed chan struct{}
	// protection is the protecting annotations.
	protection []string
	// unwatched is the resources whose watch a 429 has delayed. The model may be behind on those.
	unwatched state.IDs
}

// change edits the model, and has the result reported.
func (s *session) change(edit func()) {
	s.driver.mu.Lock()
	edit()
	s.driver.mu.Unlock()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Watch implements cluster.Driver.
func (d *Driver) Watch(ctx context.Context, report func(driver.Report)) error {
	d.login.renew()
	lacks, err := d.lacking(ctx, toRead)
	if err == nil && lacks != "" {
		err = driver.Because(errors.New(lacks), driver.ErrRefused)
	}
	if err == nil {
		lacks, err = d.lacking(ctx, toAct)
	}
	if err != nil {
		return err
	}
	granted, unchecked, err := d.granted(ctx)
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &session{driver: d, fail: fail, changed: make(chan struct{}, 1), unwatched: state.IDs{}}
	s.change(func() {
		s.model, s.protection = newModel(d.storedCounts), d.protection
		// A watch that was stopped must not replace the model of the next one.
		if s.model.grants = granted; ctx.Err() == nil {
			d.model, d.storedCounts = s.model, nil
		}
	})
	informers := s.informers()
	for _, informer := range informers {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	for slices.ContainsFunc(informers, func(informer cache.Controller) bool { return !informer.HasSynced() }) {
		select {
		case <-time.After(syncInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	probes, reviews := make(chan struct{}), make(chan *string)
	running.Go(func() {
		fail(repeat(ctx, probeInterval, probes, func() (struct{}, error) { return struct{}{}, d.probe(ctx) }))
	})
	running.Go(func() { fail(repeat(ctx, reviewInterval, reviews, func() (*string, error) { return s.review(ctx) })) })
	return s.follow(ctx, driver.Report{Full: &identity, MissingPermissions: &lacks, Unchecked: unchecked}, probes, reviews, report)
}

func (s *session) informers() []cache.Controller {
	d, m := s.driver, s.model
	informers := []cache.Controller{
		inform(s, "nodes", d.core.Nodes(), cutHost, m.putHost),
		inform(s, "pods", d.core.Pods(""), s.cutPod, m.putPod),
		inform(s, "persistentvolumeclaims", d.core.PersistentVolumeClaims(""), cutClaim, m.putClaim),
		inform(s, "deployments", d.apps.Deployments(""), cutDeployment, m.putController),
		inform(s, "replicasets", d.apps.ReplicaSets(""), cutReplicaSet, m.putController),
		inform(s, "statefulsets", d.apps.StatefulSets(""), cutStatefulSet, m.putController),
		inform(s, "jobs", d.batch.Jobs(""), cutJob, m.putController),
		inform(s, "poddisruptionbudgets", d.policy.PodDisruptionBudgets(""), cutBudget, m.putBudget),
		inform(s, "volumeattachments", d.storage.VolumeAttachments(), cutAttachment, m.putAttachment),
	}
	if m.grants.quotas {
		informers = append(informers, inform(s, "resourcequotas", d.core.ResourceQuotas(""), cutQuota, m.putQuota))
	}
	if m.grants.namespaces {
		informers = append(informers, inform(s, "namespaces", d.core.Namespaces(), cutNamespace, m.putNamespace))
	}
	if m.grants.volumes {
		informers = append(informers, inform(s, "persistentvolumes", d.core.PersistentVolumes(), cutVolume, m.putVolume))
	}
	if m.grants.csiNodes {
		informers = append(informers, inform(s, "csinodes", d.storage.CSINodes(), cutVolumeLimits, m.putVolumeLimits))
	}
	return informers
}

// cutPod adds what depends on ebb's own settings.
func (s *session) cutPod(p *corev1.Pod) *pod {
	cut := cutPod(p)
	cut.partOfEbb = cut.partOfEbb || cut.uid == s.driver.podUID
	cut.protect(p, s.protection)
	return cut
}

// follow reports first, filled in with all that there is, and then each change. A report vouches for
// the whole model, so none is made while a resource is not watched.
func (s *session) follow(ctx context.Context, r driver.Report, probes <-chan struct{}, reviews <-chan *string, report func(driver.Report)) error {
	wake := time.NewTimer(time.Hour)
	defer wake.Stop()
	for ctx.Err() == nil {
		if next, flushed := s.flush(&r); flushed {
			report(mendText(r))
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
	s.driver.mu.Lock()
	defer s.driver.mu.Unlock()
	if len(s.unwatched) > 0 {
		return next, false
	}
	return s.model.flush(r, time.Now()), true
}

// repeat sends what read returns, once in each interval, until that fails.
func repeat[T any](ctx context.Context, interval time.Duration, results chan<- T, read func() (T, error)) error {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		result, err := read()
		if err != nil {
			return err
		}
		select {
		case results <- result:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// review says what ebb may not do. A watch that is open keeps its permission, so those of toRead are not reviewed.
func (s *session) review(ctx context.Context) (*string, error) {
	lacks, err := s.driver.lacking(ctx, toAct)
	if err != nil {
		return nil, err
	}
	granted, _, err := s.driver.granted(ctx)
	if err == nil && granted != s.model.grants {
		err = errors.New("ebb's permissions have changed, and the watch on Kubernetes starts afresh")
	}
	return &lacks, err
}

// probe reads through to the cluster's storage: a server that has lost it keeps its watches open, and silent.
func (d *Driver) probe(ctx context.Context) error {
	return d.explain("list nodes", retryWhileBusy(ctx, func() error {
		d.limiter.Reserve()
		return d.core.RESTClient().Get().Resource("nodes").Param("limit", "1").Timeout(4 * time.Second).MaxRetries(0).Do(ctx).Error()
	}))
}

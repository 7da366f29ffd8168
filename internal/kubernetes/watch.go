package kubernetes

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/ebb/ebb/internal/cluster"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	readTimeout = 30 * time.Second
	// probeInterval is how often the watch proves that the server still answers on its connection.
	probeInterval = time.Second
	// probesPerReview is how many of those pass between two reviews of ebb's permissions.
	probesPerReview = 15
	syncInterval    = 10 * time.Millisecond
)

var identity = cluster.Identity{
	Name: "kubernetes", OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL,
	Features: []ebbv1.Feature{
		ebbv1.Feature_FEATURE_ALLOC_LABELS, ebbv1.Feature_FEATURE_GRACE_PERIOD, ebbv1.Feature_FEATURE_NOTICES, ebbv1.Feature_FEATURE_SURGE_ON_REQUEST,
	},
}

// session is one run of the informers, from their first lists to the first trouble.
type session struct {
	driver  *Driver
	model   *model
	fail    context.CancelCauseFunc
	changed chan struct{}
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
func (d *Driver) Watch(ctx context.Context, report func(cluster.Report)) error {
	d.login.renew()
	lacks, err := d.lacking(ctx, toRead)
	if err == nil && lacks != "" {
		err = cluster.Because(errors.New(lacks), cluster.ErrRefused)
	}
	if err == nil {
		lacks, err = d.lacking(ctx, toAct)
	}
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &session{driver: d, fail: fail, changed: make(chan struct{}, 1)}
	s.change(func() {
		s.model = newModel(d.storedCounts)
		d.model, d.storedCounts = s.model, nil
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
	probes := make(chan *string)
	running.Go(func() { fail(d.keepProbing(ctx, probes)) })
	return s.follow(ctx, cluster.Report{Whole: &identity, Lacks: &lacks}, probes, report)
}

func (s *session) informers() []cache.Controller {
	d, m := s.driver, s.model
	return []cache.Controller{
		inform(s, "nodes", d.core.Nodes(), cutHost, m.putHost),
		inform(s, "pods", d.core.Pods(""), cutPod, m.putPod),
		inform(s, "persistentvolumeclaims", d.core.PersistentVolumeClaims(""), cutClaim, m.putClaim),
		inform(s, "deployments", d.apps.Deployments(""), cutDeployment, m.putController),
		inform(s, "replicasets", d.apps.ReplicaSets(""), cutReplicaSet, m.putController),
		inform(s, "statefulsets", d.apps.StatefulSets(""), cutStatefulSet, m.putController),
		inform(s, "jobs", d.batch.Jobs(""), cutJob, m.putController),
		inform(s, "poddisruptionbudgets", d.policy.PodDisruptionBudgets(""), cutBudget, m.putBudget),
		inform(s, "volumeattachments", d.storage.VolumeAttachments(), cutAttachment, m.putAttachment),
	}
}

// follow reports first, filled in with all that there is, and then each change.
func (s *session) follow(ctx context.Context, r cluster.Report, probes <-chan *string, report func(cluster.Report)) error {
	wake := time.NewTimer(time.Hour)
	defer wake.Stop()
	for ctx.Err() == nil {
		s.driver.mu.Lock()
		next := s.model.flush(&r, time.Now())
		s.driver.mu.Unlock()
		report(mendText(r))
		if r = (cluster.Report{}); !next.IsZero() {
			wake.Reset(time.Until(next))
		}
		select {
		case <-s.changed:
		case <-wake.C:
		case r.Lacks = <-probes:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// keepProbing sends after each probe: what ebb lacks if that was reviewed, and otherwise nil.
// A watch that is open keeps its permission, so only the calls' are reviewed.
func (d *Driver) keepProbing(ctx context.Context, probes chan<- *string) error {
	tick := time.NewTicker(probeInterval)
	defer tick.Stop()
	for n := 1; ; n++ {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		var lacks *string
		err := d.probe(ctx)
		if err == nil && n%probesPerReview == 0 {
			lacks = new("")
			*lacks, err = d.lacking(ctx, toAct)
		}
		if err != nil {
			return err
		}
		select {
		case probes <- lacks:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// probe reads through to the cluster's storage: a server that has lost it keeps its watches open, and silent.
func (d *Driver) probe(ctx context.Context) error {
	d.limiter.Reserve()
	err := d.core.RESTClient().Get().Resource("nodes").Param("limit", "1").Timeout(4 * time.Second).MaxRetries(0).Do(ctx).Error()
	return d.explain("list nodes", err)
}

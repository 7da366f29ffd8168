package nomad

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// parallelReads is how many nodes or jobs of a focus are read at a time.
const parallelReads = 8

// SetFocus implements driver.Focuser.
func (d *Driver) SetFocus(focus *driver.Focus) { d.focus.Store(focus) }

// scope is what a watch with a focus reads and reports. A job stays in it for as long as the watch lasts. A nil scope has everything.
type scope struct {
	nodes map[string]bool
	jobs  map[jobKey]bool
}

func (s *scope) hasJob(key jobKey) bool { return s == nil || s.jobs[key] }

// admit reports whether an alloc is in the scope. A live alloc on a covered node adds its job.
func (s *scope) admit(a *alloc) bool {
	if s == nil {
		return true
	}
	if s.nodes[a.NodeID] && a.live() {
		s.jobs[a.job()] = true
	}
	return s.nodes[a.NodeID] || s.jobs[a.job()]
}

// read returns a full report, of the focus if there is one.
func (t *tracker) read(ctx context.Context) (driver.Report, error) {
	if t.focus == nil {
		return t.relist(ctx)
	}
	r := driver.Report{Full: &identity}
	t.newer = map[string]uint64{}
	if err := t.listNodes(ctx, &r, t.stubRecord); err != nil {
		return r, err
	}
	if r.Covered = t.focus.Cover(r.Nodes); r.Covered == nil {
		t.focus, t.scope = nil, nil
		return t.relist(ctx)
	}
	if t.scope == nil {
		t.scope = &scope{jobs: map[jobKey]bool{}}
		for _, id := range t.focus.JobIDs {
			key, _ := parseGroupID(id)
			t.scope.jobs[key] = true
		}
	}
	t.scope.nodes = r.Covered
	err := t.readScope(ctx, &r)
	t.index, t.lastNodeIndex = max(t.nodesIndex, t.allocsIndex), t.nodesIndex
	return r, err
}

// stubRecord returns a listed node's record without reading the node. The record of a stub has no version, so whoever needs the node's meta reads the node.
func (t *tracker) stubRecord(_ context.Context, n *node) (*ebbv1.Node, error) {
	record, stub := t.known.get(n.ID), n.record()
	if record.GetVersion() != stub.Version {
		stub.Version, stub.Address = "", n.Address
		record = t.known.put(stub)
	}
	return record, nil
}

// readScope reads the covered nodes, their allocs, and the jobs of those with their copies.
func (t *tracker) readScope(ctx context.Context, r *driver.Report) error {
	// Every later read includes the writes up to this index, and the stream has those after it.
	meta, err := t.client.get(ctx, "/v1/allocations", &[]struct{}{}, api.QueryOptions{Namespace: api.AllNamespacesNamespace, PerPage: 1})
	if err != nil {
		return err
	}
	t.allocsIndex, t.jobsIndex, t.jobs = meta.LastIndex, meta.LastIndex, map[jobKey]*trackedJob{}
	allocs, err := t.readCoveredNodes(ctx, r)
	if err == nil {
		err = t.listDeployments(ctx)
	}
	if err != nil {
		return err
	}
	workloads, err := readEach(ctx, slices.Collect(maps.Keys(t.scope.jobs)), t.client.workload)
	if err != nil {
		return err
	}
	for _, w := range workloads {
		if w.job != nil {
			t.putJob(w.job, r)
		}
		// These were read after the nodes' allocs, so they replace those.
		for _, a := range w.copies {
			allocs[a.ID] = a
		}
	}
	maps.DeleteFunc(t.rechecks, func(id string, _ *recheckState) bool { return allocs[id] == nil })
	for _, id := range slices.Sorted(maps.Keys(allocs)) {
		t.putListed(allocs[id], r)
	}
	return nil
}

// readCoveredNodes completes the records of the covered nodes. It returns their allocs by id, and adds the jobs of those to the scope.
func (t *tracker) readCoveredNodes(ctx context.Context, r *driver.Report) (map[string]*alloc, error) {
	type occupied struct {
		node   *node
		allocs []*alloc
	}
	var positions []int
	for i, record := range r.Nodes {
		if r.Covered[record.Id] {
			positions = append(positions, i)
		}
	}
	nodes, err := readEach(ctx, positions, func(ctx context.Context, i int) (o occupied, err error) {
		if o.node, err = t.client.node(ctx, r.Nodes[i].Id, 0); err != nil {
			// The list is out of date if the node has been purged.
			return o, resubscribeIfNotFound(err)
		}
		return o, t.client.read(ctx, "/v1/node/"+url.PathEscape(o.node.ID)+"/allocations", &o.allocs)
	})
	if err != nil {
		return nil, err
	}
	allocs := map[string]*alloc{}
	for i, o := range nodes {
		t.note(o.node.ID, o.node.ModifyIndex, t.nodesIndex)
		r.Nodes[positions[i]] = t.known.put(o.node.record())
		for _, a := range o.allocs {
			t.scope.admit(a)
			allocs[a.ID] = a
		}
	}
	return allocs, nil
}

func resubscribeIfNotFound(err error) error {
	if ignoreNotFound(err) == nil {
		return errResubscribe
	}
	return err
}

// putListed reports an alloc that was read after its job. A live alloc that has no job has been purged with it.
func (t *tracker) putListed(a *alloc, r *driver.Report) {
	t.note(a.ID, a.ModifyIndex, t.allocsIndex)
	if tracked := t.jobs[a.job()]; a.live() && tracked == nil {
		return
	} else if a.live() {
		tracked.allocs[a.ID] = true
	}
	r.Allocs = append(r.Allocs, t.allocRecord(a))
}

// fetchWorkload reports a job that has come to a covered node, together with its copies.
func (t *tracker) fetchWorkload(ctx context.Context, key jobKey, r *driver.Report) error {
	w, err := t.client.workload(ctx, key)
	if err != nil || w.job == nil {
		return err
	}
	t.putJob(w.job, r)
	for _, a := range w.copies {
		t.putListed(a, r)
	}
	return nil
}

// workload is a job, or nil if there is none. It has the job's allocs if the job is a service.
type workload struct {
	job    *job
	copies []*alloc
}

func (c *client) workload(ctx context.Context, key jobKey) (workload, error) {
	w, path, q := workload{job: &job{}}, "/v1/job/"+url.PathEscape(key.id), api.QueryOptions{Namespace: key.namespace}
	if _, err := c.get(ctx, path, w.job, q); err != nil {
		return workload{}, ignoreNotFound(err)
	}
	if w.job.class() != ebbv1.Class_CLASS_SERVICE {
		return w, nil
	}
	_, err := c.get(ctx, path+"/allocations?all=true", &w.copies, q)
	previous := map[string]string{}
	for _, a := range w.copies {
		previous[a.NextAllocation] = a.ID
	}
	for _, a := range w.copies {
		a.PreviousAllocation = previous[a.ID]
	}
	return w, err
}

// readEach calls read for several keys at a time, and returns the results in the order of the keys.
func readEach[K, V any](ctx context.Context, keys []K, read func(context.Context, K) (V, error)) ([]V, error) {
	results := make([]V, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, key := range keys {
		group.Go(func() (err error) {
			results[i], err = read(ctx, key)
			return err
		})
	}
	return results, group.Wait()
}

package nomad

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// tracker merges lists and events into reports, so that nothing older ever replaces something newer.
type tracker struct {
	client       *client
	known        *knownNodes
	reservations *reservations
	// Both of these are nil in a watch of everything.
	focus *driver.Focus
	scope *scope
	// index is the latest Raft index seen in a list or an event. lastNodeIndex is the same for nodes alone, because a node's purge has no event.
	index, lastNodeIndex uint64
	// An event at or below its list's index is in that list already.
	nodesIndex, jobsIndex, allocsIndex, deploymentsIndex uint64
	// newer has the index of each node and alloc that changed while later pages of its list were read.
	newer map[string]uint64
	jobs  map[jobKey]*trackedJob
	// deployments holds each job's latest deployment.
	deployments map[jobKey]*deployment
	// rechecks holds the allocs that Nomad marked unhealthy and that still run, by id.
	rechecks map[string]*recheckState
}

func newTracker(d *Driver) *tracker {
	return &tracker{
		client: d.client, known: d.known, reservations: &d.reservations, focus: d.focus.Load(),
		jobs: map[jobKey]*trackedJob{}, rechecks: map[string]*recheckState{},
	}
}

type trackedJob struct {
	index   uint64
	records []*ebbv1.Job
	// traits is keyed by the id of each group's record.
	traits map[string]traits
	// allocs holds the ids of the job's live allocs. A purge deletes them without an event for each.
	allocs map[string]bool
}

var identity = driver.Identity{
	Name: "nomad", OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FORCE,
	Features: []ebbv1.Feature{ebbv1.Feature_FEATURE_RESTART_ON_UNCORDON, ebbv1.Feature_FEATURE_STEERING_CORDONS},
}

// relist reads everything. Allocs come first, so that the node and the job of each is in the later lists.
func (t *tracker) relist(ctx context.Context) (driver.Report, error) {
	r := driver.Report{Full: &identity}
	t.newer = map[string]uint64{}
	live, unhealthy, err := t.listAllocs(ctx, &r)
	if err == nil {
		err = t.listDeployments(ctx)
	}
	if err == nil {
		err = t.listJobs(ctx, live, &r)
	}
	if err == nil {
		err = t.listNodes(ctx, &r, t.fullRecord)
	}
	for key, ids := range live {
		if t.jobs[key] == nil { // It was purged between the lists.
			r.Allocs = slices.DeleteFunc(r.Allocs, func(a *ebbv1.Alloc) bool { return ids[a.Id] })
		}
	}
	maps.DeleteFunc(t.rechecks, func(id string, _ *recheckState) bool { return unhealthy[id] == nil })
	groups := map[string]traits{}
	for _, tracked := range t.jobs {
		maps.Copy(groups, tracked.traits)
	}
	for _, record := range r.Allocs {
		if groups[record.JobId].pin(record, t.known); unhealthy[record.Id] != nil {
			t.applyHealth(unhealthy[record.Id], groups[record.JobId], record)
		}
	}
	t.index, t.lastNodeIndex = max(t.nodesIndex, t.allocsIndex), t.nodesIndex
	return r, err
}

// listAllocs also returns each job's live allocs, and the unhealthy allocs, whose records depend on their jobs.
func (t *tracker) listAllocs(ctx context.Context, r *driver.Report) (live map[jobKey]map[string]bool, unhealthy map[string]*alloc, err error) {
	live, unhealthy, previous := map[jobKey]map[string]bool{}, map[string]*alloc{}, map[string]string{}
	err = list(ctx, t.client, "/v1/allocations", t.client.byIDPrefix, &t.allocsIndex, func(a *alloc) error {
		if t.note(a.ID, a.ModifyIndex, t.allocsIndex); a.unhealthy() {
			unhealthy[a.ID] = a
		}
		r.Allocs = append(r.Allocs, a.record())
		if a.NextAllocation != "" {
			previous[a.NextAllocation] = a.ID
		}
		if a.live() {
			if live[a.job()] == nil {
				live[a.job()] = map[string]bool{}
			}
			live[a.job()][a.ID] = true
		}
		return nil
	})
	for _, record := range r.Allocs {
		record.Replaces = previous[record.Id]
	}
	return live, unhealthy, err
}

// listJobs fetches only the jobs that have changed, and skips dead jobs that will not run again.
func (t *tracker) listJobs(ctx context.Context, live map[jobKey]map[string]bool, r *driver.Report) error {
	known := t.jobs
	t.jobs = map[jobKey]*trackedJob{}
	return list(ctx, t.client, "/v1/jobs", t.client.byNamespace, &t.jobsIndex, func(stub *job) error {
		key := stub.key()
		if live[key] == nil && stub.Status == "dead" && (stub.Stop || stub.Type != api.JobTypeService) {
			return nil
		}
		if old := known[key]; old != nil && old.index == stub.JobModifyIndex {
			t.jobs[key] = &trackedJob{index: old.index, records: old.records, traits: old.traits, allocs: map[string]bool{}}
			r.Jobs = append(r.Jobs, t.records(key)...)
		} else if err := t.fetchJob(ctx, key, r); err != nil {
			return err
		}
		if tracked := t.jobs[key]; tracked != nil {
			maps.Copy(tracked.allocs, live[key])
		}
		return nil
	})
}

// listNodes reports each node with the record that recordOf gives for its stub. It leaves out a node that recordOf does not find.
func (t *tracker) listNodes(ctx context.Context, r *driver.Report, recordOf func(context.Context, *node) (*ebbv1.Node, error)) error {
	listed := map[string]bool{}
	err := list(ctx, t.client, "/v1/nodes", nil, &t.nodesIndex, func(n *node) error {
		t.note(n.ID, n.ModifyIndex, t.nodesIndex)
		record, err := recordOf(ctx, n)
		if err != nil {
			return ignoreNotFound(err)
		}
		listed[n.ID] = true
		r.Nodes = append(r.Nodes, record)
		return nil
	})
	if err == nil {
		t.known.keep(listed)
	}
	return err
}

// fullRecord reads a listed node, unless its record is cached.
func (t *tracker) fullRecord(ctx context.Context, stub *node) (*ebbv1.Node, error) {
	// A record that an earlier release stored has no address.
	if record := t.known.get(stub.ID); record.GetVersion() == stub.record().Version && (record.Address != "" || stub.Address == "") {
		return record, nil
	}
	n, err := t.client.node(ctx, stub.ID, 0)
	if err != nil {
		return nil, err
	}
	t.note(n.ID, n.ModifyIndex, t.nodesIndex)
	return t.known.put(n.record()), nil
}

func (t *tracker) note(id string, modifyIndex, listIndex uint64) {
	if modifyIndex > listIndex {
		t.newer[id] = modifyIndex
	}
}

func (t *tracker) fetchJob(ctx context.Context, key jobKey, r *driver.Report) error {
	j := &job{}
	_, err := t.client.get(ctx, "/v1/job/"+url.PathEscape(key.id), j, api.QueryOptions{Namespace: key.namespace})
	if err == nil {
		t.putJob(j, r)
	}
	return ignoreNotFound(err)
}

func (t *tracker) putJob(j *job, r *driver.Report) {
	tracked := t.jobs[j.key()]
	if tracked == nil {
		tracked = &trackedJob{allocs: map[string]bool{}}
		t.jobs[j.key()] = tracked
	}
	if j.JobModifyIndex < tracked.index {
		return
	}
	records := j.records()
	for _, old := range tracked.records {
		if !slices.ContainsFunc(records, func(record *ebbv1.Job) bool { return record.Id == old.Id }) {
			r.DeletedJobs = append(r.DeletedJobs, old.Id)
		}
	}
	tracked.index, tracked.records, tracked.traits = j.JobModifyIndex, records, j.traits()
	r.Jobs = append(r.Jobs, t.records(j.key())...)
}

func (t *tracker) deleteJob(key jobKey, index uint64, r *driver.Report) {
	if tracked := t.jobs[key]; tracked != nil && tracked.index <= index {
		for _, record := range tracked.records {
			r.DeletedJobs = append(r.DeletedJobs, record.Id)
		}
		r.DeletedAllocs = append(r.DeletedAllocs, slices.Sorted(maps.Keys(tracked.allocs))...)
		maps.DeleteFunc(t.rechecks, func(id string, _ *recheckState) bool { return tracked.allocs[id] })
		delete(t.jobs, key)
		delete(t.deployments, key)
	}
}

// apply turns a frame into a report.
func (t *tracker) apply(ctx context.Context, f frame) (r driver.Report, err error) {
	t.index = max(t.index, f.Index)
	for _, e := range f.Events {
		if e.Payload.Node != nil {
			t.lastNodeIndex = max(t.lastNodeIndex, f.Index)
		}
		switch p := e.Payload; {
		case p.Node != nil && f.Index > t.nodesIndex && e.Type == "NodeDeregistration":
			r.DeletedNodes = append(r.DeletedNodes, p.Node.ID)
		case p.Node != nil && f.Index > t.nodesIndex && p.Node.ModifyIndex >= t.newer[p.Node.ID]:
			r.Nodes = append(r.Nodes, t.known.put(p.Node.record()))
		case p.Job != nil && e.purgesJob(f.Index) && f.Index > t.allocsIndex:
			t.deleteJob(p.Job.key(), f.Index, &r)
		case p.Job != nil && !e.purgesJob(f.Index) && f.Index > t.jobsIndex && t.scope.hasJob(p.Job.key()):
			t.putJob(p.Job, &r)
		case p.Deployment != nil && f.Index > t.deploymentsIndex:
			t.putDeployment(p.Deployment)
			r.Jobs = append(r.Jobs, t.records(p.Deployment.job())...)
		case p.Allocation != nil && f.Index > t.allocsIndex && p.Allocation.ModifyIndex >= t.newer[p.Allocation.ID] && t.scope.admit(p.Allocation):
			if err := t.putAlloc(ctx, p.Allocation, &r); err != nil {
				return r, err
			}
		}
	}
	return r, nil
}

func (t *tracker) putAlloc(ctx context.Context, a *alloc, r *driver.Report) error {
	t.reservations.observe(a)
	if t.jobs[a.job()] == nil && a.live() {
		fetch := t.fetchJob
		if t.scope != nil {
			fetch = t.fetchWorkload
		}
		// The job's copies may include a later version of this alloc.
		if err := fetch(ctx, a.job(), r); err != nil || a.ModifyIndex < t.newer[a.ID] {
			return err
		}
	}
	r.Allocs = append(r.Allocs, t.allocRecord(a))
	switch tracked := t.jobs[a.job()]; {
	case tracked == nil && a.live():
		// The alloc's job has been purged since the event, and the alloc with it.
		delete(t.rechecks, a.ID)
		r.DeletedAllocs = append(r.DeletedAllocs, a.ID)
	case a.live():
		tracked.allocs[a.ID] = true
	case tracked != nil:
		delete(tracked.allocs, a.ID)
	}
	return nil
}

// allocRecord returns an alloc's record, completed from its job and its health rechecks.
func (t *tracker) allocRecord(a *alloc) *ebbv1.Alloc {
	record := a.record()
	var group traits
	if tracked := t.jobs[a.job()]; tracked != nil {
		group = tracked.traits[record.JobId]
	}
	group.pin(record, t.known)
	t.applyHealth(a, group, record)
	return record
}

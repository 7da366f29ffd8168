package nomad

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/cluster"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// drainKey is the key in LastDrain.Meta that has the id of ebb's drain.
const drainKey = "ebb.drain"

// Inspect implements cluster.Driver.
func (d *Driver) Inspect(ctx context.Context, target *ebbv1.Node) (cluster.Inspection, error) {
	var allocs []*struct {
		alloc
		Job struct{ Type string }
	}
	if _, err := d.get(ctx, "/v1/node/"+url.PathEscape(target.Id)+"/allocations", &allocs, api.QueryOptions{}); err != nil {
		return cluster.Inspection{}, err
	}
	// Nomad leaves out what the token may not read, without a word.
	if err := d.checkToken(ctx); err != nil {
		return cluster.Inspection{}, err
	}
	n, err := d.node(ctx, target.Id, 0)
	if err != nil {
		return cluster.Inspection{}, err
	}
	record := n.record()
	found := cluster.Inspection{Down: record.Down, Cordoned: record.Cordoned, ClusterDraining: record.ClusterDraining}
	for _, a := range allocs {
		if !a.live() {
			continue
		}
		if found.Allocs = append(found.Allocs, a.ID); a.Job.Type == api.JobTypeSystem {
			found.System++
		}
	}
	return found, nil
}

// node reads a node, first waiting a while for it to pass an index, if that is not 0.
func (d *Driver) node(ctx context.Context, id string, after uint64) (*node, error) {
	n := &node{}
	_, err := d.get(ctx, "/v1/node/"+url.PathEscape(id), n, api.QueryOptions{WaitIndex: after, WaitTime: 2 * time.Second})
	return n, err
}

func (d *Driver) writing(ctx context.Context) *api.WriteOptions {
	return (&api.WriteOptions{AuthToken: d.secret.get()}).WithContext(ctx)
}

// SetCordon implements cluster.Driver.
func (d *Driver) SetCordon(ctx context.Context, target *ebbv1.Node, _ string, cordoned bool) error {
	_, err := d.client.Nodes().ToggleEligibility(target.Id, !cordoned, d.writing(ctx))
	return d.explain("set the node's eligibility", err)
}

// Stop implements cluster.Driver.
func (d *Driver) Stop(ctx context.Context, stop cluster.Stop) error {
	if stop.CheckRoom {
		s, err := d.readSpec(ctx, stop.Job.Id)
		if err == nil {
			_, err = d.claimRoom(ctx, stop.Alloc.Id, s, demand{allocs: 1})
		}
		if err != nil {
			return harmless(err)
		}
	}
	q := (&api.QueryOptions{AuthToken: d.secret.get()}).WithContext(ctx)
	if stop.Job.Class == ebbv1.Class_CLASS_BATCH {
		s, err := d.readSpec(ctx, stop.Job.Id)
		if err != nil && !errors.Is(err, errNotFound) {
			return harmless(err)
		}
		// A plain stop runs it again, whatever its policy says. But with this parameter, an alloc with
		// a limited number of attempts that finds no room at once is never run again.
		if err != nil || !reruns(s.group.ReschedulePolicy) {
			q.Params = map[string]string{"reschedule": "true"}
		}
	}
	_, err := d.client.Allocations().Stop(&api.Allocation{ID: stop.Alloc.Id}, q)
	if err = d.explain("stop the alloc", err); errors.Is(err, errNotFound) {
		return nil
	}
	return err
}

func reruns(policy *api.ReschedulePolicy) bool {
	return policy != nil && (policy.Unlimited != nil && *policy.Unlimited || policy.Attempts != nil && *policy.Attempts > 0)
}

// Mark implements cluster.Driver. Only Nomad's own drainer writes LastDrain, so it is given the
// empty node, with no deadline and told to spare system jobs: it has nothing to stop, and ends at once.
func (d *Driver) Mark(ctx context.Context, drain *ebbv1.Drain) error {
	options := &api.DrainOptions{DrainSpec: &api.DrainSpec{IgnoreSystemJobs: true}, Meta: drainMeta(drain)}
	_, err := d.client.Nodes().UpdateDrainOpts(drain.Node.Id, options, d.writing(ctx))
	if err != nil {
		return d.explain("record the drain", err)
	}
	for after := uint64(0); ; {
		n, err := d.node(ctx, drain.Node.Id, after)
		if err != nil || !n.draining() {
			return err
		}
		after = n.ModifyIndex
	}
}

// drainMeta has the meta of all the drain's requests, with the first one's word on each key.
func drainMeta(drain *ebbv1.Drain) map[string]string {
	meta := map[string]string{drainKey: drain.Id}
	add := func(key, value string) {
		if _, set := meta[key]; !set && value != "" {
			meta[key] = value
		}
	}
	for _, request := range drain.Requests {
		add("message", request.Message)
		for key, value := range request.Meta {
			add(key, value)
		}
	}
	return meta
}

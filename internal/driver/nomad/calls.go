package nomad

import (
	"context"
	"net/url"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// drainKey is the key in LastDrain.Meta that has the id of ebb's drain.
const drainKey = "ebb.drain"

// Inspect implements cluster.Driver.
func (d *Driver) Inspect(ctx context.Context, target *ebbv1.Node) (driver.Inspection, error) {
	var allocs []*allocWithJob
	if err := d.client.read(ctx, "/v1/node/"+url.PathEscape(target.Id)+"/allocations", &allocs); err != nil {
		return driver.Inspection{}, err
	}
	// Nomad leaves out what the token may not read, without a word.
	if err := d.tokens.checkToken(ctx); err != nil {
		return driver.Inspection{}, err
	}
	n, err := d.client.node(ctx, target.Id, 0)
	if err != nil {
		return driver.Inspection{}, err
	}
	record := n.record()
	found := driver.Inspection{Down: record.Down, Cordoned: record.Cordoned, ClusterDraining: record.ClusterDraining}
	for _, a := range allocs {
		if !a.live() {
			needs, err := d.needsOf(ctx, a)
			if err != nil {
				return driver.Inspection{}, err
			}
			found.Needs = append(found.Needs, needs...)
			continue
		}
		if found.Allocs = append(found.Allocs, a.ID); a.Job.Type == api.JobTypeSystem {
			found.System++
		}
	}
	return found, nil
}

// SetCordon implements cluster.Driver.
func (d *Driver) SetCordon(ctx context.Context, target *ebbv1.Node, _ string, cordoned bool) error {
	_, err := d.client.api.Nodes().ToggleEligibility(target.Id, !cordoned, d.client.writeOptions(ctx))
	if err != nil && target.LateCordon && !cordoned && strings.Contains(err.Error(), "draining") {
		// The late mark found work on the node, so Nomad's drainer is still at it.
		_, err = d.client.api.Nodes().UpdateDrain(target.Id, nil, true, d.client.writeOptions(ctx))
	}
	return d.client.explain("set the node's eligibility", err)
}

// Stop implements cluster.Driver.
func (d *Driver) Stop(ctx context.Context, stop driver.Stop) error {
	if stop.CheckCapacity {
		if err := d.capacityChecker.reserveReplacement(ctx, stop.Alloc); err != nil {
			return noEffect(err)
		}
	}
	q := (&api.QueryOptions{AuthToken: d.client.secret.get()}).WithContext(ctx)
	if stop.Job.Class == ebbv1.Class_CLASS_BATCH {
		// Nomad goes by the policy of the alloc's own version of the job.
		a, group, err := d.client.readAlloc(ctx, stop.Alloc.Id)
		if err != nil {
			return noEffect(ignoreNotFound(err))
		}
		// A plain stop runs it again, whatever its policy says. But with this parameter, an alloc that may
		// be rescheduled keeps running while there is no room. A plain stop also ends such a wait.
		if waits := a.DesiredTransition.Reschedule; !reruns(group.ReschedulePolicy) && (waits == nil || !*waits) {
			q.Params = map[string]string{"reschedule": "true"}
		}
	}
	_, err := d.client.api.Allocations().Stop(&api.Allocation{ID: stop.Alloc.Id}, q)
	return ignoreNotFound(d.client.explain("stop the alloc", err))
}

func reruns(policy *api.ReschedulePolicy) bool {
	return policy != nil && (policy.Unlimited != nil && *policy.Unlimited || policy.Attempts != nil && *policy.Attempts > 0)
}

// Mark implements cluster.Driver. Only Nomad's own drainer writes LastDrain, so it is given the
// empty node, with no deadline and told to spare system jobs: it has nothing to stop, and ends at once.
func (d *Driver) Mark(ctx context.Context, drain *ebbv1.Drain) error {
	options := &api.DrainOptions{DrainSpec: &api.DrainSpec{IgnoreSystemJobs: true}, Meta: drainMeta(drain)}
	_, err := d.client.api.Nodes().UpdateDrainOpts(drain.Node.Id, options, d.client.writeOptions(ctx))
	if err != nil {
		return d.client.explain("record the drain", err)
	}
	for after := uint64(0); ; {
		n, err := d.client.node(ctx, drain.Node.Id, after)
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

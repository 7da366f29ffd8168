package nomad

import (
	"context"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// drainKey is the key in LastDrain.Meta that has the id of ebb's drain.
const drainKey = "ebb.drain"

// SetCordon implements driver.Driver.
func (d *Driver) SetCordon(ctx context.Context, target *ebbv1.Node, _ string, cordoned bool) error {
	_, err := d.client.api.Nodes().ToggleEligibility(target.Id, !cordoned, d.client.writeOptions(ctx))
	if err != nil && target.LateCordon && !cordoned && strings.Contains(err.Error(), "draining") {
		// A Mark that arrived late found allocs on the node, so Nomad's own drain is still running and must be cancelled.
		_, err = d.client.api.Nodes().UpdateDrain(target.Id, nil, true, d.client.writeOptions(ctx))
	}
	return d.client.explain("set the node's eligibility", err)
}

// Stop implements driver.Driver.
func (d *Driver) Stop(ctx context.Context, stop driver.Stop) error {
	if stop.CheckCapacity {
		if err := d.reserveReplacement(ctx, stop.Alloc); err != nil {
			return noEffect(err)
		}
	}
	q := (&api.QueryOptions{AuthToken: d.client.secret.get()}).WithContext(ctx)
	if stop.Job.Class == ebbv1.Class_CLASS_BATCH {
		// Nomad uses the reschedule policy from the alloc's own version of the job.
		a, group, err := d.client.readAlloc(ctx, stop.Alloc.Id)
		if err != nil {
			return noEffect(ignoreNotFound(err))
		}
		// A plain stop reruns a batch alloc, whatever its policy says. With reschedule=true Nomad follows the policy, but an alloc that
		// may be rescheduled then keeps running until its replacement fits. A plain stop also ends that wait.
		if waits := a.DesiredTransition.Reschedule; !reruns(group.ReschedulePolicy) && (waits == nil || !*waits) {
			q.Params = map[string]string{"reschedule": "true"}
		}
	}
	_, err := d.client.api.Allocations().Stop(&api.Allocation{ID: stop.Alloc.Id}, q)
	return ignoreNotFound(d.client.explain("stop the allocation", err))
}

func reruns(policy *api.ReschedulePolicy) bool {
	return policy != nil && (policy.Unlimited != nil && *policy.Unlimited || policy.Attempts != nil && *policy.Attempts > 0)
}

// Mark implements driver.Driver. Only Nomad's own drainer writes LastDrain, so Mark starts a Nomad drain of the empty node,
// with no deadline and ignoring system jobs. That drain has nothing to stop, and ends at once.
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

// drainMeta merges the meta of all the drain's requests. If several set a key, the earliest request wins.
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

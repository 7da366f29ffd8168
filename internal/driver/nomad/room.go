package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
)

// spec is a job in full, as it has to be for a plan, and one of its groups.
type spec struct {
	job   *api.Job
	group *api.TaskGroup
}

func (s spec) path(suffix string) string { return "/v1/job/" + url.PathEscape(*s.job.ID) + suffix }

func (s spec) query() api.QueryOptions { return api.QueryOptions{Namespace: *s.job.Namespace} }

func (d *Driver) readSpec(ctx context.Context, groupID string) (spec, error) {
	key, name := parseGroupID(groupID)
	s := spec{job: &api.Job{}}
	if _, err := d.get(ctx, "/v1/job/"+url.PathEscape(key.id), s.job, api.QueryOptions{Namespace: key.namespace}); err != nil {
		return s, err
	}
	if s.group = s.job.LookupTaskGroup(name); s.group == nil {
		return s, fmt.Errorf("the group %s is %w in its job", name, errNotFound)
	}
	return s, nil
}

func (d *Driver) writingTo(ctx context.Context, s spec) *api.WriteOptions {
	options := d.writing(ctx)
	options.Namespace = *s.job.Namespace
	return options
}

// CheckCapacity implements cluster.Driver.
func (d *Driver) CheckCapacity(ctx context.Context, p driver.Placement) error {
	s, err := d.readSpec(ctx, p.Alloc.JobId)
	switch {
	case err != nil:
		return err
	case p.Surge:
		_, err = d.roomToSurge(ctx, s, 1, 0)
	default:
		err = d.roomToReplace(ctx, s, p.Alloc, 0)
	}
	if errors.Is(err, errCannotJudge) {
		return nil
	}
	return err
}

// errCannotJudge is a plan that says nothing, because the job is not valid with so many copies or a quota counts the old one.
var errCannotJudge = errors.New("the plan says nothing")

var errIdentityCannotPlan = fmt.Errorf("%w, since this version of Nomad plans no job for a workload identity", errCannotJudge)

// unchecked says why no check for room can be made, or is empty.
func (d *Driver) unchecked(ctx context.Context) string {
	if !d.secret.isIdentity() {
		return ""
	}
	group := api.NewTaskGroup("none", 0).AddTask(api.NewTask("none", "exec"))
	job := &api.Job{ID: new("ebb-trial"), Namespace: new(api.DefaultNamespace), TaskGroups: []*api.TaskGroup{group}}
	if _, err := d.plan(ctx, spec{job, group}); errors.Is(err, errIdentityCannotPlan) {
		return "ebb does not check for room or preemption, since this version of Nomad plans jobs only for an ACL token, and not for a workload identity"
	}
	return ""
}

// withCount is a copy of the spec whose group has another count.
func (s spec) withCount(count int) spec {
	job, group := *s.job, *s.group
	group.Count, group.Scaling = &count, nil
	job.TaskGroups = slices.Clone(job.TaskGroups)
	job.TaskGroups[slices.Index(job.TaskGroups, s.group)] = &group
	return spec{&job, &group}
}

// plan asks the scheduler what it would do if this job were registered. It changes and reserves nothing.
func (d *Driver) plan(ctx context.Context, s spec) (*api.JobPlanResponse, error) {
	d.limiter.Reserve()
	plan, _, err := d.client.Jobs().Plan(s.job, false, d.writingTo(ctx, s))
	if err != nil && d.secret.isIdentity() && takenForToken(err) {
		return nil, errIdentityCannotPlan
	} else if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok && response.StatusCode() != http.StatusForbidden && invalid(response) {
		return nil, fmt.Errorf("%w: %s", errCannotJudge, strings.Join(strings.Fields(response.Body()), " "))
	} else if err != nil {
		return nil, d.explain("plan the job, to see whether there is room", err)
	}
	plan.Annotations = cmp.Or(plan.Annotations, &api.PlanAnnotations{})
	return plan, nil
}

// roomToSurge is for how many of so many allocs a surge has room, leaving some places besides. If for none, it says why.
// Each alloc needs a place for its extra copy and another for its replacement.
func (d *Driver) roomToSurge(ctx context.Context, s spec, allocs, besides int) (fit int, err error) {
	plan, err := d.plan(ctx, s.withCount(*s.group.Count+2*allocs+besides))
	if err != nil {
		return 0, err
	}
	failed, preempted := plan.FailedTGAllocs[*s.group.Name], plan.Annotations.PreemptedAllocs
	const twice = " (a surge on Nomad needs room for two copies)"
	switch {
	case len(preempted) > 0 && allocs > 1:
		return d.roomToSurge(ctx, s, allocs/2, besides)
	case len(preempted) > 0:
		return 0, driver.Displaces(d.displacing(preempted) + twice)
	case failed == nil:
		return allocs, nil
	}
	if fit := (2*allocs - failed.CoalescedFailures - 1) / 2; fit > 0 {
		return fit, nil
	}
	return 0, driver.NoCapacity(shortOf(failed, nil) + twice)
}

// roomToPlace says why a trial job's copies would not all be placed, or is nil.
func (d *Driver) roomToPlace(ctx context.Context, t trial) error {
	plan, err := d.plan(ctx, t.spec)
	if err != nil {
		return err
	}
	switch failed := plan.FailedTGAllocs[*t.group.Name]; {
	case len(plan.Annotations.PreemptedAllocs) > 0:
		return driver.Displaces(d.displacing(plan.Annotations.PreemptedAllocs))
	case failed == nil:
		return nil
	case len(failed.QuotaExhausted) > 0:
		return errCannotJudge
	default:
		return driver.NoCapacity(shortOf(failed, t.standsFor))
	}
}

// displacing names the jobs that a plan would preempt. The scheduler may choose others among equals.
func (d *Driver) displacing(preempted []*api.AllocationListStub) string {
	names := state.IDs{}
	for _, a := range preempted {
		names.Add(a.Namespace + "/" + a.JobID + " on " + cmp.Or(d.known.get(a.NodeID).GetName(), a.NodeName, a.NodeID))
	}
	return "by its priority it would displace " + words.List(names.Sorted())
}

// invalid goes by the words, since Nomad answers 500 for a job that fails validation.
func invalid(response api.UnexpectedResponseError) bool {
	return response.StatusCode() == http.StatusBadRequest || strings.Contains(response.Body(), "error occurred") || strings.Contains(response.Body(), "errors occurred")
}

// shortOf says why a plan placed nothing. standsFor has the job's own words for the constraints that ebb has added.
func shortOf(failed *api.AllocationMetric, standsFor map[string]string) string {
	var causes []string
	filtered := map[string]int{}
	for constraint, nodes := range failed.ConstraintFiltered {
		filtered[cmp.Or(standsFor[constraint], constraint)] += nodes
	}
	for _, dimension := range slices.Sorted(maps.Keys(failed.DimensionExhausted)) {
		causes = append(causes, fmt.Sprintf("%s is short on %s", dimension, words.Count(failed.DimensionExhausted[dimension], "node")))
	}
	for _, constraint := range slices.Sorted(maps.Keys(filtered)) {
		causes = append(causes, fmt.Sprintf("%s rules out %s", constraint, words.Count(filtered[constraint], "node")))
	}
	if len(causes) == 0 {
		return "no eligible node of its pool and datacenters takes it"
	}
	return words.List(causes)
}

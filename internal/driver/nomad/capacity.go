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
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// spec is a complete job, as Nomad's plan endpoint needs it, and one of its groups.
type spec struct {
	job   *api.Job
	group *api.TaskGroup
}

func (s spec) path(suffix string) string { return "/v1/job/" + url.PathEscape(*s.job.ID) + suffix }

func (s spec) query() api.QueryOptions { return api.QueryOptions{Namespace: *s.job.Namespace} }

// capacityChecker asks Nomad's scheduler whether more copies of a group could be placed.
type capacityChecker struct {
	client       *client
	known        *knownNodes
	reservations reservations
}

// CheckCapacity implements driver.Driver.
func (c *capacityChecker) CheckCapacity(ctx context.Context, p driver.Placement) error {
	s, err := c.client.readSpec(ctx, p.Alloc.JobId)
	switch {
	case err != nil:
		return err
	case *s.job.Type == api.JobTypeSysbatch:
		// The work of a sysbatch alloc is not run again on another node.
	case p.Surge:
		_, err = c.surgeCapacity(ctx, s, 1, 0)
	default:
		err = c.checkReplacement(ctx, s, p.Alloc, 0)
	}
	if errors.Is(err, errPlanInconclusive) {
		return nil
	}
	return err
}

// errPlanInconclusive means that a plan cannot show whether a copy fits: the job is invalid with that count, or a quota still counts the old copy.
var errPlanInconclusive = errors.New("the plan is inconclusive")

var errIdentityCannotPlan = fmt.Errorf("%w, since this version of Nomad plans no job for a workload identity", errPlanInconclusive)

// uncheckedReason says why capacity cannot be checked, or is empty if it can.
func (c *capacityChecker) uncheckedReason(ctx context.Context) string {
	if !c.client.secret.isIdentity() {
		return ""
	}
	group := api.NewTaskGroup("none", 0).AddTask(api.NewTask("none", "exec"))
	job := &api.Job{ID: new("ebb-trial"), Namespace: new(api.DefaultNamespace), TaskGroups: []*api.TaskGroup{group}}
	if _, err := c.client.plan(ctx, spec{job, group}); errors.Is(err, errIdentityCannotPlan) {
		return "ebb does not check capacity or preemption, since this version of Nomad plans jobs only for an ACL token, and not for a workload identity"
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
func (c *client) plan(ctx context.Context, s spec) (*api.JobPlanResponse, error) {
	c.limiter.Reserve()
	plan, _, err := c.api.Jobs().Plan(s.job, false, c.writeOptionsFor(ctx, s))
	if err != nil && c.secret.isIdentity() && isTokenLookupFailure(err) {
		return nil, errIdentityCannotPlan
	} else if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok && response.StatusCode() != http.StatusForbidden && invalid(response) {
		return nil, fmt.Errorf("%w: %s", errPlanInconclusive, strings.Join(strings.Fields(response.Body()), " "))
	} else if err != nil {
		return nil, c.explain("plan the job, to check capacity", err)
	}
	plan.Annotations = cmp.Or(plan.Annotations, &api.PlanAnnotations{})
	return plan, nil
}

// surgeCapacity returns how many of the allocs can surge alongside a number of reserved copies. If none can, its error
// says why. Each alloc needs capacity for two copies: its extra copy and its replacement.
func (c *capacityChecker) surgeCapacity(ctx context.Context, s spec, allocs, reserved int) (fit int, err error) {
	plan, err := c.client.plan(ctx, s.withCount(*s.group.Count+2*allocs+reserved))
	if err != nil {
		return 0, err
	}
	failed, preempted := plan.FailedTGAllocs[*s.group.Name], plan.Annotations.PreemptedAllocs
	const twice = " (a surge on Nomad needs capacity for two copies)"
	switch {
	case len(preempted) > 0 && allocs > 1:
		return c.surgeCapacity(ctx, s, allocs/2, reserved)
	case len(preempted) > 0:
		return 0, driver.Displaces(c.describePreemption(preempted) + twice)
	case failed == nil:
		return allocs, nil
	}
	if fit := (2*allocs - failed.CoalescedFailures - 1) / 2; fit > 0 {
		return fit, nil
	}
	return 0, driver.NoCapacity(describeFailure(failed, nil) + twice)
}

// checkTrial says why a trial job's copies would not all be placed, or is nil.
func (c *capacityChecker) checkTrial(ctx context.Context, t trial) error {
	plan, err := c.client.plan(ctx, t.spec)
	if err != nil {
		return err
	}
	switch failed := plan.FailedTGAllocs[*t.group.Name]; {
	case len(plan.Annotations.PreemptedAllocs) > 0:
		return driver.Displaces(c.describePreemption(plan.Annotations.PreemptedAllocs))
	case failed == nil:
		return nil
	case len(failed.QuotaExhausted) > 0:
		return errPlanInconclusive
	default:
		return driver.NoCapacity(describeFailure(failed, t.constraintNames))
	}
}

// describePreemption names the jobs that a plan would preempt. The scheduler may choose others among equals.
func (c *capacityChecker) describePreemption(preempted []*api.AllocationListStub) string {
	names := map[string]bool{}
	for _, a := range preempted {
		names[a.Namespace+"/"+a.JobID+" on "+cmp.Or(c.known.get(a.NodeID).GetName(), a.NodeName, a.NodeID)] = true
	}
	return "by its priority it would displace " + words.List(slices.Sorted(maps.Keys(names)))
}

// invalid reports whether Nomad rejected the job as invalid. It checks the text, because Nomad answers 500 for a validation failure.
func invalid(response api.UnexpectedResponseError) bool {
	return response.StatusCode() == http.StatusBadRequest || strings.Contains(response.Body(), "error occurred") || strings.Contains(response.Body(), "errors occurred")
}

// describeFailure says why a plan placed nothing. constraintNames maps each constraint that ebb added to the job's own constraint behind it.
func describeFailure(failed *api.AllocationMetric, constraintNames map[string]string) string {
	var causes []string
	filtered := map[string]int{}
	for constraint, nodes := range failed.ConstraintFiltered {
		filtered[cmp.Or(constraintNames[constraint], constraint)] += nodes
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

// checkReplacement returns why old's replacement would not fit alongside a number of reserved copies, or nil if it would.
func (c *capacityChecker) checkReplacement(ctx context.Context, s spec, old *ebbv1.Alloc, reserved int) error {
	var copies []*alloc
	if s.hasCanaries() || len(s.distinctRules()) > 0 {
		if _, err := c.client.get(ctx, s.path("/allocations"), &copies, s.query()); err != nil {
			return err
		}
	}
	replacement, canaryFirst, err := c.replacementSpec(ctx, s, old, copies)
	if err != nil {
		return err
	}
	// The mirror's pin goes by the job's latest version, and the replacement may get an earlier one.
	for _, volume := range replacement.group.Volumes {
		if volume.Sticky {
			return driver.NoCapacity(fmt.Sprintf("its replacement would run version %d of the job, which has a sticky host volume; promote a version without one", *replacement.job.Version))
		}
	}
	others := slices.DeleteFunc(copies, func(a *alloc) bool { return a.ID == old.Id })
	try := func(s spec) error {
		t, err := c.trialOf(ctx, s, old, others, 1+reserved)
		if err != nil {
			return err
		}
		return c.checkTrial(ctx, t)
	}
	if canaryFirst {
		// Once one placement of a group has failed, the scheduler tries no other.
		if err := try(s); errors.Is(err, driver.ErrNoCapacity) {
			return driver.NoCapacity("Nomad would first try a canary of the job's latest version, and then place nothing: " + err.Error() + "; revert the job")
		} else if err != nil {
			return err
		}
	}
	return try(replacement)
}

func (s spec) hasCanaries() bool {
	return s.group.Update != nil && *cmp.Or(s.group.Update.Canary, new(int)) > 0
}

// replacementSpec returns the version of the job that old's replacement would run. While canaries are unpromoted, that is the last promoted
// version. canaryFirst is set if the latest version has no deployment yet, so that any evaluation would start one.
func (c *capacityChecker) replacementSpec(ctx context.Context, latest spec, old *ebbv1.Alloc, copies []*alloc) (_ spec, canaryFirst bool, _ error) {
	i := slices.IndexFunc(copies, func(a *alloc) bool { return a.ID == old.Id })
	if !latest.hasCanaries() || i < 0 || old.Canary || copies[i].JobVersion == *latest.job.Version {
		return latest, false, nil
	}
	var deployments []*api.Deployment
	if _, err := c.client.get(ctx, latest.path("/deployments"), &deployments, latest.query()); err != nil {
		return spec{}, false, err
	}
	version, canaryFirst := copies[i].JobVersion, true
	for _, deployment := range deployments {
		canaryFirst = canaryFirst && deployment.JobVersion != *latest.job.Version
		if state := deployment.TaskGroups[*latest.group.Name]; state != nil && (state.Promoted || state.DesiredCanaries == 0) {
			version = max(version, deployment.JobVersion)
		}
	}
	var history api.JobVersionsResponse
	if _, err := c.client.get(ctx, latest.path("/versions"), &history, latest.query()); err != nil {
		return spec{}, false, err
	}
	for _, job := range history.Versions {
		if group := job.LookupTaskGroup(*latest.group.Name); *job.Version == version && group != nil {
			return spec{job, group}, canaryFirst, nil
		}
	}
	// Nomad has forgotten that version, and falls back on the latest.
	return latest, false, nil
}

// reserveReplacement checks that old's replacement fits after the earlier reservations, and reserves capacity for it.
func (c *capacityChecker) reserveReplacement(ctx context.Context, old *ebbv1.Alloc) error {
	s, err := c.client.readSpec(ctx, old.JobId)
	if err != nil {
		return fmt.Errorf("check capacity: %w", err)
	}
	_, err = c.reserve(old.Id, s, 1, 1, func(reserved int) (int, error) { return 1, c.checkReplacement(ctx, s, old, reserved) })
	return err
}

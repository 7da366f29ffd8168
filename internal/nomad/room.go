package nomad

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/words"
)

// spec is a job in full, as it has to be for a plan, and one of its groups.
type spec struct {
	job   *api.Job
	group *api.TaskGroup
}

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

// Room implements cluster.Driver.
func (d *Driver) Room(ctx context.Context, p cluster.Placement) error {
	s, err := d.readSpec(ctx, p.Job.Id)
	if err == nil {
		_, err = d.plan(ctx, s, demand{allocs: 1, surge: p.Surge})
	}
	return err
}

// demand is allocs that are to be replaced.
type demand struct {
	allocs int
	// With surge, each needs a place for its extra copy and another for its replacement.
	surge bool
	// besides is places that have to be left for others.
	besides int
}

func (want demand) each() int {
	if want.surge {
		return 2
	}
	return 1
}

// plan asks the scheduler for how many of the allocs there is room. If for none, it says why.
func (d *Driver) plan(ctx context.Context, s spec, want demand) (int, error) {
	for _, volume := range s.group.Volumes {
		if volume.PerAlloc {
			return want.allocs, nil // Another copy would ask for a volume that does not exist.
		}
	}
	job, group, places := *s.job, *s.group, want.allocs*want.each()+want.besides
	group.Count, group.Scaling = new(*group.Count+places), nil
	job.TaskGroups = slices.Clone(job.TaskGroups)
	job.TaskGroups[slices.Index(job.TaskGroups, s.group)] = &group
	d.limiter.Reserve()
	plan, _, err := d.client.Jobs().Plan(&job, false, d.writingTo(ctx, s))
	if response, ok := errors.AsType[api.UnexpectedResponseError](err); ok && response.StatusCode() != http.StatusForbidden && invalid(response) {
		// Some jobs are not valid with another copy, and so cannot be judged.
		return want.allocs, nil
	} else if err != nil {
		return 0, d.explain("plan the job, to see whether there is room", err)
	}
	failed := plan.FailedTGAllocs[*group.Name]
	if failed == nil || !want.surge && heldByItself(failed) {
		return want.allocs, nil
	}
	if fit := (places - failed.CoalescedFailures - 1 - want.besides) / want.each(); fit > 0 {
		return fit, nil
	}
	if want.surge {
		return 0, cluster.NoRoom(shortOf(failed) + " (a surge on Nomad needs room for two copies)")
	}
	return 0, cluster.NoRoom(shortOf(failed))
}

// invalid goes by the words, since Nomad answers 500 for a job that fails validation.
func invalid(response api.UnexpectedResponseError) bool {
	return response.StatusCode() == http.StatusBadRequest || strings.Contains(response.Body(), "error occurred") || strings.Contains(response.Body(), "errors occurred")
}

// heldByItself reports whether the plan may have failed for something that the old copy gives up when it stops.
func heldByItself(failed *api.AllocationMetric) bool {
	for constraint := range failed.ConstraintFiltered {
		if strings.HasPrefix(constraint, "distinct_property") || strings.HasPrefix(constraint, "CSI volume") {
			return true
		}
	}
	return len(failed.QuotaExhausted) > 0
}

func shortOf(failed *api.AllocationMetric) string {
	var causes []string
	for _, dimension := range slices.Sorted(maps.Keys(failed.DimensionExhausted)) {
		causes = append(causes, fmt.Sprintf("%s is short on %s", dimension, words.Count(failed.DimensionExhausted[dimension], "node")))
	}
	for _, constraint := range slices.Sorted(maps.Keys(failed.ConstraintFiltered)) {
		causes = append(causes, fmt.Sprintf("%s rules out %s", constraint, words.Count(failed.ConstraintFiltered[constraint], "node")))
	}
	if len(causes) == 0 {
		return "no eligible node of its pool and datacenters takes it"
	}
	return words.List(causes)
}

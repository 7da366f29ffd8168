package nomad

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Nomad decides an alloc's health only once. An alloc that missed its healthy_deadline may have been
// serving ever since, so ebb checks it again by the job's own criteria.

const (
	recheckInterval = 2 * time.Second
	// rechecksPerProbe bounds the reads that rechecks cost, however many allocs were judged unhealthy.
	rechecksPerProbe = 5
	// minPassingTime is how long an unhealthy alloc must keep passing its rechecks, if its job's min_healthy_time is shorter.
	minPassingTime = 10 * time.Second
)

// recheckState tracks an alloc that Nomad marked unhealthy and whose main task still runs.
type recheckState struct {
	alloc *alloc
	// passingSince is zero unless every recheck since then has passed.
	checkedAt, passingSince time.Time
	healthy, uncheckable    bool
}

// recheckResult is the result of one recheck.
type recheckResult struct {
	allocID string
	// passing is set if the alloc's checks pass. uncheckable is set if its health depends on Consul checks, or is set manually.
	passing, uncheckable bool
	minHealthyTime       time.Duration
}

// applyHealth notes on an alloc's record whether it runs, and makes it healthy if it has passed its rechecks.
func (t *tracker) applyHealth(a *alloc, group traits, record *ebbv1.Alloc) {
	record.Running = a.unhealthy() && group.runs(a)
	if _, restarting := a.tasks(); record.State != ebbv1.AllocState_ALLOC_STATE_BAD || !record.Running || restarting {
		delete(t.rechecks, a.ID)
		return
	}
	s := t.rechecks[a.ID]
	if s == nil || restarts(a) != restarts(s.alloc) {
		s = &recheckState{}
		t.rechecks[a.ID] = s
	}
	if s.alloc = a; s.healthy {
		record.State, record.Running = ebbv1.AllocState_ALLOC_STATE_HEALTHY, false
	}
}

func restarts(a *alloc) (n uint64) {
	for _, task := range a.TaskStates {
		n += task.Restarts
	}
	return n
}

// dueForRecheck returns the ids of the allocs that have waited longest for a recheck.
func (t *tracker) dueForRecheck(now time.Time) []string {
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(t.rechecks)), func(id string) bool {
		return t.rechecks[id].uncheckable || now.Sub(t.rechecks[id].checkedAt) < recheckInterval
	})
	slices.SortStableFunc(ids, func(a, b string) int { return t.rechecks[a].checkedAt.Compare(t.rechecks[b].checkedAt) })
	return ids[:min(len(ids), rechecksPerProbe)]
}

// applyRechecks records the results, and reports the allocs whose health has changed.
func (t *tracker) applyRechecks(results []recheckResult, now time.Time) (r driver.Report) {
	for _, f := range results {
		s := t.rechecks[f.allocID]
		if s == nil {
			continue
		}
		if s.checkedAt, s.uncheckable = now, f.uncheckable; !f.passing {
			s.passingSince = time.Time{}
		} else if s.passingSince.IsZero() {
			s.passingSince = now
		}
		if healthy := f.passing && now.Sub(s.passingSince) >= max(f.minHealthyTime, minPassingTime); healthy != s.healthy {
			s.healthy = healthy
			r.Allocs = append(r.Allocs, t.allocRecord(s.alloc))
		}
	}
	return r
}

// healthChecker runs rechecks in the background, one batch at a time, because a Nomad client may be slow to answer.
type healthChecker struct {
	client *client
	group  *errgroup.Group
	// results has space for one batch. Its receiver clears busy.
	results chan []recheckResult
	busy    bool
}

// start rechecks the allocs, unless the previous batch is still running.
func (h *healthChecker) start(ctx context.Context, allocIDs []string) {
	if h.busy || len(allocIDs) == 0 {
		return
	}
	h.busy = true
	h.group.Go(func() error {
		var results []recheckResult
		for _, id := range allocIDs {
			results = append(results, h.recheck(ctx, id))
		}
		if ctx.Err() == nil {
			h.results <- results
		}
		return ctx.Err()
	})
}

// recheck checks one alloc's health. An alloc that cannot be read counts as failing.
func (h *healthChecker) recheck(ctx context.Context, allocID string) recheckResult {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	found := recheckResult{allocID: allocID}
	a, group, err := h.client.readAlloc(ctx, allocID)
	if err != nil || group.Migrate == nil {
		found.uncheckable = err == nil
		return found
	}
	checks, checkable := checksOf(group)
	if found.uncheckable = !checkable; !checkable || !tasksRun(a, group) {
		return found
	}
	found.minHealthyTime = *cmp.Or(group.Migrate.MinHealthyTime, new(time.Duration))
	var results api.AllocCheckStatuses
	if checks > 0 {
		if _, err := h.client.get(ctx, "/v1/client/allocation/"+url.PathEscape(allocID)+"/checks", &results, api.QueryOptions{Namespace: a.Namespace}); err != nil {
			return found
		}
	}
	fails := func(result api.AllocCheckStatus) bool {
		return result.Mode != "readiness" && result.Status != "success"
	}
	found.passing = len(results) >= checks && !slices.ContainsFunc(slices.Collect(maps.Values(results)), fails)
	return found
}

// checksOf counts the checks that a group's health depends on. ebb can read them only if Nomad runs them itself.
func checksOf(group *api.TaskGroup) (checks int, checkable bool) {
	modes := []string{*cmp.Or(group.Migrate.HealthCheck, new("checks"))}
	if group.Update != nil {
		modes = append(modes, *cmp.Or(group.Update.HealthCheck, new("checks")))
	}
	if slices.Contains(modes, "manual") || !slices.Contains(modes, "checks") {
		return 0, !slices.Contains(modes, "manual")
	}
	services := slices.Clone(group.Services)
	for _, t := range group.Tasks {
		services = append(services, t.Services...)
	}
	for _, service := range services {
		if len(service.Checks) > 0 && service.Provider != "nomad" {
			return 0, false
		}
		checks += len(service.Checks)
	}
	return checks, true
}

// tasksRun reports whether every main task and sidecar is running.
func tasksRun(a *api.Allocation, group *api.TaskGroup) bool {
	return !slices.ContainsFunc(group.Tasks, func(t *api.Task) bool {
		state := a.TaskStates[t.Name]
		return (t.Lifecycle == nil || t.Lifecycle.Sidecar) && (state == nil || state.State != "running")
	})
}

package nomad

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Nomad judges an alloc's health once. One that missed its healthy deadline may have served ever since,
// so ebb checks it again, by its job's own criteria.

const (
	recheckInterval = 2 * time.Second
	// rechecksPerProbe bounds the reads that rechecks cost, however many allocs were judged unhealthy.
	rechecksPerProbe = 5
	// leastProof is how long an alloc that failed once has to pass, if its job's min_healthy_time is shorter.
	leastProof = 10 * time.Second
)

// suspect is an alloc that was judged unhealthy, and whose main task runs.
type suspect struct {
	alloc *alloc
	// passingSince is zero unless every recheck since then has passed.
	checkedAt, passingSince time.Time
	healthy, unknowable     bool
}

// finding is the result of one recheck.
type finding struct {
	allocID string
	// unknowable is set if its health depends on Consul or on a person.
	passing, unknowable bool
	minHealthyTime      time.Duration
}

// assess notes on an alloc's record whether it runs, and makes it healthy if it has passed its rechecks.
func (t *tracker) assess(a *alloc, group traits, record *ebbv1.Alloc) {
	record.Running = a.unwell() && group.runs(a)
	if _, restarting := a.tasks(); record.State != ebbv1.AllocState_ALLOC_STATE_BAD || !record.Running || restarting {
		delete(t.suspects, a.ID)
		return
	}
	s := t.suspects[a.ID]
	if s == nil || restarts(a) != restarts(s.alloc) {
		s = &suspect{}
		t.suspects[a.ID] = s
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

// dueForRecheck is the ids of the suspects that have waited longest.
func (t *tracker) dueForRecheck(now time.Time) []string {
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(t.suspects)), func(id string) bool {
		return t.suspects[id].unknowable || now.Sub(t.suspects[id].checkedAt) < recheckInterval
	})
	slices.SortStableFunc(ids, func(a, b string) int { return t.suspects[a].checkedAt.Compare(t.suspects[b].checkedAt) })
	return ids[:min(len(ids), rechecksPerProbe)]
}

// rechecked reports the allocs whose health the findings change.
func (t *tracker) rechecked(findings []finding, now time.Time) (r driver.Report) {
	for _, f := range findings {
		s := t.suspects[f.allocID]
		if s == nil {
			continue
		}
		if s.checkedAt, s.unknowable = now, f.unknowable; !f.passing {
			s.passingSince = time.Time{}
		} else if s.passingSince.IsZero() {
			s.passingSince = now
		}
		if healthy := f.passing && now.Sub(s.passingSince) >= max(f.minHealthyTime, leastProof); healthy != s.healthy {
			s.healthy = healthy
			r.Allocs = append(r.Allocs, t.allocRecord(s.alloc))
		}
	}
	return r
}

// rechecks joins the watch to the goroutine that makes them, since a client may be slow to answer.
type rechecks struct {
	asked chan []string
	found chan []finding
}

func newRechecks() rechecks { return rechecks{make(chan []string), make(chan []finding)} }

// ask does nothing while the last rechecks are under way.
func (c rechecks) ask(allocIDs []string) {
	if len(allocIDs) > 0 {
		select {
		case c.asked <- allocIDs:
		default:
		}
	}
}

func (d *Driver) keepRechecking(ctx context.Context, c rechecks) error {
	for {
		var findings []finding
		select {
		case allocIDs := <-c.asked:
			for _, id := range allocIDs {
				findings = append(findings, d.recheck(ctx, id))
			}
		case <-ctx.Done():
			return ctx.Err()
		}
		select {
		case c.found <- findings:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// recheck takes an alloc that cannot be read for one that fails.
func (d *Driver) recheck(ctx context.Context, allocID string) finding {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	found := finding{allocID: allocID}
	a, group, err := d.readAlloc(ctx, allocID)
	if err != nil || group.Migrate == nil {
		found.unknowable = err == nil
		return found
	}
	checks, knowable := checksOf(group)
	if found.unknowable = !knowable; !knowable || !tasksRun(a, group) {
		return found
	}
	found.minHealthyTime = *cmp.Or(group.Migrate.MinHealthyTime, new(time.Duration))
	var results api.AllocCheckStatuses
	if checks > 0 {
		if _, err := d.get(ctx, "/v1/client/allocation/"+url.PathEscape(allocID)+"/checks", &results, api.QueryOptions{Namespace: a.Namespace}); err != nil {
			return found
		}
	}
	fails := func(result api.AllocCheckStatus) bool {
		return result.Mode != "readiness" && result.Status != "success"
	}
	found.passing = len(results) >= checks && !slices.ContainsFunc(slices.Collect(maps.Values(results)), fails)
	return found
}

// checksOf counts the checks that a group's health depends on. They are knowable if Nomad runs them itself.
func checksOf(group *api.TaskGroup) (checks int, knowable bool) {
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

package sim

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// CheckCapacity implements cluster.Driver.
func (c *Cluster) CheckCapacity(_ context.Context, p driver.Placement) error {
	return c.call(Plan, func() error {
		if j := c.jobNames[p.Job.Id]; j != nil {
			_, err := c.fit(j, 1, p.Surge)
			return err
		}
		return nil
	})
}

// fit is for how many of so many allocs there is room. If for none, it says why.
func (c *Cluster) fit(j *job, allocs int, surge bool) (int, error) {
	each := 1
	if surge && !j.Releases {
		each = 2
	}
	if j.IgnoresCordon && !surge {
		return allocs, nil
	}
	if j.PinnedBy != "" {
		return 0, driver.NoCapacity("it is pinned to its node")
	}
	if n := (c.places(j, allocs*each+j.unplaced) - j.unplaced) / each; n > 0 {
		return n, nil
	}
	if victim := c.victimOf(j); victim != nil && !surge {
		return 0, driver.Displaces("it would displace " + victim.job.Name)
	}
	return 0, driver.NoCapacity("no node in service has a place for it")
}

// AddCopies implements cluster.Driver.
func (c *Cluster) AddCopies(_ context.Context, surge *ebbv1.Surge, checkRoom bool) (added driver.Added, err error) {
	err = c.call(Surge, func() error {
		j := c.jobNames[surge.JobId]
		if j == nil || j.version() != surge.JobVersion && j.raisedBy != surge.Id {
			return driver.ErrJobChanged
		}
		add := c.raise
		if j.Releases {
			add = c.release
		}
		covered, err := add(j, surge, checkRoom)
		added = driver.Added{JobVersion: j.version(), Covered: covered}
		return err
	})
	return added, err
}

func (c *Cluster) raise(j *job, surge *ebbv1.Surge, checkRoom bool) (ids []string, err error) {
	for _, a := range state.Covered(surge) {
		ids = append(ids, a.Id)
	}
	if fit := len(ids); j.raisedBy != surge.Id {
		if checkRoom {
			if fit, err = c.fit(j, fit, true); err != nil {
				return nil, err
			}
		}
		j.raised, j.raisedBy, j.edits = fit, surge.Id, j.edits+1
		c.rescale(j)
	}
	return ids[:min(len(ids), j.raised)], nil
}

func (c *Cluster) release(j *job, surge *ebbv1.Surge, checkRoom bool) (ids []string, err error) {
	for _, entry := range state.Covered(surge) {
		a := c.allocs[entry.Id]
		if a == nil || a.state == ebbv1.AllocState_ALLOC_STATE_STOPPING {
			continue
		}
		if !a.released && checkRoom {
			if _, err = c.fit(j, 1, true); err != nil {
				continue
			}
		}
		if ids = append(ids, a.id); !a.released {
			a.released = true
			c.start(c.place(j, nil))
		}
	}
	if len(ids) == 0 {
		return nil, cmp.Or(err, errors.New("they are gone already"))
	}
	return ids, nil
}

// UndoSurge implements cluster.Driver.
func (c *Cluster) UndoSurge(_ context.Context, surge *ebbv1.Surge) error {
	return c.call(Surge, func() error {
		j := c.jobNames[surge.JobId]
		if j == nil {
			return nil
		}
		changed := j.raisedBy == surge.Id
		if changed {
			j.raised, j.raisedBy, j.edits = 0, 0, j.edits+1
		}
		for _, entry := range surge.Allocs {
			if a := c.allocs[entry.Id]; a != nil && a.released {
				a.released, changed = false, true
			}
		}
		if changed {
			c.rescale(j)
		}
		return nil
	})
}

func (j *job) version() string {
	if j.Surge == 0 {
		return ""
	}
	return strconv.Itoa(j.edits)
}

// rescale starts or stops copies to match the count. Like Nomad, it stops those with the highest
// numbers, whatever their health; for a job that releases, like a ReplicaSet, the unhealthy ones first.
func (c *Cluster) rescale(j *job) {
	c.publish(driver.Report{Jobs: []*ebbv1.Job{j.record()}})
	live := slices.DeleteFunc(slices.Clone(j.allocs), func(a *alloc) bool { return !a.counts() })
	rank := func(a *alloc) int {
		if j.Releases && a.state != ebbv1.AllocState_ALLOC_STATE_HEALTHY {
			return math.MaxInt
		}
		return a.number
	}
	slices.SortStableFunc(live, func(a, b *alloc) int { return cmp.Compare(rank(a), rank(b)) })
	count := j.Count + j.raised
	j.unplaced = 0
	for _, a := range live[min(count, len(live)):] {
		c.stop(a, false, false)
	}
	for range count - len(live) {
		c.start(c.place(j, nil))
	}
	c.wakeOperator(j)
}

// Extra is how many copies a job has been given beyond its own count.
func (c *Cluster) Extra(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.jobNames[name]
	if j == nil {
		return 0
	}
	n := j.raised
	for _, a := range j.allocs {
		if a.released && a.state != ebbv1.AllocState_ALLOC_STATE_STOPPING {
			n++
		}
	}
	return n
}

package sim

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// CheckCapacity implements driver.Driver.
func (c *Cluster) CheckCapacity(_ context.Context, p driver.Placement) error {
	return c.call(Plan, func() error {
		if j := c.inv.jobNames[p.Job.Id]; j != nil {
			_, err := c.scheduler.placer.fit(j, 1, p.Surge)
			return err
		}
		return nil
	})
}

// AddCopies implements driver.Driver.
func (c *Cluster) AddCopies(_ context.Context, surge *ebbv1.Surge, checkCapacity bool) (added driver.Added, err error) {
	err = c.call(Surge, func() error {
		j := c.inv.jobNames[surge.JobId]
		if j == nil || j.version() != surge.JobVersion && j.raisedBy != surge.Id {
			return driver.ErrJobChanged
		}
		add := c.scheduler.raise
		if j.Releases {
			add = c.scheduler.release
		}
		covered, err := add(j, surge, checkCapacity)
		added = driver.Added{JobVersion: j.version(), Covered: covered}
		return err
	})
	return added, err
}

func (s *scheduler) raise(j *job, surge *ebbv1.Surge, checkCapacity bool) (ids []string, err error) {
	ids = driver.CoveredIDs(surge)
	if fit := len(ids); j.raisedBy != surge.Id {
		if checkCapacity {
			if fit, err = s.placer.fit(j, fit, true); err != nil {
				return nil, err
			}
		}
		j.raised, j.raisedBy, j.edits = fit, surge.Id, j.edits+1
		s.rescale(j)
	}
	return ids[:min(len(ids), j.raised)], nil
}

func (s *scheduler) release(j *job, surge *ebbv1.Surge, checkCapacity bool) (ids []string, err error) {
	for _, entry := range state.Covered(surge) {
		a := s.inv.allocs[entry.Id]
		if a == nil || a.state == ebbv1.AllocState_ALLOC_STATE_STOPPING {
			continue
		}
		if !a.released && checkCapacity {
			if _, err = s.placer.fit(j, 1, true); err != nil {
				continue
			}
		}
		if ids = append(ids, a.id); !a.released {
			a.released = true
			s.start(s.place(j, nil))
		}
	}
	if len(ids) == 0 {
		return nil, cmp.Or(err, errors.New("they are gone already"))
	}
	return ids, nil
}

// UndoSurge implements driver.Driver.
func (c *Cluster) UndoSurge(_ context.Context, surge *ebbv1.Surge) error {
	return c.call(Surge, func() error {
		j := c.inv.jobNames[surge.JobId]
		if j == nil {
			return nil
		}
		changed := j.raisedBy == surge.Id
		if changed {
			j.raised, j.raisedBy, j.edits = 0, 0, j.edits+1
		}
		for _, entry := range surge.Allocs {
			if a := c.inv.allocs[entry.Id]; a != nil && a.released {
				a.released, changed = false, true
			}
		}
		if changed {
			c.scheduler.rescale(j)
		}
		return nil
	})
}

// rescale starts or stops copies to match the count. Like Nomad, it stops the highest numbers first, whatever their
// health. If the job has Releases, it stops unhealthy copies first, like a ReplicaSet.
func (s *scheduler) rescale(j *job) {
	s.feed.publish(driver.Report{Jobs: []*ebbv1.Job{j.record()}})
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
		s.stop(a, false, false)
	}
	for range count - len(live) {
		s.start(s.place(j, nil))
	}
	s.wakeOperator(j)
}

// Extra is how many copies a job has been given beyond its own count.
func (c *controls) Extra(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.inv.jobNames[name]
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

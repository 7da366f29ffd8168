package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Budget is a limit that the cluster itself puts on stops, as a PodDisruptionBudget does.
type Budget struct {
	Name string
	// Jobs names the jobs whose copies it selects. With PrimaryOnly, it selects only copy 0 of each.
	Jobs        []string
	PrimaryOnly bool
	// MinAvailable is how many of the selected copies have to stay healthy.
	MinAvailable int
	// MaxUnavailable, if set, replaces MinAvailable. As on Kubernetes, it is subtracted from the jobs' desired counts.
	MaxUnavailable *int
}

type budget struct {
	Budget
	// published is the last record that was reported, without its version.
	published *ebbv1.Budget
	version   int
}

// SetBudget adds a budget, or changes the limits of the one with that name.
func (c *controls) SetBudget(spec Budget) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.budgets.set(spec)
	c.feed.wakeWatch()
}

// budgetController keeps the budgets' status up to date and enforces them, as Kubernetes does.
type budgetController struct {
	inv  *inventory
	feed *feed
	all  []*budget
}

func (c *budgetController) set(spec Budget) {
	if i := slices.IndexFunc(c.all, func(b *budget) bool { return b.Name == spec.Name }); i >= 0 {
		c.all[i].MinAvailable, c.all[i].MaxUnavailable = spec.MinAvailable, spec.MaxUnavailable
		return
	}
	c.all = append(c.all, &budget{Budget: spec})
	for _, j := range c.inv.jobs {
		if c.attach(j); slices.Contains(spec.Jobs, j.Name) {
			for _, a := range j.allocs {
				c.feed.publish(driver.Report{Allocs: []*ebbv1.Alloc{a.record()}})
			}
		}
	}
}

func (c *budgetController) attach(j *job) {
	j.budgets = nil
	for _, b := range c.all {
		if slices.Contains(b.Jobs, j.Name) {
			j.budgets = append(j.budgets, b)
		}
	}
}

func (b *budget) selects(a *alloc) bool { return !b.PrimaryOnly || a.number == 0 }

func (a *alloc) budgets() (selecting []*budget) {
	for _, b := range a.job.budgets {
		if b.selects(a) {
			selecting = append(selecting, b)
		}
	}
	return selecting
}

// status counts as the disruption controller does. With MinAvailable it expects the copies that exist,
// including those that are stopping or have no node.
func (c *budgetController) status(b *budget) *ebbv1.Budget {
	existing, wanted, healthy := 0, 0, 0
	for _, name := range b.Jobs {
		j := c.inv.jobNames[name]
		if j == nil {
			continue
		}
		if wanted += j.Count + j.raised; !b.PrimaryOnly {
			existing += j.unplaced
		} else if j.unplaced > 0 && !j.hasCopy(0) {
			existing++
		}
		for _, a := range j.allocs {
			if !b.selects(a) {
				continue
			}
			if existing++; a.state == ebbv1.AllocState_ALLOC_STATE_HEALTHY {
				healthy++
			}
		}
	}
	count, minHealthy := existing, b.MinAvailable
	if b.MaxUnavailable != nil {
		count, minHealthy = wanted, max(wanted-*b.MaxUnavailable, 0)
	}
	return &ebbv1.Budget{
		Id: b.Name, Name: b.Name, Count: uint32(count), MinHealthy: uint32(minHealthy), Open: healthy > minHealthy, Relative: b.MaxUnavailable != nil,
	}
}

func (b *budget) record() *ebbv1.Budget {
	record := proto.CloneOf(b.published)
	record.Version = strconv.Itoa(b.version)
	return record
}

// publishChanges reports the budgets that have changed. As on Kubernetes, a budget's report follows those of its allocs.
func (c *budgetController) publishChanges() {
	for _, b := range c.all {
		if status := c.status(b); !proto.Equal(status, b.published) {
			b.published, b.version = status, b.version+1
			c.feed.publish(driver.Report{Budgets: []*ebbv1.Budget{b.record()}})
		}
	}
}

const severalBudgets = "is under several budgets, so the cluster will not stop it"

// checkStop returns the error with which the cluster refuses an unforced stop of a, or nil.
func (c *budgetController) checkStop(a *alloc) error {
	switch budgets := a.budgets(); {
	case len(budgets) > 1:
		return driver.Because(errors.New("it "+severalBudgets), driver.ErrHeld, driver.ErrRefused)
	case len(budgets) == 0 || a.state != ebbv1.AllocState_ALLOC_STATE_HEALTHY || c.status(budgets[0]).Open:
		return nil
	default:
		answer := fmt.Sprintf("the budget %s allows no disruption", budgets[0].Name)
		return driver.Because(errors.New(answer), driver.ErrHeld, driver.LaterError{Answer: answer, After: a.job.RetryAfter})
	}
}

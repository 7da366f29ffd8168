package nomad

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
)

const (
	// reservationTTL ends a claim whose placement the watch does not show.
	reservationTTL = 5 * time.Second
	// maxReservationWait bounds the time between the bridge's clearing of a call and its effect.
	maxReservationWait = time.Second
	// maxReservedCopies keeps a plan cheap.
	maxReservedCopies = 200
)

var errCapacityContended = driver.Because(errors.New("room is scarce, and other replacements are being placed"), driver.ErrUnreachable)

// reservations is the placements that ebb is bringing about, and that the scheduler has yet to make.
// A plan reserves nothing, so two jobs that asked at once would both be promised the last place.
type reservations struct {
	mu sync.Mutex
	// open goes by the alloc that is being stopped, or by the group that is being scaled.
	open map[string]*reservation
}

type reservation struct {
	size   size
	copies int
	ended  chan struct{}
}

// size is what one copy of a group asks for.
type size struct {
	cpu, memory, disk int
	// special is set if it asks for whole cores or devices, which do not compare with the rest.
	special bool
}

func sizeOf(group *api.TaskGroup) (s size) {
	if disk := group.EphemeralDisk; disk != nil && disk.SizeMB != nil {
		s.disk = *disk.SizeMB
	}
	for _, t := range group.Tasks {
		if r := t.Resources; r != nil && r.CPU != nil && r.MemoryMB != nil {
			s.cpu, s.memory = s.cpu+*r.CPU, s.memory+*r.MemoryMB
			s.special = s.special || r.Cores != nil && *r.Cores > 0 || len(r.Devices) > 0
		}
	}
	return size{max(s.cpu, 1), max(s.memory, 1), max(s.disk, 1), s.special}
}

// slotsTakenBy is the most places for copies of this size that other claims can take. Above maxReservedCopies, it is not known.
func (s size) slotsTakenBy(others []*reservation) (slots int) {
	times := func(other, own int) int { return (other + own - 1) / own }
	for _, c := range others {
		if s.special || c.size.special {
			return maxReservedCopies + 1
		}
		slots += c.copies * max(times(c.size.cpu, s.cpu), times(c.size.memory, s.memory), times(c.size.disk, s.disk))
	}
	return slots
}

// add opens a claim, and returns those before it.
func (x *reservations) add(key string, s size, copies int) []*reservation {
	x.end(key, nil)
	x.mu.Lock()
	defer x.mu.Unlock()
	ahead, c := slices.Collect(maps.Values(x.open)), &reservation{s, copies, make(chan struct{})}
	x.open[key] = c
	time.AfterFunc(reservationTTL, func() { x.end(key, c) })
	return ahead
}

// end ends the claim under a key: any, or only this one.
func (x *reservations) end(key string, only *reservation) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if c := x.open[key]; c != nil && (only == nil || c == only) {
		close(c.ended)
		delete(x.open, key)
	}
}

// observe ends the claim that an alloc's event shows the scheduler to have dealt with.
// The same plan stops an alloc and places its replacement.
func (x *reservations) observe(a *alloc) {
	if a.DesiredStatus != api.AllocDesiredStatusRun {
		x.end(a.ID, nil)
	} else if a.ClientStatus == api.AllocClientStatusPending {
		x.end(a.job().groupID(a.TaskGroup), nil)
	}
}

// reserve asks for how many of so many allocs there is room, each with so many places, counting the claims before it.
// Where there is room for those too, nobody waits. Its errors are all of calls that had no effect, and leave no claim.
func (c *capacityChecker) reserve(ctx context.Context, key string, s spec, allocs, each int, ask func(reserved int) (int, error)) (fit int, err error) {
	defer func() {
		if err != nil {
			c.reservations.end(key, nil)
		}
	}()
	own := sizeOf(s.group)
	ahead := c.reservations.add(key, own, allocs*each)
	// A trial does not know how many more copies a value takes, only whether it takes one.
	shared := slices.ContainsFunc(s.distinctRules(), func(rule distinctRule) bool { return rule.limit > 1 })
	if reserved := own.slotsTakenBy(ahead); reserved > 0 && reserved <= maxReservedCopies && !shared {
		if fit, err := ask(reserved); err == nil && fit == allocs {
			return fit, nil
		}
	}
	timeout := time.After(maxReservationWait)
	for _, earlier := range ahead {
		select {
		case <-earlier.ended:
		case <-timeout:
			return 0, errCapacityContended
		}
	}
	if fit, err = ask(0); errors.Is(err, errPlanInconclusive) {
		return allocs, nil
	}
	return fit, noEffect(err)
}

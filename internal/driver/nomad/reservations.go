package nomad

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
)

const (
	// reservationTTL ends a reservation whose placement never shows in the watch.
	reservationTTL = 5 * time.Second
	// maxReservationWait limits the wait for earlier reservations, so that a call takes effect soon after the bridge has approved it.
	maxReservationWait = time.Second
	// maxReservedCopies limits how many copies are added to a plan to stand in for other reservations, so that the plan stays cheap.
	maxReservedCopies = 200
)

var errCapacityContended = driver.Because(errors.New("capacity is scarce, and other replacements are being placed"), driver.ErrUnreachable)

// reservations tracks the placements that ebb has caused and the scheduler has not made yet. A Nomad plan reserves nothing, so
// without this two jobs that asked at the same time would both be promised the last free capacity.
type reservations struct {
	mu sync.Mutex
	// open is keyed by the id of the alloc that is being stopped, or of the group that is being scaled.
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
	// special is set if the group asks for reserved cores or devices, which cannot be compared with CPU, memory and disk.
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

// slotsTakenBy returns how many copies of this size the other reservations could keep from fitting. A result above maxReservedCopies means unknown.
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

// add opens a reservation, replacing any with the same key, and returns the others that are still open.
func (x *reservations) add(key string, s size, copies int) []*reservation {
	x.end(key, nil)
	x.mu.Lock()
	defer x.mu.Unlock()
	ahead, c := slices.Collect(maps.Values(x.open)), &reservation{s, copies, make(chan struct{})}
	x.open[key] = c
	time.AfterFunc(reservationTTL, func() { x.end(key, c) })
	return ahead
}

// end ends the reservation with this key. If only is not nil, any other reservation under that key is left open.
func (x *reservations) end(key string, only *reservation) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if c := x.open[key]; c != nil && (only == nil || c == only) {
		close(c.ended)
		delete(x.open, key)
	}
}

// observe ends a reservation once an alloc's event shows that the scheduler has acted on it. The
// scheduler stops an alloc and places its replacement in the same plan.
func (x *reservations) observe(a *alloc) {
	if a.DesiredStatus != api.AllocDesiredStatusRun {
		x.end(a.ID, nil)
	} else if a.ClientStatus == api.AllocClientStatusPending {
		x.end(a.job().groupID(a.TaskGroup), nil)
	}
}

// reserve reserves capacity for allocs that need each copies apiece, and returns how many of the allocs fit. It waits for earlier reservations
// to end only if there is not capacity for them too. On an error, the cluster is unchanged and no reservation remains.
func (c *capacityChecker) reserve(key string, s spec, allocs, each int, ask func(reserved int) (int, error)) (fit int, err error) {
	defer func() {
		if err != nil {
			c.reservations.end(key, nil)
		}
	}()
	own := sizeOf(s.group)
	ahead := c.reservations.add(key, own, allocs*each)
	// A trial shows whether one more copy fits under a distinct_property limit, but not whether several do.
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

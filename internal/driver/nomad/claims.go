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
	// claimLife ends a claim whose placement the watch does not show.
	claimLife = 5 * time.Second
	// turnWait bounds the time between the bridge's clearing of a call and its effect.
	turnWait = time.Second
	// maxBesides keeps a plan cheap.
	maxBesides = 200
)

var errTurn = driver.Because(errors.New("room is scarce, and other replacements are being placed"), driver.ErrUnreachable)

// claims is the placements that ebb is bringing about, and that the scheduler has yet to make.
// A plan reserves nothing, so two jobs that asked at once would both be promised the last place.
type claims struct {
	mu sync.Mutex
	// open goes by the alloc that is being stopped, or by the group that is being scaled.
	open map[string]*claim
}

type claim struct {
	size   size
	copies int
	over   chan struct{}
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

// displaced is the most places for copies of this size that other claims can take. Above maxBesides, it is not known.
func (s size) displaced(others []*claim) (places int) {
	times := func(other, own int) int { return (other + own - 1) / own }
	for _, c := range others {
		if s.special || c.size.special {
			return maxBesides + 1
		}
		places += c.copies * max(times(c.size.cpu, s.cpu), times(c.size.memory, s.memory), times(c.size.disk, s.disk))
	}
	return places
}

// add opens a claim, and returns those before it.
func (x *claims) add(key string, s size, copies int) []*claim {
	x.end(key, nil)
	x.mu.Lock()
	defer x.mu.Unlock()
	ahead, c := slices.Collect(maps.Values(x.open)), &claim{s, copies, make(chan struct{})}
	if x.open == nil {
		x.open = map[string]*claim{}
	}
	x.open[key] = c
	time.AfterFunc(claimLife, func() { x.end(key, c) })
	return ahead
}

// end ends the claim under a key: any, or only this one.
func (x *claims) end(key string, only *claim) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if c := x.open[key]; c != nil && (only == nil || c == only) {
		close(c.over)
		delete(x.open, key)
	}
}

// see ends the claim that an alloc's event shows the scheduler to have dealt with.
// The same plan stops an alloc and places its replacement.
func (x *claims) see(a *alloc) {
	if a.DesiredStatus != api.AllocDesiredStatusRun {
		x.end(a.ID, nil)
	} else if a.ClientStatus == api.AllocClientStatusPending {
		x.end(a.job().groupID(a.TaskGroup), nil)
	}
}

// claimRoom asks for how many of so many allocs there is room, each with so many places, counting the claims before it.
// Where there is room for those too, nobody waits. Its errors are all of calls that had no effect, and leave no claim.
func (d *Driver) claimRoom(ctx context.Context, key string, s spec, allocs, each int, ask func(besides int) (int, error)) (fit int, err error) {
	defer func() {
		if err != nil {
			d.claims.end(key, nil)
		}
	}()
	own := sizeOf(s.group)
	ahead := d.claims.add(key, own, allocs*each)
	// A trial does not know how many more copies a value takes, only whether it takes one.
	shared := slices.ContainsFunc(s.distinctions(), func(rule distinction) bool { return rule.limit > 1 })
	if besides := own.displaced(ahead); besides > 0 && besides <= maxBesides && !shared {
		if fit, err := ask(besides); err == nil && fit == allocs {
			return fit, nil
		}
	}
	patience := time.After(turnWait)
	for _, c := range ahead {
		select {
		case <-c.over:
		case <-patience:
			return 0, errTurn
		}
	}
	if fit, err = ask(0); errors.Is(err, errCannotJudge) {
		return allocs, nil
	}
	return fit, harmless(err)
}

// harmless marks the error of a read, which cannot have changed anything.
func harmless(err error) error {
	if err == nil {
		return nil
	}
	return driver.Because(err, driver.ErrUnreachable)
}

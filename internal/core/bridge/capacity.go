package bridge

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// recheckInterval is the wait after a capacity check that found none. It limits the load on the cluster, however many allocs wait.
const recheckInterval = 250 * time.Millisecond

// capacity asks the cluster again about the allocs that the mirror shows as unplaceable, one at a time and in turn.
type capacity struct {
	*mirrorWriter
	moves     *moves
	queue     queue
	checking  bool
	notBefore time.Time
}

func (*capacity) tick() {}

// markUnplaceable records why there is no capacity for an alloc's replacement. Its move is then withdrawn, and uses no budget while it waits.
func (c *capacity) markUnplaceable(allocID string, why error) {
	if a := c.Mirror.Alloc(allocID); !state.Terminating(a) {
		c.setReason(a, words.Clip(why.Error(), maxDetail), errors.Is(why, driver.ErrNotRecreated))
		c.queue.push(allocID)
		c.moves.reconsider(a)
	}
}

func (c *capacity) setReason(a *ebbv1.Alloc, why string, notRecreated bool) {
	if a != nil && a.NoRoom != why {
		a = proto.CloneOf(a)
		a.NoRoom, a.NotRecreated = why, notRecreated
		c.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
	}
}

func (c *capacity) next() *Call {
	for !c.checking && !c.Now.Before(c.notBefore) {
		allocID, ok := c.queue.pop()
		if !ok {
			break
		}
		a := c.Mirror.Alloc(allocID)
		if a != nil && rules.Unplaceable(c.Snapshot, a) {
			return c.check(a)
		}
		c.setReason(a, "", false)
	}
	return nil
}

func (c *capacity) check(a *ebbv1.Alloc) *Call {
	c.checking = true
	surge := rules.WillSurge(c.Snapshot, a) && rules.HealthOf(c.Snapshot, a) == rules.Healthy && c.State.Surges.Of(a.JobId).GetRaisedTo() == 0
	p := driver.Placement{Alloc: a, Job: c.Mirror.Job(a.JobId), Surge: surge}
	holds := driver.ErrDisplaces
	if rules.NeedsCapacity(c.Snapshot, a) {
		holds = driver.ErrNoCapacity
	}
	return &Call{
		What: "room", NodeID: a.NodeId, AllocID: a.Id,
		do: func(ctx context.Context, drv driver.Driver) error { return drv.CheckCapacity(ctx, p) },
		done: func(err error) {
			if c.checking = false; errors.Is(err, holds) {
				c.notBefore = c.Now.Add(recheckInterval)
				c.markUnplaceable(a.Id, err)
			} else {
				// The next stop checks capacity again, and reports any other error.
				c.setReason(c.Mirror.Alloc(a.Id), "", false)
			}
		},
	}
}

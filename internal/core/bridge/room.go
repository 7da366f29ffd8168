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

// lookInterval is the rest after a look for room that found none. So however many allocs wait, the cluster is asked little.
const lookInterval = 250 * time.Millisecond

// cramped is the allocs that the mirror shows to have no room. They are asked about one at a time, in turn.
type cramped struct {
	queue
	looking   bool
	notBefore time.Time
}

// cramp notes why an alloc's replacement has no room. Its move is withdrawn, and so holds no budget meanwhile.
func (b *Bridge) cramp(allocID string, why error) {
	if a := b.Mirror.Alloc(allocID); !state.Terminating(a) {
		b.setNoRoom(a, words.Clip(why.Error(), maxDetail), errors.Is(why, driver.ErrNotRecreated))
		b.cramped.push(allocID)
		b.reconsider(a)
	}
}

func (b *Bridge) setNoRoom(a *ebbv1.Alloc, why string, notRecreated bool) {
	if a != nil && a.NoRoom != why {
		a = proto.CloneOf(a)
		a.NoRoom, a.NotRecreated = why, notRecreated
		b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
	}
}

func (b *Bridge) nextLookForRoom() (Call, bool) {
	for !b.cramped.looking && !b.Now.Before(b.cramped.notBefore) {
		allocID, ok := b.cramped.pop()
		if !ok {
			break
		}
		a := b.Mirror.Alloc(allocID)
		if a != nil && rules.Unplaceable(b.Snapshot, a) {
			return b.lookForRoom(a), true
		}
		b.setNoRoom(a, "", false)
	}
	return Call{}, false
}

func (b *Bridge) lookForRoom(a *ebbv1.Alloc) Call {
	b.cramped.looking = true
	surge := rules.WillSurge(b.Snapshot, a) && rules.HealthOf(b.Snapshot, a) == rules.Healthy && b.State.Surges.Of(a.JobId).GetRaisedTo() == 0
	p := driver.Placement{Alloc: a, Job: b.Mirror.Job(a.JobId), Surge: surge}
	holds := driver.ErrDisplaces
	if rules.NeedsCapacity(b.Snapshot, a) {
		holds = driver.ErrNoCapacity
	}
	return Call{
		What: "room", NodeID: a.NodeId, AllocID: a.Id,
		do: func(ctx context.Context, drv driver.Driver) error { return drv.CheckCapacity(ctx, p) },
		done: func(err error) {
			if b.cramped.looking = false; errors.Is(err, holds) {
				b.cramped.notBefore = b.Now.Add(lookInterval)
				b.cramp(a.Id, err)
			} else {
				// The move asks once more, and shows any other error.
				b.setNoRoom(b.Mirror.Alloc(a.Id), "", false)
			}
		},
	}
}

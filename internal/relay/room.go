package relay

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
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
	if a := b.View.Alloc(allocID); !drain.Going(a) {
		b.setNoRoom(a, words.Clip(why.Error(), maxDetail), errors.Is(why, cluster.ErrNotRecreated))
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
		a := b.View.Alloc(allocID)
		if a != nil && b.Cramped(a) {
			return b.lookForRoom(a), true
		}
		b.setNoRoom(a, "", false)
	}
	return Call{}, false
}

func (b *Bridge) lookForRoom(a *ebbv1.Alloc) Call {
	b.cramped.looking = true
	surge := b.Surges(a) && b.Standing(a) == drain.Healthy && b.Log.Surges.Of(a.JobId).GetRaisedTo() == 0
	p := cluster.Placement{Alloc: a, Job: b.View.Job(a.JobId), Surge: surge}
	holds := cluster.ErrDisplaces
	if b.NeedsRoom(a) {
		holds = cluster.ErrNoRoom
	}
	return Call{
		What: "room", NodeID: a.NodeId, AllocID: a.Id,
		do: func(ctx context.Context, driver cluster.Driver) error { return driver.Room(ctx, p) },
		done: func(err error) {
			if b.cramped.looking = false; errors.Is(err, holds) {
				b.cramped.notBefore = b.Now.Add(lookInterval)
				b.cramp(a.Id, err)
			} else {
				// The move asks once more, and shows any other error.
				b.setNoRoom(b.View.Alloc(a.Id), "", false)
			}
		},
	}
}

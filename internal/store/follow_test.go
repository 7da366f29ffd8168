package store

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestAFollowerHoldsRecordsBackUntilTheirHead(t *testing.T) {
	r := newRig(t)
	next := r.followLog()
	if u, err := next(); err != nil || u.Sequence != 0 || len(u.Records) != 0 {
		t.Fatalf("the first update of an empty log is %v, %v", u, err)
	}

	// This is what a reader sees of a commit that the server is part way through storing.
	early := holdRecord("early")
	r.storeAlone(wire.LogSubject(early), early)
	r.must(r.commitLog(r.ctx, (&lease.Standby{Holder: "leader"}).Writer(now()), completion("late", 1)))

	u, err := next()
	r.must(err)
	if len(u.Records) != 3 || u.Records[2].GetHead() == nil || u.Sequence != r.lastSequence(wire.Log) {
		t.Errorf("the update is %v, want both holds and the head, at the end of the log", u)
	}
}

func hundredNodeIDs() (ids []string) {
	for i := range 100 {
		ids = append(ids, "n"+strconv.Itoa(i))
	}
	return ids
}

// applyWhole applies the next update, and checks that the nodes then have the name that naming gave to the head.
func applyWhole(view *state.Mirror, next func() (state.MirrorUpdate, error), nodeIDs []string) error {
	u, err := next()
	if err != nil {
		return err
	}
	view.Apply(u, time.Now(), func(string, string) {})
	for _, id := range nodeIDs {
		if got, want := view.Node(id).GetName(), view.Head.GetCluster(); got != want {
			return fmt.Errorf("at the head of commit %q, %s is as commit %q left it", want, id, got)
		}
	}
	return nil
}

func TestFollowersSeeOnlyWholeCommitsWhileEveryRecordIsBeingReplaced(t *testing.T) {
	const commits = 30
	r, nodeIDs := newRig(t), hundredNodeIDs()
	check := func(next func() (state.MirrorUpdate, error)) {
		for view := state.NewMirror(); view.Head.GetCluster() != strconv.Itoa(commits); {
			if err := applyWhole(view, next, nodeIDs); err != nil {
				t.Error(err)
				return
			}
		}
	}

	var followers sync.WaitGroup
	defer followers.Wait()
	w := (&lease.Standby{Holder: "leader"}).Writer(now())
	for i := range commits {
		if i%5 == 0 {
			next := r.followMirror()
			followers.Go(func() { check(next) })
		}
		r.must(r.commitMirror(r.ctx, w, naming(strconv.Itoa(i+1), nodeIDs...)))
	}
}

func TestANewerFormatIsRefusedBeforeAnyOfItIsSeen(t *testing.T) {
	r := newRig(t)
	w := (&lease.Standby{Holder: "later"}).Writer(now())
	for _, b := range []lease.Batch{w.Log(completion("n1", 1), now()), w.Mirror(naming("later", "n1"), now())} {
		head := b.Messages[len(b.Messages)-1].Body
		logHead, _ := head.(*ebbv1.LogRecord)
		mirrorHead, _ := head.(*ebbv1.MirrorRecord)
		cmp.Or(logHead.GetHead().GetLease(), mirrorHead.GetHead().GetLease()).Format++
		_, err := publish(r.ctx, r.js, b)
		r.must(err)
	}
	if u, err := r.followLog()(); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("the log gives %v, %v; want ErrNewerFormat", u, err)
	}
	if u, err := r.followMirror()(); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("the mirror gives %v, %v; want ErrNewerFormat", u, err)
	}
}

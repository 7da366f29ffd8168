package store

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// overcounting is a connection to a server that says one message is pending when none is.
type overcounting struct {
	net.Conn
	server nats.InProcessConnProvider
	lies   atomic.Int32
}

// The count is the last token of a delivery's reply subject.
var nonePending = regexp.MustCompile(`\$JS\.ACK\.\S+\.0 `)

func (o *overcounting) InProcessConn() (_ net.Conn, err error) {
	o.Conn, err = o.server.InProcessConn()
	return o, err
}

func (o *overcounting) Read(p []byte) (int, error) {
	n, err := o.Conn.Read(p)
	for _, match := range nonePending.FindAllIndex(p[:n], -1) {
		p[match[1]-2] = '1'
		o.lies.Add(1)
	}
	return n, err
}

// overcount moves the rig to an overcounting connection.
func (r *rig) overcount() *overcounting {
	options := r.js.Conn().Opts
	link := &overcounting{server: options.InProcessServer}
	options.InProcessServer = link
	nc, err := options.Connect()
	r.must(err)
	r.Cleanup(nc.Close)
	r.js, err = jetstream.New(nc)
	r.must(err)
	return link
}

func TestAFollowerDoesNotWaitForEverForAMessageThatIsSaidToBePending(t *testing.T) {
	r := newRig(t)
	r.lead("dead")
	link := r.overcount()

	if holder := r.log().Head.GetLease().GetHolder(); holder != "dead" || link.lies.Load() == 0 {
		t.Errorf("the holder is %q after %d wrong counts, want the dead leader after at least one", holder, link.lies.Load())
	}
}

func TestAFollowerThatAlwaysHasAMessagePendingGetsUpdates(t *testing.T) {
	r := newRig(t)
	w, link := r.lead("leader"), r.overcount()
	next := r.followLog()
	var updated atomic.Bool
	var following sync.WaitGroup
	following.Go(func() {
		_, err := next()
		updated.Store(err == nil)
	})
	for !updated.Load() {
		r.must(r.commitLog(r.ctx, w, headOnly()))
		if heads := link.lies.Load(); heads > 5000 {
			t.Fatalf("the follower has been sent %d heads, and has given no update", heads)
		}
	}
	following.Wait()
}

// distant is JetStream for a reader that is so far from NATS that a writer gets ahead during each lookup of a stream.
type distant struct {
	jetstream.JetStream
	mu        sync.Mutex
	meanwhile func() error
}

func (d *distant) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// A lookup that was repeated has been cancelled by now.
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err := d.meanwhile(); err != nil {
		return nil, err
	}
	return d.JetStream.Stream(ctx, name)
}

func TestAFollowerThatKeepsFallingBehindGetsWholeCommits(t *testing.T) {
	r := newRig(t)
	nodeIDs, w := hundredNodeIDs(), (&lease.Standby{Holder: "leader"}).Writer(now())
	var commits, lookups int
	js := &distant{JetStream: r.js, meanwhile: func() (err error) {
		if lookups++; lookups > 20 {
			return errors.New("the follower has looked for the end of the stream 20 times")
		}
		// These are more messages than a reader fetches ahead, so it skips some.
		for end := commits + 25; commits < end && err == nil; commits++ {
			err = r.commitMirror(r.ctx, w, naming(strconv.Itoa(commits), nodeIDs...))
		}
		return err
	}}
	next := follower(r, js, FollowMirror)

	// The follower gets about 20 commits between two gaps, so these updates include some gaps.
	view := state.NewMirror()
	for range 40 {
		r.must(applyWhole(view, next, nodeIDs))
	}
}

func TestAFollowerThatHasFallenBehindWaitsForTheReplacementOfARecordThatItSkipped(t *testing.T) {
	r := newRig(t)
	nodeIDs, w := hundredNodeIDs(), (&lease.Standby{Holder: "leader"}).Writer(now())
	// The last commit is finished only when the follower, at the head before it, looks for the end of the stream.
	var finish atomic.Bool
	js := &distant{JetStream: r.js, meanwhile: func() error {
		if finish.CompareAndSwap(true, false) {
			return r.commitMirror(r.ctx, w, naming("last", nodeIDs...))
		}
		return nil
	}}
	r.must(r.commitMirror(r.ctx, w, naming("first", nodeIDs...)))
	next, view := follower(r, js, FollowMirror), state.NewMirror()
	r.must(applyWhole(view, next, nodeIDs))

	// Nobody takes the follower's updates now, so it stops fetching. The lone record is the beginning of the last commit.
	for i := range 25 {
		r.must(r.commitMirror(r.ctx, w, naming(strconv.Itoa(i), nodeIDs...)))
	}
	early := naming("last", nodeIDs[0]).Records[0]
	r.storeAlone(wire.MirrorSubject(early), early)
	finish.Store(true)
	for view.Head.GetCluster() != "last" {
		r.must(applyWhole(view, next, nodeIDs))
	}
}

// aging is JetStream on a server whose clock can be moved ahead.
type aging struct {
	jetstream.JetStream
	by atomic.Int64
}

func (a *aging) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := a.JetStream.Stream(ctx, name)
	if err == nil {
		stream.CachedInfo().TimeStamp = stream.CachedInfo().TimeStamp.Add(time.Duration(a.by.Load()))
	}
	return stream, err
}

func TestAFollowerThatMayHaveSkippedAnExpiredTombstoneStartsAgain(t *testing.T) {
	life := lease.TombstoneLife(wire.Mirror)
	for behind, want := range map[time.Duration]error{life / 2: nil, life: errBehind} {
		r := newRig(t)
		nodeIDs, w, js := hundredNodeIDs(), (&lease.Standby{Holder: "leader"}).Writer(now()), &aging{JetStream: r.js}
		r.must(r.commitMirror(r.ctx, w, naming("first", nodeIDs...)))
		next, view := follower(r, js, FollowMirror), state.NewMirror()
		r.must(applyWhole(view, next, nodeIDs))

		// Nobody takes the follower's updates now, so it stops fetching, and then skips what has been replaced.
		for i := range 30 {
			r.must(r.commitMirror(r.ctx, w, naming(strconv.Itoa(i), nodeIDs...)))
		}
		js.by.Store(int64(behind))
		var err error
		for err == nil && view.Head.GetCluster() != "29" {
			err = applyWhole(view, next, nodeIDs)
		}
		if !errors.Is(err, want) {
			t.Errorf("a follower that is %s behind ends with %v, want %v", behind, err, want)
		}
	}
}

func TestACursorCountsAsUpToDateOnlyAsFarAsItHasSkippedNoTombstone(t *testing.T) {
	r := newRig(t)
	// The cursor's filter leaves out the events, so each of them is a gap.
	store := func(names ...string) {
		for _, name := range names {
			if record := holdRecord(name); name == "gap" {
				r.storeAlone(wire.EventSubject(wire.DrainComplete, r.lastSequence(wire.Log)), &ebbv1.DrainEnded{})
			} else {
				r.storeAlone(wire.LogSubject(record), record)
			}
		}
	}
	store("a", "gap", "b", "c")
	js := &aging{JetStream: r.js}
	c, err := openCursor(r.ctx, js, wire.Log, wire.LogState)
	r.must(err)
	defer c.close()
	// This is a cursor that was opened before the records were stored, and has not kept up.
	c.wholeAt = time.Unix(1, 0)
	storedAt := map[string]time.Time{}
	read := func(name, wholeAt string) {
		t.Helper()
		msg, err := c.next(r.ctx)
		r.must(err)
		if storedAt[name] = msg.StoredAt; !c.wholeAt.Equal(storedAt[wholeAt]) {
			t.Fatalf("after %s the cursor is up to date as of %s, want the time of %s in %v", name, c.wholeAt, wholeAt, storedAt)
		}
	}
	read("a", "a")
	read("b", "a")
	read("c", "a")

	js.by.Store(int64(lease.TombstoneLife(wire.Log)))
	if err := c.readEnd(r.ctx); !errors.Is(err, errBehind) {
		t.Fatalf("when the log's tombstones have expired, the cursor gives %v", err)
	}
	js.by.Store(-int64(time.Hour))
	r.must(c.readEnd(r.ctx))
	// A cursor that was waiting at the end has missed nothing, however long the stream was idle.
	store("gap", "d")
	read("d", "d")
}

package store

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

func manyNodes(n int) (ids []string) {
	for i := range n {
		ids = append(ids, "node-"+strconv.Itoa(i))
	}
	return ids
}

func (r *rig) mirrored() uint64 {
	r.Helper()
	info, err := streams.Info(r.ctx, r.js, wire.Mirror)
	r.must(err)
	return info.State.Msgs
}

// limitedRig returns a rig on a server with its data in dir, whose account can be given a limit.
func limitedRig(t *testing.T, dir string) (r *rig, limit func(bytes int64), stop func()) {
	t.Helper()
	r = &rig{T: t, ctx: t.Context()}
	ns, err := server.NewServer(&server.Options{JetStream: true, StoreDir: dir, SyncAlways: true, DontListen: true, NoSigs: true})
	r.must(err)
	ns.Start()
	nc, err := nats.Connect("", nats.InProcessServer(ns), nats.Timeout(time.Minute))
	stop = func() {
		nc.Close()
		ns.Shutdown()
		ns.WaitForShutdown()
	}
	t.Cleanup(stop)
	r.must(err)
	r.js, err = streams.Open(r.ctx, nc, 0)
	r.must(err)
	return r, func(bytes int64) {
		r.must(ns.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {MaxMemory: -1, MaxStore: bytes, MaxStreams: -1, MaxConsumers: -1}}))
	}, stop
}

func TestACommitThatALimitCutsShortIsNamedAndARestartFinishesIt(t *testing.T) {
	dir := t.TempDir()
	r, limit, stop := limitedRig(t, dir)
	w := (&lease.Standby{Holder: "leader"}).Writer(now())
	r.must(r.commitMirror(r.ctx, w, naming("first")))
	limit(4 << 10)
	if err := r.commitMirror(r.ctx, w, naming("second", manyNodes(100)...)); err == nil {
		t.Fatal("the commit fits")
	}
	if _, err := r.followMirror()(); !errors.Is(err, ErrTorn) {
		t.Fatalf("reading gives %v", err)
	}

	stop()
	r, _, _ = limitedRig(t, dir)
	u, err := r.followMirror()()
	r.must(err)
	if len(u.Records) != 101 {
		t.Errorf("there are %d records, want 100 nodes and the head", len(u.Records))
	}
}

func TestACommitThatWouldReachTheAccountsLimitStoresNothing(t *testing.T) {
	r, limit, _ := limitedRig(t, t.TempDir())
	commit := func() error {
		return r.commitMirror(r.ctx, (&lease.Standby{Holder: "leader"}).Writer(now()), naming("name", manyNodes(100)...))
	}

	limit(4 << 10)
	if err := commit(); err == nil || r.mirrored() > 0 {
		t.Fatalf("the commit gives %v, and has stored %d messages", err, r.mirrored())
	}
	limit(1 << 30)
	r.must(commit())
}

func TestALimitOnTheMirrorRefusesACommitAndDropsNoRecord(t *testing.T) {
	r := newRig(t)
	w := (&lease.Standby{Holder: "leader"}).Writer(now())
	r.must(r.commitMirror(r.ctx, w, naming("name", "first")))
	info, err := streams.Info(r.ctx, r.js, wire.Mirror)
	r.must(err)
	info.Config.MaxBytes = 4 << 10
	_, err = r.js.UpdateStream(r.ctx, info.Config)
	r.must(err)
	if err := r.commitMirror(r.ctx, w, naming("name", manyNodes(100)...)); !streams.Full(err) || r.mirrored() != 2 {
		t.Fatalf("the commit gives %v, and leaves %d messages", err, r.mirrored())
	}
}

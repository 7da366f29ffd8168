package store

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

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
	info, err := wire.Info(r.ctx, r.js, wire.Mirror)
	r.must(err)
	return info.State.Msgs
}

func TestACommitThatWouldReachTheAccountsLimitStoresNothing(t *testing.T) {
	r := &rig{T: t, ctx: t.Context()}
	ns, err := server.NewServer(&server.Options{JetStream: true, StoreDir: t.TempDir(), DontListen: true, NoSigs: true})
	r.must(err)
	ns.Start()
	t.Cleanup(ns.Shutdown)
	nc, err := nats.Connect("", nats.InProcessServer(ns), nats.Timeout(time.Minute))
	r.must(err)
	t.Cleanup(nc.Close)
	r.js, err = wire.Open(r.ctx, nc, 0)
	r.must(err)
	limit := func(bytes int64) {
		r.must(ns.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {MaxMemory: -1, MaxStore: bytes, MaxStreams: -1, MaxConsumers: -1}}))
	}
	commit := func() error {
		return (&Standby{Holder: "leader"}).Writer(time.Now(), time.Now()).CommitMirror(r.ctx, r.js, naming("name", manyNodes(100)...))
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
	w := (&Standby{Holder: "leader"}).Writer(time.Now(), time.Now())
	r.must(w.CommitMirror(r.ctx, r.js, naming("name", "first")))
	info, err := wire.Info(r.ctx, r.js, wire.Mirror)
	r.must(err)
	info.Config.MaxBytes = 4 << 10
	_, err = r.js.UpdateStream(r.ctx, info.Config)
	r.must(err)
	if err := w.CommitMirror(r.ctx, r.js, naming("name", manyNodes(100)...)); !wire.Full(err) || r.mirrored() != 2 {
		t.Fatalf("the commit gives %v, and leaves %d messages", err, r.mirrored())
	}
}

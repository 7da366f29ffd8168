package store

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// rig is ebb's streams on a NATS server of the test's own.
type rig struct {
	*testing.T
	// ctx ends a test that would otherwise wait for ever.
	ctx context.Context
	js  jetstream.JetStream
	// committers has one for each writer, as a session has.
	committers sync.Map
}

func newRig(t *testing.T) *rig {
	t.Helper()
	return newRigOn(t, natsd.Config{Dir: t.TempDir()})
}

func newRigOn(t *testing.T, config natsd.Config) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx}
	server, err := natsd.Start(config, zerolog.Nop())
	r.must(err)
	t.Cleanup(server.Stop)
	nc, err := nats.Connect("", server.InProcess())
	r.must(err)
	t.Cleanup(nc.Close)
	r.js, err = streams.Open(ctx, nc, 0)
	r.must(err)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// follower runs follow on js until the test ends, and returns what waits for its next update or its error.
func follower[U any](r *rig, js jetstream.JetStream, follow Follower[U]) func() (U, error) {
	updates, ended := make(chan U), make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { ended <- follow(r.ctx, js, updates) })
	r.Cleanup(running.Wait)
	return func() (u U, err error) {
		select {
		case u = <-updates:
		case err = <-ended:
		}
		return u, err
	}
}

func (r *rig) followLog() func() (state.LogUpdate, error) { return follower(r, r.js, FollowLog) }

func (r *rig) followMirror() func() (state.MirrorUpdate, error) {
	return follower(r, r.js, FollowMirror)
}

// storeAlone stores a record with no head after it.
func (r *rig) storeAlone(subject string, record proto.Message) {
	r.Helper()
	data, err := proto.Marshal(record)
	r.must(err)
	_, err = r.js.Publish(r.ctx, subject, data)
	r.must(err)
}

// log returns what a process that starts now reads.
func (r *rig) log() *state.State {
	r.Helper()
	u, err := r.followLog()()
	r.must(err)
	log := state.New()
	log.Apply(u, func(string, string) {})
	return log
}

// standby has just read the log.
func (r *rig) standby(holder string) *lease.Standby {
	r.Helper()
	s, log := &lease.Standby{Holder: holder}, r.log()
	s.Saw(log.Sequence, log.Head.GetLease(), time.Now())
	return s
}

// lead takes over the log.
func (r *rig) lead(holder string) *lease.Writer {
	r.Helper()
	w := r.standby(holder).Writer(now())
	r.must(r.commitLog(r.ctx, w, headOnly()))
	return w
}

func (r *rig) lastSequence(stream wire.Stream) uint64 {
	r.Helper()
	info, err := streams.Info(r.ctx, r.js, stream)
	r.must(err)
	return info.State.LastSeq
}

func headOnly() state.LogCommit { return state.LogCommit{Head: &ebbv1.LogHead{}} }

func holdRecord(nodeID string) *ebbv1.LogRecord {
	return &ebbv1.LogRecord{Record: &ebbv1.LogRecord_Hold{Hold: &ebbv1.Hold{NodeId: nodeID}}}
}

// completion has a record and a drain.complete, both of which go by id.
func completion(id string, serial uint64) state.LogCommit {
	return state.LogCommit{
		Head: &ebbv1.LogHead{}, Records: []*ebbv1.LogRecord{holdRecord(id)},
		Events: []state.Event{{Subject: wire.DrainComplete, Serial: serial, Message: &ebbv1.DrainEnded{DrainId: id}}},
	}
}

// naming gives the nodes and the head the same name.
func naming(name string, nodeIDs ...string) state.MirrorCommit {
	c := state.MirrorCommit{Head: &ebbv1.MirrorHead{Cluster: name}}
	for _, id := range nodeIDs {
		c.Records = append(c.Records, &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Node{Node: &ebbv1.Node{Id: id, Name: name}}})
	}
	return c
}

func (r *rig) commitLog(ctx context.Context, w *lease.Writer, c state.LogCommit) error {
	return r.commit(ctx, w, w.Log(c, now()))
}

func (r *rig) commitMirror(ctx context.Context, w *lease.Writer, c state.MirrorCommit) error {
	return r.commit(ctx, w, w.Mirror(c, now()))
}

func (r *rig) commit(ctx context.Context, w *lease.Writer, b lease.Batch) error {
	committer, _ := r.committers.LoadOrStore(w, &Committer{JS: r.js})
	sequence, err := committer.(*Committer).Commit(ctx, &b)
	if err == nil {
		w.Stored(b, sequence, time.Now())
	}
	return err
}

func now() lease.Now { return lease.Now{Monotonic: time.Now(), Wall: time.Now()} }

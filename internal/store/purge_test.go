package store

import (
	"maps"
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestAPurgeTakesOnlyTheWorkloadsThatASnapshotHasReplaced(t *testing.T) {
	r := newRig(t)
	w, c := (&lease.Standby{Holder: "leader"}).Writer(now()), naming("cluster", "n1")
	c.Records = append(c.Records,
		&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: &ebbv1.Job{Id: "web"}}},
		&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: &ebbv1.Alloc{Id: "a1"}}},
		&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Budget{Budget: &ebbv1.Budget{Id: "b1"}}})
	for number := range uint64(3) {
		c.Records = append(c.Records, &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Batch{Batch: &ebbv1.MirrorBatch{Number: number + 1}}})
	}
	r.must(r.commitMirror(r.ctx, w, c))
	// The second purge names a batch that the first has taken, as a former leader's might.
	r.must(PurgeMirror(r.ctx, r.js, 2))
	r.must(PurgeMirror(r.ctx, r.js, 1))

	stream, err := streams.Lookup(r.ctx, r.js, wire.Mirror)
	r.must(err)
	info, err := stream.Info(r.ctx, jetstream.WithSubjectFilter(">"))
	r.must(err)
	want := []string{"ebb.mirror.batch.2", "ebb.mirror.batch.3", "ebb.mirror.budget.b1", "ebb.mirror.head", "ebb.mirror.node.n1"}
	if got := slices.Sorted(maps.Keys(info.State.Subjects)); !slices.Equal(got, want) {
		t.Errorf("the mirror has %v, want %v", got, want)
	}
}

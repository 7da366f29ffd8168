package bridge

import (
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// A snapshot starts when the mirror has outdated records for half of its jobs and allocs, and at least minWaste. So a process that starts reads
	// at most half as much again as it has to, and each change costs at most two records of a snapshot.
	minWaste = 10_000
	// partsPerFlush is how many commits' worth of records of a snapshot go with one flush. No call starts during a flush.
	partsPerFlush = 4
	// purgeDelay is how long readers have to read what a snapshot has replaced. One that takes longer starts again.
	purgeDelay = 5 * time.Second
)

// snapshots is the state of the snapshot that the bridge is writing, a part at a time.
type snapshots struct {
	minWaste int
	// unwritten has the records that were current at the snapshot's start, and have yet to be written.
	unwritten [][]byte
	// changed has the jobs and allocs that have had a record since that start. It is nil between snapshots.
	changed map[recordKey]bool
	// purged is the last snapshot for which this leader has ordered a purge, and completedAt is when it last completed one.
	purged      uint64
	completedAt time.Time
}

func (s *snapshots) snapshotting() bool { return s.changed != nil }

func (s *snapshots) noteChange(key recordKey) {
	if s.snapshotting() {
		s.changed[key] = true
	}
}

// snapshotParts returns the next batches of the snapshot that is under way, or starts one if that is due. No record may be pending.
func (w *mirrorWriter) snapshotParts() []*ebbv1.MirrorRecord {
	b, live := batcher{mirrorWriter: w}, w.Mirror.Count()
	if !w.snapshotting() {
		if w.Mirror.Batches.Cost-live <= max(w.minWaste, live/2) {
			return nil
		}
		w.unwritten, w.changed = w.Mirror.Encoded(), map[recordKey]bool{}
		b.open = &ebbv1.MirrorBatch{Snapshot: true, StartsSnapshot: true}
	}
	n := min(len(w.unwritten), partsPerFlush*w.commitSize)
	for _, encoded := range w.unwritten[:n] {
		key := recordKey{}
		if id, isAlloc := state.IDOf(encoded); isAlloc {
			key.allocID = string(id)
		} else {
			key.jobID = string(id)
		}
		if !w.changed[key] {
			b.add(encoded, true)
		}
	}
	if w.unwritten = w.unwritten[n:]; len(w.unwritten) == 0 {
		if b.open == nil {
			b.open = &ebbv1.MirrorBatch{Snapshot: true}
		}
		b.open.EndsSnapshot, w.unwritten, w.changed, w.completedAt = true, nil, nil, w.Now
	}
	return b.close()
}

// duePurge returns the number of the batch before which the mirror's jobs and allocs are to be purged now, or 0. All that was flushed must be stored.
func (w *mirrorWriter) duePurge() uint64 {
	if w.Mirror.Batches.Snapshot == w.purged || w.Now.Sub(w.completedAt) < purgeDelay {
		return 0
	}
	w.purged = w.Mirror.Batches.Snapshot
	return w.purged
}

package state

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Batches says how far the mirror's batches have come. A bridge that takes over continues from there.
type Batches struct {
	// Last is the number of the last batch. Snapshot is that of the first batch of the last complete snapshot, or 0.
	Last, Snapshot uint64
	// Cost is how many records a process that starts has to read, once all before that snapshot is purged.
	Cost int
	// These are the same for a snapshot that has started and not ended.
	open     uint64
	openCost int
}

// ownMessageCost is how many records of a batch can be read in the time of one job or alloc that has a message of its own.
const ownMessageCost = 10

// Add counts a batch of so many records.
func (b *Batches) Add(batch *ebbv1.MirrorBatch, records int) {
	if b.Last = batch.Number; batch.StartsSnapshot {
		b.open, b.openCost = batch.Number, 0
	}
	if b.Cost, b.openCost = b.Cost+records, b.openCost+records; batch.EndsSnapshot && b.open != 0 {
		b.Snapshot, b.Cost, b.open = b.open, b.openCost, 0
	}
}

// ErrPurged means that a reader was so slow that batches were purged before it had read them.
var ErrPurged = errors.New("records were purged before this process had read them")

// MirrorReader turns the mirror's messages, in order, into updates. The zero MirrorReader has read nothing.
type MirrorReader struct {
	next    MirrorUpdate
	batches Batches
	// running is set after the first update. That one has the whole cluster, which would be too much to hold as records.
	running bool
}

// Read takes in one message. encoded is the record as it was stored, or nil.
func (r *MirrorReader) Read(record *ebbv1.MirrorRecord, encoded []byte) error {
	if !r.running && r.next.Workloads == nil {
		r.next.Workloads = NewWorkloads()
	}
	if batch := record.GetBatch(); batch != nil {
		return r.readBatch(batch)
	}
	isWork := record.GetAlloc() != nil || record.GetJob() != nil
	if isWork {
		r.batches.Cost += ownMessageCost
	}
	if isWork && !r.running {
		r.next.Workloads.Load(record, encoded)
	} else {
		r.next.Records = append(r.next.Records, record)
	}
	return nil
}

func (r *MirrorReader) readBatch(batch *ebbv1.MirrorBatch) error {
	switch skipped := batch.Number != r.batches.Last+1; {
	case skipped && r.running:
		return ErrPurged
	case skipped && batch.StartsSnapshot:
		// The purged batches may have removed some of what has been read so far.
		r.next.Workloads = NewWorkloads()
	}
	count := 0
	for encoded := range BatchRecords(batch) {
		var err error
		switch count++; {
		case !r.running:
			err = r.next.Workloads.LoadEncoded(encoded)
		case !batch.Snapshot:
			record := &ebbv1.MirrorRecord{}
			if err = proto.Unmarshal(encoded, record); err == nil && record.GetAlloc() == nil && record.GetJob() == nil {
				err = errEncoding
			}
			r.next.Records = append(r.next.Records, record)
		}
		if err != nil {
			return fmt.Errorf("decode batch %d: %w", batch.Number, err)
		}
	}
	r.batches.Add(batch, count)
	return nil
}

// Take returns all that has been read since the last Take. The last message was the head with this sequence, unless the mirror is empty.
func (r *MirrorReader) Take(sequence uint64) MirrorUpdate {
	u := r.next
	u.Sequence, u.Batches = sequence, r.batches
	r.next, r.running = MirrorUpdate{}, true
	return u
}

package bridge

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// batchBytes is the size at which a batch ends. It is small, since a server may have a low limit on messages.
	batchBytes = 32 << 10
	// batchWeight is for how many messages a batch counts in the size of a commit, which so stays within a few MiB.
	batchWeight = 8
)

// recordKey names what a record is about. Exactly one field is set.
type recordKey struct{ allocID, jobID, subject string }

func keyOf(r *ebbv1.MirrorRecord) recordKey {
	switch record := r.Record.(type) {
	case *ebbv1.MirrorRecord_Alloc:
		return recordKey{allocID: record.Alloc.Id}
	case *ebbv1.MirrorRecord_Job:
		return recordKey{jobID: record.Job.Id}
	default:
		return recordKey{subject: wire.MirrorSubject(r)}
	}
}

// batcher gathers encoded records into the mirror's next batches.
type batcher struct {
	*mirrorWriter
	messages []*ebbv1.MirrorRecord
	// open is the batch that is being filled, and count the number of its records.
	open  *ebbv1.MirrorBatch
	count int
}

func (b *batcher) add(encoded []byte, snapshot bool) {
	if b.open != nil && (len(b.open.Records)+len(encoded) > batchBytes || b.count >= b.commitSize) {
		b.close()
	}
	if b.open == nil {
		b.open = &ebbv1.MirrorBatch{Snapshot: snapshot}
	}
	b.open.Records, b.count = protowire.AppendBytes(b.open.Records, encoded), b.count+1
}

// close ends the open batch, if there is one, and returns all messages so far.
func (b *batcher) close() []*ebbv1.MirrorRecord {
	if b.open != nil {
		b.open.Number = b.Mirror.Batches.Last + 1
		b.Mirror.Batches.Add(b.open, b.count)
		b.messages, b.open, b.count = append(b.messages, &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Batch{Batch: b.open}}), nil, 0
	}
	return b.messages
}

// takePending returns the messages that store the pending records.
func (w *mirrorWriter) takePending() []*ebbv1.MirrorRecord {
	if len(w.pending) == 0 {
		return nil
	}
	b := batcher{mirrorWriter: w}
	var encoded []byte
	for _, r := range w.pending {
		var err error
		if r.GetAlloc() != nil || r.GetJob() != nil {
			if encoded, err = (proto.MarshalOptions{}).MarshalAppend(encoded[:0], r); err == nil {
				w.noteChange(keyOf(r))
				b.add(encoded, false)
				continue
			}
		}
		// A record that cannot be encoded fails its commit, with the cause.
		b.messages = append(b.messages, r)
	}
	w.pending, w.index = nil, map[recordKey]int{}
	return b.close()
}

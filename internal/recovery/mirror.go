package recovery

import (
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Mirror returns the batch that ends an incomplete commit to the mirror. headSequence is 0 if the stream has no head.
//
// The new head names no cluster, as in a mirror that was deleted. So nothing is decided from the records until the bridge has compared them all with
// the cluster.
func Mirror(headSequence uint64) lease.Batch {
	head := &ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Head{Head: &ebbv1.MirrorHead{
		Lease: newLease(), Problem: string(wire.Mirror) + " was cut short, and the bridge is reading the whole cluster again",
	}}}
	return lease.Batch{Stream: wire.Mirror, Replaces: headSequence, Messages: []lease.Message{{Subject: wire.MirrorSubject(head), Body: head}}}
}

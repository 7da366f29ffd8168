package state

import (
	"errors"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// The numbers of the fields that are read without decoding their record.
const (
	recordJob, recordAlloc, recordRemoved                          = 3, 4, 6
	ownID                                                          = 1
	allocNode, allocJob, allocState, allocBudgets, allocNoCapacity = 3, 4, 5, 9, 15
)

var errEncoding = errors.New("a record of a job or an alloc is not valid protobuf")

// summary is what the packed store has to know of an encoded job or alloc. Reading only that is ten times as fast as decoding the record.
type summary struct {
	// keys has the ids by which the record is found. A job has only its own.
	keys              [chains][]byte
	isAlloc, packable bool
}

func summarize(encoded []byte) (s summary, err error) {
	var body []byte
	removed, healthy, indexed := false, false, false
	valid := eachField(encoded, func(number protowire.Number, value uint64, data []byte) {
		if removed = removed || number == recordRemoved && value != 0; number == recordJob || number == recordAlloc {
			body, s.isAlloc = data, number == recordAlloc
		}
	}) && body != nil && eachField(body, func(number protowire.Number, value uint64, data []byte) {
		switch {
		case number == ownID:
			s.keys[byOwnID] = data
		case !s.isAlloc:
		case number == allocNode:
			s.keys[byNodeID] = data
		case number == allocJob:
			s.keys[byJobID] = data
		case number == allocState:
			healthy = value == uint64(ebbv1.AllocState_ALLOC_STATE_HEALTHY)
		case number == allocBudgets || number == allocNoCapacity:
			indexed = true
		}
	})
	if s.packable = !removed && (!s.isAlloc || healthy && !indexed); !valid {
		return s, errEncoding
	}
	return s, nil
}

// eachField passes each field of a message to f, with its value if it is a varint and its data if it has a length. It reports whether all are valid.
func eachField(message []byte, f func(number protowire.Number, value uint64, data []byte)) bool {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return false
		}
		var value uint64
		var data []byte
		switch message = message[n:]; kind {
		case protowire.VarintType:
			value, n = protowire.ConsumeVarint(message)
		case protowire.BytesType:
			data, n = protowire.ConsumeBytes(message)
		default:
			n = protowire.ConsumeFieldValue(number, kind, message)
		}
		if n < 0 {
			return false
		}
		f(number, value, data)
		message = message[n:]
	}
	return true
}

// IDOf returns the id of an encoded job or alloc.
func IDOf(encoded []byte) (id []byte, isAlloc bool) {
	s, _ := summarize(encoded)
	return s.keys[byOwnID], s.isAlloc
}

// BatchRecords yields the encoded records of a batch. One that is cut short is yielded as nil, and ends the batch.
func BatchRecords(b *ebbv1.MirrorBatch) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := b.GetRecords(); len(rest) > 0; {
			encoded, n := protowire.ConsumeBytes(rest)
			if !yield(encoded) || n < 0 {
				return
			}
			rest = rest[n:]
		}
	}
}

package state

import (
	"bytes"
	"hash/maphash"
	"iter"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A chain is one of the indexes by which a packed record is found.
type chain int

const (
	byOwnID chain = iota
	byNodeID
	byJobID
	chains
)

const pageSize = 256

// packedStore keeps records encoded. Decoded records take three times the memory, and have so many pointers that the garbage collector would take
// most of the time in a large cluster. Records whose keys have the same hash are linked, so a chain may include records with other keys. Those are
// unpacked with the rest.
type packedStore struct {
	// pages never move, so the store grows without copying. Position 0 means none.
	pages []*[pageSize]slot
	used  int32
	free  []int32
	first [chains]map[uint32]int32
}

type slot struct {
	// encoded is never changed, so it may be shared.
	encoded []byte
	hashes  [chains]uint32
	links   [chains]struct{ previous, next int32 }
}

var seed = maphash.MakeSeed()

func hash(key string) uint32 { return uint32(maphash.String(seed, key)) }

func (s *packedStore) at(position int32) *slot { return &s.pages[position/pageSize][position%pageSize] }

func (s *packedStore) freeSlot() (position int32) {
	if last := len(s.free) - 1; last >= 0 {
		position, s.free = s.free[last], s.free[:last]
		return position
	}
	if s.used++; int(s.used/pageSize) == len(s.pages) {
		s.pages = append(s.pages, new([pageSize]slot))
	}
	return s.used
}

// add stores a record that is not there yet, and keeps its bytes.
func (s *packedStore) add(record summary, encoded []byte) {
	position := s.freeSlot()
	added := s.at(position)
	added.encoded = encoded
	for c := range s.chains(record.isAlloc) {
		if s.first[c] == nil {
			s.first[c] = map[uint32]int32{}
		}
		h := uint32(maphash.Bytes(seed, record.keys[c]))
		if next := s.first[c][h]; next != 0 {
			added.links[c].next, s.at(next).links[c].previous = next, position
		}
		added.hashes[c], s.first[c][h] = h, position
	}
}

// chains returns by how many chains a record is found. A job has only its own id.
func (*packedStore) chains(isAlloc bool) chain {
	if isAlloc {
		return chains
	}
	return 1
}

// drop removes the record with this id, if there is one, without decoding it.
func (s *packedStore) drop(id []byte, isAlloc bool) {
	for position := s.first[byOwnID][uint32(maphash.Bytes(seed, id))]; position != 0; position = s.at(position).links[byOwnID].next {
		if own, _ := IDOf(s.at(position).encoded); bytes.Equal(own, id) {
			s.remove(position, isAlloc)
			return
		}
	}
}

func (s *packedStore) count() int { return int(s.used) - len(s.free) }

// has reports whether the record with this id has exactly this encoding.
func (s *packedStore) has(id string, encoded []byte) bool {
	for position := s.first[byOwnID][hash(id)]; position != 0; position = s.at(position).links[byOwnID].next {
		if bytes.Equal(s.at(position).encoded, encoded) {
			return true
		}
	}
	return false
}

// take removes the records of a chain, and passes each to a function.
func (s *packedStore) take(c chain, key string, to func(*ebbv1.MirrorRecord)) {
	if len(s.first[c]) == 0 {
		return
	}
	for h := hash(key); s.first[c][h] != 0; {
		position := s.first[c][h]
		r := decode(s.at(position).encoded)
		s.remove(position, r.GetAlloc() != nil)
		to(r)
	}
}

func (s *packedStore) remove(position int32, isAlloc bool) {
	for c := range s.chains(isAlloc) {
		h := s.at(position).hashes[c]
		link := s.at(position).links[c]
		switch {
		case link.previous != 0:
			s.at(link.previous).links[c].next = link.next
		case link.next != 0:
			s.first[c][h] = link.next
		default:
			delete(s.first[c], h)
		}
		if link.next != 0 {
			s.at(link.next).links[c].previous = link.previous
		}
	}
	*s.at(position), s.free = slot{}, append(s.free, position)
}

// all yields each record.
func (s *packedStore) all() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for position := int32(1); position <= s.used; position++ {
			if s.at(position).encoded != nil && !yield(s.at(position).encoded) {
				return
			}
		}
	}
}

// decode is for a record that a bridge has encoded, and whose fields have been found valid.
func decode(encoded []byte) *ebbv1.MirrorRecord {
	r := &ebbv1.MirrorRecord{}
	if err := proto.Unmarshal(encoded, r); err != nil {
		panic("a packed record does not decode: " + err.Error())
	}
	return r
}

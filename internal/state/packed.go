package state

import (
	"hash/maphash"
	"iter"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A chain is one of the ways in which a shelved record is found.
type chain int

const (
	byOwnID chain = iota
	byNodeID
	byJobID
	chains
)

const pageSize = 256

// packedStore keeps records encoded. Decoded, they take three times the memory, and are so full
// of pointers that the garbage collector would take most of the time in a large cluster.
//
// Records with the same hash of a key are linked. So a chain may have strangers in it, and those are taken out with the rest.
type packedStore struct {
	// pages never move, so the shelf grows without a copy. Place 0 is none.
	pages []*[pageSize]slot
	used  int32
	free  []int32
	first [chains]map[uint32]int32
}

type slot struct {
	encoded string
	links   [chains]struct{ previous, next int32 }
}

var seed = maphash.MakeSeed()

func hash(key string) uint32 { return uint32(maphash.String(seed, key)) }

// keys is what a record is found by. A job has only its own id.
func keys(r *ebbv1.MirrorRecord) []string {
	if a := r.GetAlloc(); a != nil {
		return []string{byOwnID: a.Id, byNodeID: a.NodeId, byJobID: a.JobId}
	}
	return []string{byOwnID: r.GetJob().GetId()}
}

func (s *packedStore) at(place int32) *slot { return &s.pages[place/pageSize][place%pageSize] }

func (s *packedStore) freeSlot() (place int32) {
	if last := len(s.free) - 1; last >= 0 {
		place, s.free = s.free[last], s.free[:last]
		return place
	}
	if s.used++; int(s.used/pageSize) == len(s.pages) {
		s.pages = append(s.pages, new([pageSize]slot))
	}
	return s.used
}

// add shelves a record that is not there yet.
func (s *packedStore) add(r *ebbv1.MirrorRecord, encoded []byte) {
	place := s.freeSlot()
	s.at(place).encoded = string(encoded)
	for c, key := range keys(r) {
		if s.first[c] == nil {
			s.first[c] = map[uint32]int32{}
		}
		h := hash(key)
		if next := s.first[c][h]; next != 0 {
			s.at(place).links[c].next, s.at(next).links[c].previous = next, place
		}
		s.first[c][h] = place
	}
}

// has reports whether the record with this id is encoded so.
func (s *packedStore) has(id string, encoded []byte) bool {
	for place := s.first[byOwnID][hash(id)]; place != 0; place = s.at(place).links[byOwnID].next {
		if s.at(place).encoded == string(encoded) {
			return true
		}
	}
	return false
}

// take removes the records of a chain, and hands over each.
func (s *packedStore) take(c chain, key string, to func(*ebbv1.MirrorRecord)) {
	if len(s.first[c]) == 0 {
		return
	}
	for h := hash(key); s.first[c][h] != 0; {
		to(s.remove(s.first[c][h]))
	}
}

func (s *packedStore) remove(place int32) *ebbv1.MirrorRecord {
	r := s.at(place).decode()
	for c, key := range keys(r) {
		link := s.at(place).links[c]
		switch {
		case link.previous != 0:
			s.at(link.previous).links[c].next = link.next
		case link.next != 0:
			s.first[c][hash(key)] = link.next
		default:
			delete(s.first[c], hash(key))
		}
		if link.next != 0 {
			s.at(link.next).links[c].previous = link.previous
		}
	}
	*s.at(place), s.free = slot{}, append(s.free, place)
	return r
}

// all yields a copy of each record.
func (s *packedStore) all() iter.Seq[*ebbv1.MirrorRecord] {
	return func(yield func(*ebbv1.MirrorRecord) bool) {
		for place := int32(1); place <= s.used; place++ {
			if s.at(place).encoded != "" && !yield(s.at(place).decode()) {
				return
			}
		}
	}
}

func (s *slot) decode() *ebbv1.MirrorRecord {
	r := &ebbv1.MirrorRecord{}
	if err := proto.Unmarshal([]byte(s.encoded), r); err != nil {
		panic("a shelved record does not decode: " + err.Error())
	}
	return r
}

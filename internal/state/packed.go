package state

import (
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
	encoded string
	links   [chains]struct{ previous, next int32 }
}

var seed = maphash.MakeSeed()

func hash(key string) uint32 { return uint32(maphash.String(seed, key)) }

// keys returns the keys by which a record is found. A job has only its own id.
func keys(r *ebbv1.MirrorRecord) []string {
	if a := r.GetAlloc(); a != nil {
		return []string{byOwnID: a.Id, byNodeID: a.NodeId, byJobID: a.JobId}
	}
	return []string{byOwnID: r.GetJob().GetId()}
}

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

// add stores a record that is not there yet.
func (s *packedStore) add(r *ebbv1.MirrorRecord, encoded []byte) {
	position := s.freeSlot()
	s.at(position).encoded = string(encoded)
	for c, key := range keys(r) {
		if s.first[c] == nil {
			s.first[c] = map[uint32]int32{}
		}
		h := hash(key)
		if next := s.first[c][h]; next != 0 {
			s.at(position).links[c].next, s.at(next).links[c].previous = next, position
		}
		s.first[c][h] = position
	}
}

// has reports whether the record with this id has exactly this encoding.
func (s *packedStore) has(id string, encoded []byte) bool {
	for position := s.first[byOwnID][hash(id)]; position != 0; position = s.at(position).links[byOwnID].next {
		if s.at(position).encoded == string(encoded) {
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
		to(s.remove(s.first[c][h]))
	}
}

func (s *packedStore) remove(position int32) *ebbv1.MirrorRecord {
	r := s.at(position).decode()
	for c, key := range keys(r) {
		link := s.at(position).links[c]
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
	*s.at(position), s.free = slot{}, append(s.free, position)
	return r
}

// all yields a copy of each record.
func (s *packedStore) all() iter.Seq[*ebbv1.MirrorRecord] {
	return func(yield func(*ebbv1.MirrorRecord) bool) {
		for position := int32(1); position <= s.used; position++ {
			if s.at(position).encoded != "" && !yield(s.at(position).decode()) {
				return
			}
		}
	}
}

func (s *slot) decode() *ebbv1.MirrorRecord {
	r := &ebbv1.MirrorRecord{}
	if err := proto.Unmarshal([]byte(s.encoded), r); err != nil {
		panic("a packed record does not decode: " + err.Error())
	}
	return r
}

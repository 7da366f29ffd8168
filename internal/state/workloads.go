package state

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// Unpacked records are packed again once there are this many, but not more often than this, since open drains unpack theirs again at once.
	repackAbove    = 50_000
	repackInterval = 10 * time.Minute
)

// Workloads holds a cluster's jobs and allocs. No drain concerns most of them, so they stay packed until a method asks for them. A lookup therefore
// changes the Workloads, but never a slice that it has returned earlier.
type Workloads struct {
	jobs                    map[string]*ebbv1.Job
	allocs                  map[string]*ebbv1.Alloc
	byNode, byJob, byBudget allocIndex

	packedJobs, packedAllocs packedStore
	repackedAt               time.Time
	scratch                  []byte
}

// NewWorkloads returns an empty Workloads.
func NewWorkloads() *Workloads {
	return &Workloads{jobs: map[string]*ebbv1.Job{}, allocs: map[string]*ebbv1.Alloc{}, byNode: allocIndex{}, byJob: allocIndex{}, byBudget: allocIndex{}}
}

// Load applies a job's or an alloc's record, and returns the node and job that it concerns.
// encoded is the record as it was stored, or nil.
func (w *Workloads) Load(r *ebbv1.MirrorRecord, encoded []byte) (nodeID, jobID string) {
	if job := r.GetJob(); job != nil {
		if w.KnownJob(job.Id) != nil || r.Removed || !w.pack(&w.packedJobs, r, encoded) {
			putOrRemove(w.jobs, job.Id, job, r.Removed)
		}
		return "", job.Id
	}
	a := r.GetAlloc()
	old := w.Alloc(a.Id)
	if old != nil {
		nodeID, jobID = old.NodeId, old.JobId
		w.unindex(old)
	}
	if r.Removed {
		return nodeID, jobID
	}
	if old != nil || !packable(a) || !w.pack(&w.packedAllocs, r, encoded) {
		w.index(r)
	}
	return a.NodeId, a.JobId
}

// packable reports whether an alloc may be packed. The packed store has no index by budget, health or missing capacity.
func packable(a *ebbv1.Alloc) bool {
	return a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY && len(a.BudgetIds) == 0 && a.NoRoom == ""
}

// encode returns a record's bytes, which are valid until the next call. It returns nil for a record that cannot be encoded.
func (w *Workloads) encode(r *ebbv1.MirrorRecord) (encoded []byte) {
	var err error
	if w.scratch, err = (proto.MarshalOptions{}).MarshalAppend(w.scratch[:0], r); err != nil {
		return nil
	}
	return w.scratch
}

func (w *Workloads) pack(s *packedStore, r *ebbv1.MirrorRecord, encoded []byte) bool {
	if encoded == nil {
		encoded = w.encode(r)
	}
	record, err := summarize(encoded)
	if err == nil {
		s.add(record, bytes.Clone(encoded))
	}
	return err == nil
}

// LoadEncoded is Load for a record that has not been decoded. It keeps the bytes.
func (w *Workloads) LoadEncoded(encoded []byte) error {
	record, err := summarize(encoded)
	if err != nil {
		return err
	}
	id, store := record.keys[byOwnID], &w.packedJobs
	if !record.isAlloc {
		delete(w.jobs, string(id))
	} else if store = &w.packedAllocs; w.allocs[string(id)] != nil {
		w.unindex(w.allocs[string(id)])
	}
	if store.drop(id, record.isAlloc); record.packable {
		store.add(record, encoded)
		return nil
	}
	r := &ebbv1.MirrorRecord{}
	if err = proto.Unmarshal(encoded, r); err == nil && !r.Removed {
		w.index(r)
	}
	return err
}

// Count returns the number of jobs and allocs.
func (w *Workloads) Count() int {
	return len(w.jobs) + len(w.allocs) + w.packedJobs.count() + w.packedAllocs.count()
}

// Encoded returns the record of every job and alloc. Later changes do not affect the result.
func (w *Workloads) Encoded() [][]byte {
	all := slices.AppendSeq(slices.AppendSeq(make([][]byte, 0, w.Count()), w.packedJobs.all()), w.packedAllocs.all())
	packed := len(all)
	for _, job := range w.jobs {
		all = append(all, bytes.Clone(w.encode(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}})))
	}
	for _, a := range w.allocs {
		all = append(all, bytes.Clone(w.encode(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})))
	}
	// A map has no order, and the same inputs have to lead to the same commits.
	slices.SortFunc(all[packed:], bytes.Compare)
	return all
}

// IsPacked reports whether exactly this record of a job or an alloc is in the packed store. It does not unpack it.
func (w *Workloads) IsPacked(r *ebbv1.MirrorRecord) bool {
	if a := r.GetAlloc(); a != nil {
		return packable(a) && w.packedAllocs.has(a.Id, w.encode(r))
	}
	return w.packedJobs.has(r.GetJob().GetId(), w.encode(r))
}

// Repack packs the unpacked records again, if there are many and the last time was long enough ago.
func (w *Workloads) Repack(now time.Time) {
	if len(w.allocs)+len(w.jobs) >= repackAbove && now.Sub(w.repackedAt) >= repackInterval {
		w.packAll()
		w.repackedAt = now
	}
}

func (w *Workloads) packAll() {
	// The maps are replaced, since Go's maps do not shrink.
	old := *w
	*w = *NewWorkloads()
	w.packedJobs, w.packedAllocs = old.packedJobs, old.packedAllocs
	for _, job := range old.jobs {
		w.Load(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}}, nil)
	}
	for _, a := range old.allocs {
		w.Load(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}}, nil)
	}
}

func (w *Workloads) index(r *ebbv1.MirrorRecord) {
	a := r.GetAlloc()
	w.allocs[a.Id] = a
	w.byNode.add(a.NodeId, a)
	w.byJob.add(a.JobId, a)
	for _, id := range a.BudgetIds {
		w.byBudget.add(id, a)
	}
}

func (w *Workloads) unindex(a *ebbv1.Alloc) {
	delete(w.allocs, a.Id)
	w.byNode.remove(a.NodeId, a)
	w.byJob.remove(a.JobId, a)
	for _, id := range a.BudgetIds {
		w.byBudget.remove(id, a)
	}
}

// Alloc returns nil for an alloc that has exited.
func (w *Workloads) Alloc(id string) *ebbv1.Alloc {
	if a := w.allocs[id]; a != nil {
		return a
	}
	w.packedAllocs.take(byOwnID, id, w.index)
	return w.allocs[id]
}

// KnownJob returns nil for a job that the mirror does not have.
func (w *Workloads) KnownJob(id string) *ebbv1.Job {
	if job := w.jobs[id]; job != nil {
		return job
	}
	w.packedJobs.take(byOwnID, id, func(r *ebbv1.MirrorRecord) { w.jobs[r.GetJob().Id] = r.GetJob() })
	return w.jobs[id]
}

// Job never returns nil. A job that the mirror does not have counts as a service that needs all its copies, and moves one at a time.
func (w *Workloads) Job(id string) *ebbv1.Job {
	if job := w.KnownJob(id); job != nil {
		return job
	}
	return &ebbv1.Job{Id: id, Name: id, Class: ebbv1.Class_CLASS_SERVICE, Count: uint32(len(w.OfJob(id))), MaxParallel: 1}
}

// OnNode returns a node's allocs.
func (w *Workloads) OnNode(nodeID string) []*ebbv1.Alloc {
	w.packedAllocs.take(byNodeID, nodeID, w.index)
	return w.byNode[nodeID]
}

// OfJob returns a job's allocs.
func (w *Workloads) OfJob(jobID string) []*ebbv1.Alloc {
	w.packedAllocs.take(byJobID, jobID, w.index)
	return w.byJob[jobID]
}

// OfBudget returns the allocs that a budget counts.
func (w *Workloads) OfBudget(id string) []*ebbv1.Alloc { return w.byBudget[id] }

// Jobs yields every job, in no order. The caller must not look up jobs or allocs during the iteration.
func (w *Workloads) Jobs() iter.Seq[*ebbv1.Job] {
	return every(w.jobs, &w.packedJobs, (*ebbv1.MirrorRecord).GetJob)
}

// Allocs yields every alloc, in the same way as Jobs.
func (w *Workloads) Allocs() iter.Seq[*ebbv1.Alloc] {
	return every(w.allocs, &w.packedAllocs, (*ebbv1.MirrorRecord).GetAlloc)
}

func every[T any](listed map[string]T, s *packedStore, of func(*ebbv1.MirrorRecord) T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, item := range listed {
			if !yield(item) {
				return
			}
		}
		for encoded := range s.all() {
			if !yield(of(decode(encoded))) {
				return
			}
		}
	}
}

// Unhealthy returns the allocs in any other state than healthy.
func (w *Workloads) Unhealthy() []*ebbv1.Alloc {
	return w.unpacked(func(a *ebbv1.Alloc) bool { return a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY })
}

// Unplaceable returns the allocs for whose replacements there was no capacity.
func (w *Workloads) Unplaceable() []*ebbv1.Alloc {
	return w.unpacked(func(a *ebbv1.Alloc) bool { return a.NoRoom != "" })
}

func (w *Workloads) unpacked(match func(*ebbv1.Alloc) bool) (allocs []*ebbv1.Alloc) {
	for _, a := range w.allocs {
		if match(a) {
			allocs = append(allocs, a)
		}
	}
	slices.SortFunc(allocs, byID)
	return allocs
}

func byID(a, b *ebbv1.Alloc) int { return cmp.Compare(a.Id, b.Id) }

// allocIndex keeps sorted slices, which take less memory than sets and make decisions repeatable.
type allocIndex map[string][]*ebbv1.Alloc

func (x allocIndex) add(key string, a *ebbv1.Alloc) {
	allocs := x[key]
	at, _ := slices.BinarySearchFunc(allocs, a, byID)
	x[key] = slices.Insert(allocs, at, a)
}

func (x allocIndex) remove(key string, a *ebbv1.Alloc) {
	allocs := x[key]
	if at := slices.Index(allocs, a); len(allocs) > 1 {
		x[key] = slices.Delete(allocs, at, at+1)
	} else {
		delete(x, key)
	}
}

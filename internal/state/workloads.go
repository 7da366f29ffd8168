package state

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// What has been asked for goes back on the shelves once there is so much of it, but no more
	// often than this, since open drains ask for their part again at once.
	repackAbove    = 50_000
	repackInterval = 10 * time.Minute
)

// Workloads is a cluster's jobs and allocs. No drain concerns most of them, so they are shelved until they are
// asked for. Asking thus changes it, but never a slice that it has returned: that one was complete.
type Workloads struct {
	jobs                    map[string]*ebbv1.Job
	allocs                  map[string]*ebbv1.Alloc
	byNode, byJob, byBudget allocIndex

	packedJobs, packedAllocs packedStore
	repackedAt               time.Time
	scratch                  []byte
}

// NewWorkloads returns no jobs and no allocs.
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

// packable reports whether an alloc may be shelved. The shelf cannot find it by its budget, or for having no room.
func packable(a *ebbv1.Alloc) bool {
	return a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY && len(a.BudgetIds) == 0 && a.NoRoom == ""
}

// encode is good until the next call, and nil for a record that no commit would take either.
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
	if encoded != nil {
		s.add(r, encoded)
	}
	return encoded != nil
}

// IsPacked reports whether a job's or an alloc's record is on a shelf just so, and leaves it there.
func (w *Workloads) IsPacked(r *ebbv1.MirrorRecord) bool {
	if a := r.GetAlloc(); a != nil {
		return packable(a) && w.packedAllocs.has(a.Id, w.encode(r))
	}
	return w.packedJobs.has(r.GetJob().GetId(), w.encode(r))
}

// Repack shelves again what has been asked for, if it is time.
func (w *Workloads) Repack(now time.Time) {
	if len(w.allocs)+len(w.jobs) >= repackAbove && now.Sub(w.repackedAt) >= repackInterval {
		w.packAll()
		w.repackedAt = now
	}
}

func (w *Workloads) packAll() {
	// New maps, since Go's do not shrink.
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

// Alloc is nil for an alloc that has exited.
func (w *Workloads) Alloc(id string) *ebbv1.Alloc {
	if a := w.allocs[id]; a != nil {
		return a
	}
	w.packedAllocs.take(byOwnID, id, w.index)
	return w.allocs[id]
}

// KnownJob is nil for a job that the mirror does not have.
func (w *Workloads) KnownJob(id string) *ebbv1.Job {
	if job := w.jobs[id]; job != nil {
		return job
	}
	w.packedJobs.take(byOwnID, id, func(r *ebbv1.MirrorRecord) { w.jobs[r.GetJob().Id] = r.GetJob() })
	return w.jobs[id]
}

// Job is never nil. A job that the mirror does not have is taken for a service that
// needs every copy that it has, and moves one at a time.
func (w *Workloads) Job(id string) *ebbv1.Job {
	if job := w.KnownJob(id); job != nil {
		return job
	}
	return &ebbv1.Job{Id: id, Name: id, Class: ebbv1.Class_CLASS_SERVICE, Count: uint32(len(w.OfJob(id))), MaxParallel: 1}
}

// OnNode is a node's allocs.
func (w *Workloads) OnNode(nodeID string) []*ebbv1.Alloc {
	w.packedAllocs.take(byNodeID, nodeID, w.index)
	return w.byNode[nodeID]
}

// OfJob is a job's allocs.
func (w *Workloads) OfJob(jobID string) []*ebbv1.Alloc {
	w.packedAllocs.take(byJobID, jobID, w.index)
	return w.byJob[jobID]
}

// OfBudget is the allocs that a budget counts.
func (w *Workloads) OfBudget(id string) []*ebbv1.Alloc { return w.byBudget[id] }

// Jobs yields every job, in no order. Nothing may be asked for meanwhile.
func (w *Workloads) Jobs() iter.Seq[*ebbv1.Job] {
	return every(w.jobs, &w.packedJobs, (*ebbv1.MirrorRecord).GetJob)
}

// Allocs is Jobs for allocs.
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
		for r := range s.all() {
			if !yield(of(r)) {
				return
			}
		}
	}
}

// Unhealthy is the allocs in any other state than healthy.
func (w *Workloads) Unhealthy() []*ebbv1.Alloc {
	return w.unpacked(func(a *ebbv1.Alloc) bool { return a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY })
}

// Unplaceable is the allocs for whose replacements there was no room.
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

package cluster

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
	tidyAbove    = 50_000
	tidyInterval = 10 * time.Minute
)

// Work is a cluster's jobs and allocs. No drain concerns most of them, so they are shelved until they are
// asked for. Asking thus changes it, but never a slice that it has returned: that one was complete.
type Work struct {
	jobs                    map[string]*ebbv1.Job
	allocs                  map[string]*ebbv1.Alloc
	byNode, byJob, byBudget allocIndex

	jobShelf, allocShelf shelf
	tidiedAt             time.Time
	scratch              []byte
}

// NewWork returns no jobs and no allocs.
func NewWork() *Work {
	return &Work{jobs: map[string]*ebbv1.Job{}, allocs: map[string]*ebbv1.Alloc{}, byNode: allocIndex{}, byJob: allocIndex{}, byBudget: allocIndex{}}
}

// Load applies a job's or an alloc's record, and returns the node and job that it concerns.
// encoded is the record as it was stored, or nil.
func (w *Work) Load(r *ebbv1.MirrorRecord, encoded []byte) (nodeID, jobID string) {
	if job := r.GetJob(); job != nil {
		if w.KnownJob(job.Id) != nil || r.Removed || !w.shelve(&w.jobShelf, r, encoded) {
			put(w.jobs, job.Id, job, r.Removed)
		}
		return "", job.Id
	}
	a := r.GetAlloc()
	old := w.Alloc(a.Id)
	if old != nil {
		nodeID, jobID = old.NodeId, old.JobId
		w.unlist(old)
	}
	if r.Removed {
		return nodeID, jobID
	}
	if old != nil || !quiet(a) || !w.shelve(&w.allocShelf, r, encoded) {
		w.list(r)
	}
	return a.NodeId, a.JobId
}

// quiet reports whether an alloc may be shelved. The shelf cannot find it by its budget, or for having no room.
func quiet(a *ebbv1.Alloc) bool {
	return a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY && len(a.BudgetIds) == 0 && a.NoRoom == ""
}

// encode is good until the next call, and nil for a record that no commit would take either.
func (w *Work) encode(r *ebbv1.MirrorRecord) (encoded []byte) {
	var err error
	if w.scratch, err = (proto.MarshalOptions{}).MarshalAppend(w.scratch[:0], r); err != nil {
		return nil
	}
	return w.scratch
}

func (w *Work) shelve(s *shelf, r *ebbv1.MirrorRecord, encoded []byte) bool {
	if encoded == nil {
		encoded = w.encode(r)
	}
	if encoded != nil {
		s.add(r, encoded)
	}
	return encoded != nil
}

// Shelved reports whether a job's or an alloc's record is on a shelf just so, and leaves it there.
func (w *Work) Shelved(r *ebbv1.MirrorRecord) bool {
	if a := r.GetAlloc(); a != nil {
		return quiet(a) && w.allocShelf.has(a.Id, w.encode(r))
	}
	return w.jobShelf.has(r.GetJob().GetId(), w.encode(r))
}

// Tidy shelves again what has been asked for, if it is time.
func (w *Work) Tidy(now time.Time) {
	if len(w.allocs)+len(w.jobs) >= tidyAbove && now.Sub(w.tidiedAt) >= tidyInterval {
		w.reshelve()
		w.tidiedAt = now
	}
}

func (w *Work) reshelve() {
	// New maps, since Go's do not shrink.
	old := *w
	*w = *NewWork()
	w.jobShelf, w.allocShelf = old.jobShelf, old.allocShelf
	for _, job := range old.jobs {
		w.Load(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Job{Job: job}}, nil)
	}
	for _, a := range old.allocs {
		w.Load(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}}, nil)
	}
}

func (w *Work) list(r *ebbv1.MirrorRecord) {
	a := r.GetAlloc()
	w.allocs[a.Id] = a
	w.byNode.add(a.NodeId, a)
	w.byJob.add(a.JobId, a)
	for _, id := range a.BudgetIds {
		w.byBudget.add(id, a)
	}
}

func (w *Work) unlist(a *ebbv1.Alloc) {
	delete(w.allocs, a.Id)
	w.byNode.remove(a.NodeId, a)
	w.byJob.remove(a.JobId, a)
	for _, id := range a.BudgetIds {
		w.byBudget.remove(id, a)
	}
}

// Alloc is nil for an alloc that has exited.
func (w *Work) Alloc(id string) *ebbv1.Alloc {
	if a := w.allocs[id]; a != nil {
		return a
	}
	w.allocShelf.take(byOwnID, id, w.list)
	return w.allocs[id]
}

// KnownJob is nil for a job that the mirror does not have.
func (w *Work) KnownJob(id string) *ebbv1.Job {
	if job := w.jobs[id]; job != nil {
		return job
	}
	w.jobShelf.take(byOwnID, id, func(r *ebbv1.MirrorRecord) { w.jobs[r.GetJob().Id] = r.GetJob() })
	return w.jobs[id]
}

// Job is never nil. A job that the mirror does not have is taken for a service that
// needs every copy that it has, and moves one at a time.
func (w *Work) Job(id string) *ebbv1.Job {
	if job := w.KnownJob(id); job != nil {
		return job
	}
	return &ebbv1.Job{Id: id, Name: id, Class: ebbv1.Class_CLASS_SERVICE, Count: uint32(len(w.OfJob(id))), MaxParallel: 1}
}

// OnNode is a node's allocs.
func (w *Work) OnNode(nodeID string) []*ebbv1.Alloc {
	w.allocShelf.take(byNodeID, nodeID, w.list)
	return w.byNode[nodeID]
}

// OfJob is a job's allocs.
func (w *Work) OfJob(jobID string) []*ebbv1.Alloc {
	w.allocShelf.take(byJobID, jobID, w.list)
	return w.byJob[jobID]
}

// OfBudget is the allocs that a budget counts.
func (w *Work) OfBudget(id string) []*ebbv1.Alloc { return w.byBudget[id] }

// Jobs yields every job, in no order. Nothing may be asked for meanwhile.
func (w *Work) Jobs() iter.Seq[*ebbv1.Job] {
	return every(w.jobs, &w.jobShelf, (*ebbv1.MirrorRecord).GetJob)
}

// Allocs is Jobs for allocs.
func (w *Work) Allocs() iter.Seq[*ebbv1.Alloc] {
	return every(w.allocs, &w.allocShelf, (*ebbv1.MirrorRecord).GetAlloc)
}

func every[T any](listed map[string]T, s *shelf, of func(*ebbv1.MirrorRecord) T) iter.Seq[T] {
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
func (w *Work) Unhealthy() []*ebbv1.Alloc {
	return w.listed(func(a *ebbv1.Alloc) bool { return a.State != ebbv1.AllocState_ALLOC_STATE_HEALTHY })
}

// Cramped is the allocs for whose replacements there was no room.
func (w *Work) Cramped() []*ebbv1.Alloc {
	return w.listed(func(a *ebbv1.Alloc) bool { return a.NoRoom != "" })
}

func (w *Work) listed(match func(*ebbv1.Alloc) bool) (allocs []*ebbv1.Alloc) {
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

package rules

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Shortfall is a service whose copies have left a drained node, and have not all been replaced.
type Shortfall struct {
	Job     *ebbv1.Job
	Healthy int
	// Needed is how many healthy copies the drain waits for. It is less than the
	// count when some were bad before the drain touched the job.
	Needed int
}

// Serving counts the copies of a job that the cluster shows as healthy, whether or not a move is in flight.
func Serving(snap state.Snapshot, jobID string) int {
	n := 0
	for _, a := range snap.Mirror.OfJob(jobID) {
		if isServing(snap, a) && !a.Canary {
			n++
		}
	}
	return n
}

// Unjudged counts the copies of a job that run, and that the cluster has found neither healthy nor bad. No budget counts them as healthy.
func Unjudged(snap state.Snapshot, jobID string) int {
	return len(filter(snap.Mirror.OfJob(jobID), func(a *ebbv1.Alloc) bool {
		return a.Running && !a.Canary && a.State == ebbv1.AllocState_ALLOC_STATE_UNREADY && HealthOf(snap, a) == Unproven
	}))
}

func isServing(snap state.Snapshot, a *ebbv1.Alloc) bool {
	return a.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY && HealthOf(snap, a) != Lost
}

// Shortfalls returns the services that d has left short of copies. A job is not short if it has its count of healthy copies, which matters because
// not every replacement is linked to its predecessor. Nor is it short if each copy that left has a healthy replacement, which matters because other
// drains may be keeping the job under its count.
func Shortfalls(snap state.Snapshot, d *ebbv1.Drain) []Shortfall {
	var short []Shortfall
	for _, departures := range state.ByJob(d.Departures) {
		job := snap.Mirror.Job(departures[0].JobId)
		// A system job has a copy on every node, which would be slow to count.
		if job.Class != ebbv1.Class_CLASS_SERVICE {
			continue
		}
		healthy := Serving(snap, job.Id)
		if healthy >= int(job.Count) {
			continue
		}
		replaced := map[string]bool{}
		for _, a := range snap.Mirror.OfJob(job.Id) {
			if a.Replaces != "" && isServing(snap, a) {
				replaced[a.Replaces] = true
			}
		}
		whole, needed := true, 0
		for _, departure := range departures {
			if !departure.Left && departure.MovedAt == nil || replaced[departure.Alloc.Id] {
				continue
			}
			whole = false
			if departure.AwaitsReplacement {
				needed = max(needed, int(job.Count)-int(departure.BadCopies))
			}
		}
		if !whole {
			short = append(short, Shortfall{Job: job, Healthy: healthy, Needed: needed})
		}
	}
	return short
}

// SettleEnd returns when a drain that is settling stops waiting for replacements.
func SettleEnd(d *ebbv1.Drain) time.Time {
	end, deadline := d.EmptiedAt.AsTime().Add(d.Settle.AsDuration()), d.Deadline.AsTime()
	if suspended := d.PausedAt != nil && d.PausedAt.AsTime().Before(deadline); d.Deadline != nil && !suspended && deadline.Before(end) {
		return deadline
	}
	return end
}

// AwaitedReplacements returns the shortfalls that a drain that is settling still waits for.
func AwaitedReplacements(snap state.Snapshot, d *ebbv1.Drain) []Shortfall {
	if !snap.Now.Before(SettleEnd(d)) {
		return nil
	}
	var awaited []Shortfall
	for _, s := range Shortfalls(snap, d) {
		if s.Healthy < s.Needed {
			awaited = append(awaited, s)
		}
	}
	return awaited
}

// landingWait is how long the drain of an empty node waits to see where a replacement is placed, if that replacement tolerates the cordon. Neither
// settle nor a deadline shortens it.
const landingWait = 10 * time.Second

// AwaitedLandings names, in the cluster's words, the services whose replacements have no node yet, and could be placed on d's node.
func AwaitedLandings(snap state.Snapshot, d *ebbv1.Drain) (names []string) {
	if snap.Now.Sub(d.EmptiedAt.AsTime()) >= landingWait {
		return nil
	}
	for _, departures := range state.ByJob(d.Departures) {
		job := snap.Mirror.Job(departures[0].JobId)
		if job.Class != ebbv1.Class_CLASS_SERVICE || !slices.ContainsFunc(departures, (*ebbv1.Departure).GetIgnoresCordon) {
			continue
		}
		if b := JobBudget(snap, job.Id, func(string) bool { return false }); b.Healthy+b.Unproven+b.Bad < b.Count {
			names = append(names, snap.JobWords(job.Name))
		}
	}
	return names
}

// detachWait is how long a drain waits for volumes to detach. A deadline does not shorten it, because a machine that is switched off with a volume
// attached blocks the replacement for far longer.
const detachWait = 2 * time.Minute

func detachEnd(d *ebbv1.Drain) time.Time { return d.EmptiedAt.AsTime().Add(detachWait) }

// AwaitedVolumes returns the volumes that a drain that is settling still waits to see detached.
func AwaitedVolumes(snap state.Snapshot, d *ebbv1.Drain) []string {
	if !snap.Now.Before(detachEnd(d)) {
		return nil
	}
	return Detaching(snap, d)
}

// Detaching returns the volumes of allocs that have left d's node, which are still attached to it.
func Detaching(snap state.Snapshot, d *ebbv1.Drain) []string {
	return slices.DeleteFunc(slices.Clone(snap.Mirror.Node(d.Node.Id).GetDetachingVolumes()), func(v string) bool { return slices.Contains(d.IdleVolumes, v) })
}

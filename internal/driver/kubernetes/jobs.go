package kubernetes

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// peakRetention is how long ebb assumes that a custom controller still wants its recent highest number of pods.
const peakRetention = 5 * time.Minute

// job is the topmost controller that ebb can see above some pods.
type job struct {
	ref
	pods map[string]bool
	// These three have the values that were last reported.
	count           uint32
	partOfEbb       bool
	capacityUnknown []string
	// peak is the job's recent highest number of pods. droppedAt is when the number fell below that.
	peak      uint32
	droppedAt time.Time
	// estimated is set if the count depends on the peak.
	estimated bool
}

func (c *controller) top() ref { return cmp.Or(c.parent, c.ref) }

func (m *model) job(r ref) *job {
	if m.jobs[r.uid] == nil {
		m.jobs[r.uid] = &job{ref: r, pods: map[string]bool{}}
	}
	return m.jobs[r.uid]
}

// assignJob moves a pod into the job that now owns it.
func (m *model) assignJob(id string) {
	if old := m.jobs[m.jobOf[id]]; old != nil {
		delete(old.pods, id)
		m.dirtyJobs[old.uid] = true
	}
	p := m.pods[id]
	if p == nil {
		delete(m.jobOf, id)
		delete(m.availableAt, id)
		delete(m.unprotectedAt, id)
		return
	}
	top := p.owner
	if c := m.controllers[top.uid]; c != nil {
		top = c.top()
	}
	m.job(top).pods[id] = true
	m.jobOf[id] = top.uid
	m.dirtyJobs[top.uid] = true
}

func (m *model) flushJobs(r *driver.Report, now time.Time) {
	for _, id := range takeSorted(&m.dirtyJobs) {
		j := m.jobs[id]
		if j == nil {
			continue
		}
		// A service with a count above zero is kept while it has no pods, so that a drain can wait for one.
		if record := m.jobRecord(j, now); len(j.pods) > 0 || record.Count > 0 && record.Class == ebbv1.Class_CLASS_SERVICE {
			if m.scope.hasJob(j) {
				r.Jobs = append(r.Jobs, record)
			}
		} else {
			r.DeletedJobs = append(r.DeletedJobs, id)
			if c := m.controllers[id]; c == nil || c.top() != j.ref {
				delete(m.jobs, id)
				delete(m.recountAt, id)
			}
		}
	}
	m.storedCounts = nil
}

func (m *model) jobRecord(j *job, now time.Time) *ebbv1.Job {
	record := &ebbv1.Job{Id: j.uid, Name: j.String(), Class: ebbv1.Class_CLASS_SERVICE, MaxParallel: 1}
	// If ebb does not watch the pods' controller, it takes their settings from the pod with the lowest UID.
	var first string
	for id := range j.pods {
		first = min(cmp.Or(first, id), id)
		record.PartOfEbb = record.PartOfEbb || m.pods[id].partOfEbb
		for _, why := range m.placementOf(m.pods[id]).unknown {
			if !slices.Contains(record.RoomUnknown, why) {
				record.RoomUnknown = append(record.RoomUnknown, why)
			}
		}
	}
	slices.Sort(record.RoomUnknown)
	// The doubt about a replacement matters most while the job's last pod is gone and no other has come.
	if len(j.pods) == 0 {
		record.RoomUnknown = j.capacityUnknown
	}
	j.capacityUnknown = record.RoomUnknown
	// The job is still part of ebb while its only pod is being replaced.
	j.partOfEbb = record.PartOfEbb || j.partOfEbb && len(j.pods) == 0
	record.PartOfEbb = j.partOfEbb
	sample, c := cmp.Or(m.pods[first], &pod{}), m.controllers[j.uid]
	settings := sample.settings
	if c != nil {
		settings = c.settings
	}
	switch {
	case j.kind == daemonSet || j.kind == staticPod:
		record.Class, record.Exempt = ebbv1.Class_CLASS_SYSTEM, true
	case j.kind == batchJob || j.kind == barePod && sample.runsToEnd:
		record.Class = ebbv1.Class_CLASS_BATCH
	case j.kind == barePod:
	case c != nil && c.top() == j.ref:
		record.Count = c.replicas
	case c != nil:
		// Another controller has adopted this ReplicaSet, and has its count.
	default:
		record.Count = m.customCount(j, now)
		j.estimated = j.peak > 0
	}
	m.applySettings(record, j, c, m.gateSettings(j), sample.settings, settings)
	if record.Surge > 0 && len(j.pods) > 0 {
		record.SurgeWait = durationpb.New(c.surgeSpec.wait)
		// If a quota would refuse a plain replacement too, the capacity check reports it instead.
		if m.quotas.refusal(sample, false) == "" {
			record.SurgeObstacle = m.quotas.refusal(sample, true)
		}
	}
	j.count = record.Count
	return record
}

// gateSettings returns the step and the window that any of a job's pods names. A pod that has one must not move freely because another pod has none,
// as during a rollout, or when an operator annotates only its primary.
func (m *model) gateSettings(j *job) (settings map[string]string) {
	for id := range j.pods {
		for _, key := range []string{driver.BeforeMoveKey, driver.WindowKey} {
			if value := m.pods[id].settings[key]; value > settings[key] {
				if settings == nil {
					settings = map[string]string{}
				}
				settings[key] = value
			}
		}
	}
	return settings
}

// customCount returns the desired count of a controller that ebb does not watch, which may own ReplicaSets, pods, or both.
func (m *model) customCount(j *job, now time.Time) (count uint32) {
	for id := range m.versionsOf[j.uid] {
		count += m.controllers[id].replicas
	}
	if stored, resumed := m.storedCounts[j.uid]; resumed && (len(m.versionsOf[j.uid]) == 0 || len(m.podsOf[j.uid]) > 0) {
		j.peak = stored - min(stored, count)
	}
	return count + m.guessCount(j, now)
}

// guessCount estimates how many directly owned pods a controller wants. The current number would be
// wrong: each eviction would lower it, and so free budget for the next.
func (m *model) guessCount(j *job, now time.Time) uint32 {
	var live, cordoned uint32
	for id := range m.podsOf[j.uid] {
		if p := m.pods[id]; !terminating(p) {
			if live++; m.nodes[p.node].GetCordoned() {
				cordoned++
			}
		}
	}
	// An operator may start the replacement of a pod on a cordoned node before it stops that pod.
	if j.peak > 0 && live > j.peak {
		live = max(j.peak, cordoned, live-cordoned)
	}
	if live >= j.peak || !j.droppedAt.IsZero() && !now.Before(j.droppedAt.Add(peakRetention)) {
		j.peak, j.droppedAt = live, time.Time{}
		delete(m.recountAt, j.uid)
	} else if j.droppedAt.IsZero() {
		j.droppedAt, m.recountAt[j.uid] = now, now.Add(peakRetention)
	}
	return j.peak
}

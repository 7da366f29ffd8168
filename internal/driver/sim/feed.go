package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// feed queues the reports that a watch has yet to deliver.
type feed struct {
	reports []driver.Report
	wake    chan struct{}
	// witness, unless nil, is told of each change at once, even if no watch runs.
	witness func(Change)
}

// publish queues a report. Consecutive changes to allocs share one report.
func (f *feed) publish(r driver.Report) {
	if last := len(f.reports) - 1; last >= 0 && len(r.Allocs) > 0 && len(f.reports[last].Allocs) > 0 {
		f.reports[last].Allocs = append(f.reports[last].Allocs, r.Allocs...)
	} else {
		f.reports = append(f.reports, r)
	}
	f.wakeWatch()
}

func (f *feed) wakeWatch() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *feed) publishNode(n *node) {
	n.version++
	f.publish(driver.Report{Nodes: []*ebbv1.Node{n.record()}})
}

func (n *node) record() *ebbv1.Node {
	var markedAt *timestamppb.Timestamp
	if n.markedBy != "" {
		markedAt = timestamppb.New(n.markedAt)
	}
	return &ebbv1.Node{
		MarkedDrainId: n.markedBy, MarkedAt: markedAt, Tags: n.tags, TagStatus: n.tagStatus(),
		Id: n.id, Name: n.name, Version: n.origin, ProviderId: "sim://" + n.name, Down: n.down, Cordoned: n.cordoned, ClusterDraining: n.clusterDraining,
		DetachingVolumes: slices.Clone(n.detaching), Labels: n.labels, Conditions: n.conditions, BootId: strconv.Itoa(n.boots),
		OwnCordon: n.signed && n.called, ForeignCordon: n.signed && !n.called, SteeringMark: n.steeringMark, ControlPlane: n.controlPlane, Obstacles: n.obstacles,
	}
}

func (j *job) record() *ebbv1.Job {
	return &ebbv1.Job{
		Id: j.Name, Name: j.Name, Class: j.Class, Count: uint32(j.Count + j.raised), MaxParallel: uint32(j.MaxParallel),
		Order: j.Order, RollingOut: j.RollingOut, StoragePlugin: j.StoragePlugin, Grace: durationpb.New(cmp.Or(j.Grace, j.StopDelay)),
		Surge: uint32(j.Surge), SurgeOnRequest: j.SurgeOnRequest, SurgeRaisesCount: j.Surge > 0 && !j.Releases, Version: j.version(),
		PartOfEbb: j.PartOfEbb, SparesLastCopy: j.SparesLastCopy, SurgeWait: optional(j.SurgeWait), SurgeObstacle: j.SurgeObstacle,
		BeforeMove: j.BeforeMove, Window: j.Window,
		Cleanup: optional(j.Cleanup),
	}
}

func optional(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

func (a *alloc) record() *ebbv1.Alloc {
	record := &ebbv1.Alloc{
		Id: a.id, Name: a.name, NodeId: a.node.id, JobId: a.job.Name, State: a.state, Replaces: a.replaces,
		PinnedBy: a.job.PinnedBy, IgnoresCordon: a.job.IgnoresCordon, UnreadyLimit: optional(a.job.UnreadyLimit), Running: a.running,
		Labels: a.job.Labels, Guards: a.job.Guards,
	}
	if a.job.Versions > 1 {
		record.VersionId = fmt.Sprintf("%s/v%d", a.job.Name, a.number%a.job.Versions)
	}
	for _, b := range a.budgets() {
		record.BudgetIds = append(record.BudgetIds, b.Name)
	}
	if len(record.BudgetIds) > 1 && a.state != ebbv1.AllocState_ALLOC_STATE_STOPPING {
		record.Obstacle = severalBudgets
	}
	if a.state != ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		record.Since = timestamppb.New(a.since)
	} else if a.job.Class == ebbv1.Class_CLASS_SERVICE {
		// A replacement starts when the copy before it has exited.
		record.StartUpMillis = driver.StartUpMillis(time.Unix(0, 0), time.Unix(0, 0).Add(a.job.StopDelay+a.job.StartDelay))
	}
	return record
}

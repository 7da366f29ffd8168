package nomad

import (
	"time"

	"github.com/hashicorp/nomad/api"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// alloc holds the fields that ebb reads from an allocation, or from its stub in a list.
type alloc struct {
	ID, Name, Namespace, NodeID, JobID, TaskGroup string
	ClientStatus, DesiredStatus                   string
	// A stub has NextAllocation, but not PreviousAllocation.
	PreviousAllocation, NextAllocation string
	DesiredTransition                  struct{ Migrate, Reschedule bool }
	DeploymentStatus                   struct {
		Healthy   *bool
		Canary    bool
		Timestamp time.Time
	}
	TaskStates map[string]struct {
		State    string
		Restarts uint64
	}
	// JobVersion is only in a stub.
	JobVersion, ModifyIndex uint64
	CreateTime, ModifyTime  int64
}

func (a *alloc) job() jobKey { return jobKey{a.Namespace, a.JobID} }

// tasks reports whether any task has yet to end, and whether any is between a failure and its restart.
func (a *alloc) tasks() (unfinished, restarting bool) {
	for _, task := range a.TaskStates {
		unfinished = unfinished || task.State != "dead"
		restarting = restarting || task.State == "pending" && task.Restarts > 0
	}
	return unfinished, restarting
}

// stopRequested reports whether Nomad has told the alloc to stop. A stop under the reschedule policy counts only once the scheduler
// has acted on it, because Nomad keeps such an alloc running while there is no capacity for its replacement.
func (a *alloc) stopRequested() bool {
	return a.DesiredStatus != api.AllocDesiredStatusRun || a.DesiredTransition.Migrate && !a.DesiredTransition.Reschedule
}

func (a *alloc) state() ebbv1.AllocState {
	unfinished, restarting := a.tasks()
	healthy := a.DeploymentStatus.Healthy
	switch {
	case a.ClientStatus == api.AllocClientStatusLost:
		return ebbv1.AllocState_ALLOC_STATE_VANISHED
	case a.ClientStatus == api.AllocClientStatusFailed && unfinished:
		// An alloc has failed as soon as one task has, while the others are being stopped and its poststop tasks have yet to run.
		return ebbv1.AllocState_ALLOC_STATE_STOPPING
	case a.ClientStatus == api.AllocClientStatusFailed || a.ClientStatus == api.AllocClientStatusComplete:
		return ebbv1.AllocState_ALLOC_STATE_EXITED
	case a.stopRequested():
		return ebbv1.AllocState_ALLOC_STATE_STOPPING
	case healthy != nil && !*healthy:
		return ebbv1.AllocState_ALLOC_STATE_BAD
	case healthy != nil && a.ClientStatus == api.AllocClientStatusRunning && !restarting:
		// Nomad never changes Healthy once it is set, so a later crash shows only in the task states.
		return ebbv1.AllocState_ALLOC_STATE_HEALTHY
	default:
		return ebbv1.AllocState_ALLOC_STATE_UNREADY
	}
}

func (a *alloc) live() bool {
	state := a.state()
	return state != ebbv1.AllocState_ALLOC_STATE_EXITED && state != ebbv1.AllocState_ALLOC_STATE_VANISHED
}

// unhealthy reports whether the alloc should be running but is not healthy.
func (a *alloc) unhealthy() bool {
	state := a.state()
	return state == ebbv1.AllocState_ALLOC_STATE_BAD || state == ebbv1.AllocState_ALLOC_STATE_UNREADY
}

func (a *alloc) record() *ebbv1.Alloc {
	record := &ebbv1.Alloc{
		Id: a.ID, Name: a.Name, NodeId: a.NodeID, JobId: a.job().groupID(a.TaskGroup),
		State: a.state(), Canary: a.DeploymentStatus.Canary, Replaces: a.PreviousAllocation,
	}
	// The alloc has been unready at least since its last change. For other states, the bridge uses the time at which it sees them.
	if record.State == ebbv1.AllocState_ALLOC_STATE_UNREADY && a.ModifyTime > 0 {
		record.Since = timestamppb.New(time.Unix(0, a.ModifyTime))
	}
	if record.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		// Nomad judges health again after scaling or an in-place update, which makes the start-up seem longer than it was.
		record.StartUpMillis = driver.StartUpMillis(time.Unix(0, a.CreateTime), a.DeploymentStatus.Timestamp)
	}
	return record
}

package nomad

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// poststopWait is how long a forced drain waits for poststop tasks, on which Nomad puts no limit.
const poststopWait = 15 * time.Minute

type jobKey struct{ namespace, id string }

// groupID is the mirror's id for a task group. Job ids and group names may hold slashes.
func (k jobKey) groupID(group string) string {
	return k.namespace + "/" + url.PathEscape(k.id) + "/" + url.PathEscape(group)
}

func parseGroupID(id string) (key jobKey, group string) {
	namespace, rest, _ := strings.Cut(id, "/")
	job, group, _ := strings.Cut(rest, "/")
	job, _ = url.PathUnescape(job)
	group, _ = url.PathUnescape(group)
	return jobKey{namespace, job}, group
}

// job holds the fields that ebb reads from a job, or from its stub in a list.
type job struct {
	ID, Namespace, Type, Status string
	Stop                        bool
	ModifyIndex, JobModifyIndex uint64
	Meta                        map[string]string
	// These are not in a stub.
	Constraints []constraint
	TaskGroups  []group
}

type group struct {
	Name          string
	Count         uint32
	Meta          map[string]string
	Migrate       *struct{ MaxParallel uint32 }
	ShutdownDelay time.Duration
	Tasks         []task
	Constraints   []constraint
	Scaling       *struct{ Max uint32 }
	Volumes       map[string]volume
	EphemeralDisk struct{ Migrate bool }
}

type volume struct {
	ReadOnly, PerAlloc, Sticky bool
	Type, Source, AccessMode   string
}

type task struct {
	Name                       string
	KillTimeout, ShutdownDelay time.Duration
	Leader                     bool
	Lifecycle                  *lifecycle
	CSIPluginConfig            *struct{}
	Constraints                []constraint
	Resources                  struct{ CPU, MemoryMB uint32 }
}

type lifecycle struct {
	Hook    string
	Sidecar bool
}

func (j *job) key() jobKey { return jobKey{j.Namespace, j.ID} }

// records returns one mirror record for each task group.
func (j *job) records() []*ebbv1.Job {
	var records []*ebbv1.Job
	for _, g := range j.TaskGroups {
		record := &ebbv1.Job{
			Id: j.key().groupID(g.Name), Name: j.Namespace + "/" + j.ID, Class: j.class(),
			Count: g.Count, MaxParallel: 1, Grace: durationpb.New(g.grace()),
			Version: strconv.FormatUint(j.JobModifyIndex, 10), SurgeRefusal: j.surgeRefusal(g), Resources: g.resources(),
		}
		if len(j.TaskGroups) > 1 {
			record.Name, record.SpecId = record.Name+"."+g.Name, j.key().groupID("")
		}
		if j.Stop {
			record.Count = 0
		}
		if g.Migrate != nil {
			record.MaxParallel = g.Migrate.MaxParallel
		}
		for _, t := range g.Tasks {
			record.StoragePlugin = record.StoragePlugin || t.CSIPluginConfig != nil
			if t.Lifecycle != nil && t.Lifecycle.Hook == api.TaskLifecycleHookPoststop {
				record.Cleanup = durationpb.New(poststopWait)
			}
		}
		if driver.ApplySettings(record, j.Meta, g.Meta); record.Surge > 0 && g.Scaling != nil {
			record.Surge = min(record.Surge, g.Scaling.Max-g.Count)
		}
		record.SurgeRaisesCount = record.Surge > 0
		records = append(records, record)
	}
	return records
}

func (j *job) surgeRefusal(g group) string {
	for _, name := range slices.Sorted(maps.Keys(g.Volumes)) {
		if v := g.Volumes[name]; v.PerAlloc {
			return "its volume " + name + " is one for each allocation"
		} else if !v.ReadOnly && v.AccessMode != string(api.CSIVolumeAccessModeMultiNodeMultiWriter) {
			return "its volume " + name + " takes one writer at a time"
		}
	}
	switch {
	case j.class() != ebbv1.Class_CLASS_SERVICE:
		return "it is not a service"
	case g.Scaling != nil && g.Count >= g.Scaling.Max:
		return "its count is the max of its scaling policy"
	default:
		return ""
	}
}

func (j *job) class() ebbv1.Class {
	switch j.Type {
	case api.JobTypeSystem:
		return ebbv1.Class_CLASS_SYSTEM
	case api.JobTypeBatch, api.JobTypeSysbatch:
		return ebbv1.Class_CLASS_BATCH
	default:
		return ebbv1.Class_CLASS_SERVICE
	}
}

// resources adds up what a group's main tasks and sidecars take. It returns nil if that is nothing.
func (g group) resources() *ebbv1.Resources {
	sum := &ebbv1.Resources{}
	for _, t := range g.Tasks {
		if t.Lifecycle == nil || t.Lifecycle.Sidecar {
			sum.Cpu, sum.MemoryMib = sum.Cpu+t.Resources.CPU, sum.MemoryMib+t.Resources.MemoryMB
		}
	}
	if sum.Cpu+sum.MemoryMib == 0 {
		return nil
	}
	return sum
}

// grace returns the longest time that a group takes to exit. Its main tasks stop in parallel. A
// leader task, and tasks with a lifecycle hook, stop one after another.
func (g group) grace() time.Duration {
	var together, inTurn time.Duration
	for _, t := range g.Tasks {
		if takes := t.ShutdownDelay + t.KillTimeout; t.Leader || t.Lifecycle != nil {
			inTurn += takes
		} else {
			together = max(together, takes)
		}
	}
	return g.ShutdownDelay + together + inTurn
}

// traits holds the parts of a group's spec that affect its allocs' records.
type traits struct {
	// stickyVolume names a host volume that each alloc's replacement must have too.
	stickyVolume    string
	nodeConstraints []constraint
	// lifecycleTasks names the tasks that have a lifecycle, and so are not its main tasks.
	lifecycleTasks []string
}

func (j *job) traits() map[string]traits {
	all := map[string]traits{}
	for _, g := range j.TaskGroups {
		found := traits{nodeConstraints: j.nodeConstraints(g)}
		for _, name := range slices.Sorted(maps.Keys(g.Volumes)) {
			if v := g.Volumes[name]; v.Sticky && found.stickyVolume == "" {
				found.stickyVolume = v.Source
			}
		}
		for _, t := range g.Tasks {
			if t.Lifecycle != nil {
				found.lifecycleTasks = append(found.lifecycleTasks, t.Name)
			}
		}
		all[j.key().groupID(g.Name)] = found
	}
	return all
}

// runs reports whether one of an alloc's main tasks is running.
func (t traits) runs(a *alloc) bool {
	for name, task := range a.TaskStates {
		if task.State == "running" && !slices.Contains(t.lifecycleTasks, name) {
			return true
		}
	}
	return false
}

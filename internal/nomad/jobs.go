package nomad

import (
	"net/url"
	"time"

	"github.com/hashicorp/nomad/api"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/cluster"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

type jobKey struct{ namespace, id string }

// groupID is the mirror's id for a task group. Job ids and group names may hold slashes.
func (k jobKey) groupID(group string) string {
	return k.namespace + "/" + url.PathEscape(k.id) + "/" + url.PathEscape(group)
}

// job is the fields that ebb reads, of a job or of its stub in a list.
type job struct {
	ID, Namespace, Type, Status string
	Stop                        bool
	JobModifyIndex              uint64
	Meta                        map[string]string
	// TaskGroups is not in a stub.
	TaskGroups []group
}

type group struct {
	Name          string
	Count         uint32
	Meta          map[string]string
	Migrate       *struct{ MaxParallel uint32 }
	ShutdownDelay time.Duration
	Tasks         []task
}

type task struct {
	KillTimeout, ShutdownDelay time.Duration
	Leader                     bool
	Lifecycle                  *struct{}
	CSIPluginConfig            *struct{}
}

func (j *job) key() jobKey { return jobKey{j.Namespace, j.ID} }

// records has one job of the mirror for each task group.
func (j *job) records() []*ebbv1.Job {
	var records []*ebbv1.Job
	for _, g := range j.TaskGroups {
		record := &ebbv1.Job{
			Id: j.key().groupID(g.Name), Name: j.Namespace + "/" + j.ID, Class: j.class(),
			Count: g.Count, MaxParallel: 1, Grace: durationpb.New(g.grace()),
		}
		if len(j.TaskGroups) > 1 {
			record.Name += "." + g.Name
		}
		if j.Stop {
			record.Count = 0
		}
		if g.Migrate != nil {
			record.MaxParallel = g.Migrate.MaxParallel
		}
		for _, t := range g.Tasks {
			record.StoragePlugin = record.StoragePlugin || t.CSIPluginConfig != nil
		}
		cluster.Tune(record, j.Meta, g.Meta)
		records = append(records, record)
	}
	return records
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

// grace is the longest that a group takes to exit. Its main tasks stop together;
// a leader, and tasks with a lifecycle, take turns of their own.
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

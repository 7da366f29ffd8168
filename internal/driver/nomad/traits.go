package nomad

import (
	"maps"
	"slices"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// traits is what a group's spec says about its allocs.
type traits struct {
	// stickyVolume names a host volume that each alloc's replacement must have too.
	stickyVolume string
	// helpers names the tasks that have a lifecycle, and so are not its main tasks.
	helpers []string
}

func (j *job) traits() map[string]traits {
	all := map[string]traits{}
	for _, g := range j.TaskGroups {
		var found traits
		for _, name := range slices.Sorted(maps.Keys(g.Volumes)) {
			if v := g.Volumes[name]; v.Sticky && found.stickyVolume == "" {
				found.stickyVolume = v.Source
			}
		}
		for _, t := range g.Tasks {
			if t.Lifecycle != nil {
				found.helpers = append(found.helpers, t.Name)
			}
		}
		all[j.key().groupID(g.Name)] = found
	}
	return all
}

func (t traits) pin(record *ebbv1.Alloc) {
	if t.stickyVolume != "" {
		record.PinnedBy = "its sticky host volume " + t.stickyVolume
		record.Unpin = "Copy its data to another node and take sticky off the volume in its job"
	}
}

// runs reports whether one of an alloc's main tasks is running.
func (t traits) runs(a *alloc) bool {
	for name, task := range a.TaskStates {
		if task.State == "running" && !slices.Contains(t.helpers, name) {
			return true
		}
	}
	return false
}

package nomad

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// allocWithJob is an entry in a node's list of allocs, which includes the alloc's own version of the job.
type allocWithJob struct {
	alloc
	Job job
}

// needsOf returns the work that the node still does for an alloc that has exited.
func (d *Driver) needsOf(ctx context.Context, a *allocWithJob) (needs []driver.Need, _ error) {
	i := slices.IndexFunc(a.Job.TaskGroups, func(g group) bool { return g.Name == a.TaskGroup })
	if i < 0 {
		return nil, nil
	}
	g := a.Job.TaskGroups[i]
	if g.EphemeralDisk.Migrate && a.NextAllocation != "" {
		if copying, err := d.awaitsDisk(ctx, a.NextAllocation); err != nil {
			return nil, err
		} else if copying {
			needs = append(needs, driver.Need{What: "the replacement of " + a.Name + " has yet to copy its ephemeral disk", Before: ebbv1.Stage_STAGE_EMPTY})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(g.Volumes)) {
		v := g.Volumes[name]
		if v.Type != "csi" {
			continue
		}
		id := sourceFor(v.Source, v.PerAlloc, a.Name)
		if claimed, err := d.claimsVolume(ctx, &a.alloc, id); err != nil {
			return nil, err
		} else if claimed {
			// The node's plugins have to run until they have unmounted it.
			needs = append(needs, driver.Need{What: a.Name + " has yet to release the CSI volume " + id, Before: ebbv1.Stage_STAGE_STORAGE})
		}
	}
	return needs, nil
}

// sourceFor is the volume that an alloc asks for. With per_alloc, its name ends in the alloc's index: "data[2]".
func sourceFor(source string, perAlloc bool, allocName string) string {
	if i := strings.LastIndex(allocName, "["); perAlloc && i >= 0 {
		return source + allocName[i:]
	}
	return source
}

// awaitsDisk reports whether a replacement may still be copying. Its client starts no task before the copy has ended.
func (d *Driver) awaitsDisk(ctx context.Context, allocID string) (bool, error) {
	next := &alloc{}
	if err := d.client.read(ctx, "/v1/allocation/"+url.PathEscape(allocID), next); err != nil {
		return false, ignoreNotFound(err)
	}
	for _, task := range next.TaskStates {
		// An alloc is pending again while its tasks wait to restart.
		if task.State != "pending" || task.Restarts > 0 {
			return false, nil
		}
	}
	return next.ClientStatus == api.AllocClientStatusPending && next.DesiredStatus == api.AllocDesiredStatusRun, nil
}

// claimsVolume reports whether an alloc still has a claim on a CSI volume. Nomad drops that once the volume is unpublished.
func (d *Driver) claimsVolume(ctx context.Context, a *alloc, volumeID string) (bool, error) {
	var volumeClaims struct{ ReadAllocs, WriteAllocs map[string]*struct{} }
	_, err := d.client.get(ctx, "/v1/volume/csi/"+url.PathEscape(volumeID), &volumeClaims, api.QueryOptions{Namespace: a.Namespace})
	_, reads := volumeClaims.ReadAllocs[a.ID]
	_, writes := volumeClaims.WriteAllocs[a.ID]
	return reads || writes, ignoreNotFound(err)
}

// Inspect implements driver.Driver.
func (d *Driver) Inspect(ctx context.Context, target *ebbv1.Node) (driver.Inspection, error) {
	var allocs []*allocWithJob
	if err := d.client.read(ctx, "/v1/node/"+url.PathEscape(target.Id)+"/allocations", &allocs); err != nil {
		return driver.Inspection{}, err
	}
	// Nomad silently omits the allocs that the token may not read.
	if err := d.tokens.checkToken(ctx); err != nil {
		return driver.Inspection{}, err
	}
	n, err := d.client.node(ctx, target.Id, 0)
	if err != nil {
		return driver.Inspection{}, err
	}
	record := n.record()
	found := driver.Inspection{Down: record.Down, Cordoned: record.Cordoned, ClusterDraining: record.ClusterDraining}
	for _, a := range allocs {
		if !a.live() {
			needs, err := d.needsOf(ctx, a)
			if err != nil {
				return driver.Inspection{}, err
			}
			found.Needs = append(found.Needs, needs...)
			continue
		}
		if found.Allocs = append(found.Allocs, a.ID); a.Job.Type == api.JobTypeSystem {
			found.System++
		}
	}
	return found, nil
}

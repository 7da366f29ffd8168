package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// roomToReplace says why old's replacement could not be placed with some places left besides, or is nil.
func (d *Driver) roomToReplace(ctx context.Context, s spec, old *ebbv1.Alloc, besides int) error {
	var copies []*alloc
	if s.hasCanaries() || len(s.distinctions()) > 0 {
		if _, err := d.get(ctx, s.path("/allocations"), &copies, s.query()); err != nil {
			return err
		}
	}
	replacement, canaryFirst, err := d.replacementSpec(ctx, s, old, copies)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(copies, func(a *alloc) bool { return a.ID == old.Id })
	try := func(s spec) error {
		t, err := d.trialOf(ctx, s, old, others, 1+besides)
		if err != nil {
			return err
		}
		return d.roomToPlace(ctx, t)
	}
	if canaryFirst {
		// Once one placement of a group has failed, the scheduler tries no other.
		if err := try(s); errors.Is(err, driver.ErrNoCapacity) {
			return driver.NoCapacity("Nomad would first try a canary of the job's latest version, and then place nothing: " + err.Error() + "; revert the job")
		} else if err != nil {
			return err
		}
	}
	return try(replacement)
}

func (s spec) hasCanaries() bool {
	return s.group.Update != nil && *cmp.Or(s.group.Update.Canary, new(int)) > 0
}

// replacementSpec is the version of the job that old's replacement would run. Until canaries are promoted, that is the
// last version that was. canaryFirst is set if the latest version has no deployment, so that any evaluation starts one.
func (d *Driver) replacementSpec(ctx context.Context, latest spec, old *ebbv1.Alloc, copies []*alloc) (_ spec, canaryFirst bool, _ error) {
	i := slices.IndexFunc(copies, func(a *alloc) bool { return a.ID == old.Id })
	if !latest.hasCanaries() || i < 0 || old.Canary || copies[i].JobVersion == *latest.job.Version {
		return latest, false, nil
	}
	var deployments []*api.Deployment
	if _, err := d.get(ctx, latest.path("/deployments"), &deployments, latest.query()); err != nil {
		return spec{}, false, err
	}
	version, canaryFirst := copies[i].JobVersion, true
	for _, deployment := range deployments {
		canaryFirst = canaryFirst && deployment.JobVersion != *latest.job.Version
		if state := deployment.TaskGroups[*latest.group.Name]; state != nil && (state.Promoted || state.DesiredCanaries == 0) {
			version = max(version, deployment.JobVersion)
		}
	}
	var history api.JobVersionsResponse
	if _, err := d.get(ctx, latest.path("/versions"), &history, latest.query()); err != nil {
		return spec{}, false, err
	}
	for _, job := range history.Versions {
		if group := job.LookupTaskGroup(*latest.group.Name); *job.Version == version && group != nil {
			return spec{job, group}, canaryFirst, nil
		}
	}
	// Nomad has forgotten that version, and falls back on the latest.
	return latest, false, nil
}

// claimReplacement is roomToReplace, counting the claims before it.
func (d *Driver) claimReplacement(ctx context.Context, old *ebbv1.Alloc) error {
	s, err := d.readSpec(ctx, old.JobId)
	if err != nil {
		return fmt.Errorf("see whether there is room: %w", err)
	}
	_, err = d.claimRoom(ctx, old.Id, s, 1, 1, func(besides int) (int, error) { return 1, d.roomToReplace(ctx, s, old, besides) })
	return err
}

package nomad

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// surgeKey is the key in a scaling event's meta by which ebb knows its own.
const surgeKey = "ebb.surge"

func (s spec) version() string { return strconv.FormatUint(*s.job.JobModifyIndex, 10) }

// signature names a surge, and the version of the job that it made.
func signature(surge *ebbv1.Surge, version uint64) string {
	return fmt.Sprintf("%d@%d", surge.Id, version)
}

// standing is how a job stands to a surge.
type standing int

const (
	// notRaised is also a job that someone has since deployed, or whose group they have scaled.
	notRaised standing = iota
	raised
	// raisedBeside is a job whose other groups have since been scaled.
	raisedBeside
)

// standing does not go by the count alone, since a person may choose the same.
func (d *Driver) standing(ctx context.Context, s spec, surge *ebbv1.Surge) (standing, error) {
	if *s.group.Count <= int(surge.Count) {
		return notRaised, nil
	}
	var status api.JobScaleStatusResponse
	if _, err := d.get(ctx, s.path("/scale"), &status, s.query()); err != nil {
		return notRaised, err
	}
	for _, own := range status.TaskGroups[*s.group.Name].Events {
		switch since := scalingsBeside(status, *s.group.Name, own); {
		case own.Meta[surgeKey] != signature(surge, *s.job.Version-since):
		case since > 0:
			return raisedBeside, nil
		default:
			return raised, nil
		}
	}
	// Nomad keeps only a group's latest events.
	if s.version() == surge.JobVersion {
		return raised, nil
	}
	return notRaised, nil
}

// scalingsBeside counts the versions that scaling other groups has made since an event.
func scalingsBeside(status api.JobScaleStatusResponse, group string, since api.ScalingEvent) (n uint64) {
	for name, other := range status.TaskGroups {
		for _, e := range other.Events {
			if name != group && e.Count != nil && !e.Error && e.CreateIndex > since.CreateIndex {
				n++
			}
		}
	}
	return n
}

// AddCopies implements cluster.Driver, by raising the count once for all of a surge's rounds.
func (d *Driver) AddCopies(ctx context.Context, surge *ebbv1.Surge, checkRoom bool) (driver.Added, error) {
	var ids []string
	for _, a := range state.Covered(surge) {
		ids = append(ids, a.Id)
	}
	s, err := d.readSpec(ctx, surge.JobId)
	if errors.Is(err, errNotFound) {
		return driver.Added{}, driver.ErrJobChanged
	} else if err != nil {
		return driver.Added{}, harmless(err)
	}
	switch stands, err := d.standing(ctx, s, surge); {
	case err != nil:
		return driver.Added{}, harmless(err)
	case stands != notRaised:
		return driver.Added{JobVersion: s.version(), Covered: ids[:min(len(ids), *s.group.Count-int(surge.Count))]}, nil
	case s.version() != surge.JobVersion:
		return driver.Added{}, driver.ErrJobChanged
	}
	if err := d.checkDeployed(ctx, s); err != nil {
		return driver.Added{}, harmless(err)
	}
	if err := d.checkOnlyScales(ctx, s, int(surge.Count)+1); err != nil {
		return driver.Added{}, harmless(err)
	}
	fit := len(ids)
	if checkRoom {
		ask := func(besides int) (int, error) { return d.roomToSurge(ctx, s, len(ids), besides) }
		if fit, err = d.claimRoom(ctx, surge.JobId, s, len(ids), 2, ask); err != nil {
			return driver.Added{}, err
		}
	}
	version, err := d.scale(ctx, s, int(surge.Count)+fit, "ebb: extra copies for a drain", signature(surge, *s.job.Version+1))
	return driver.Added{JobVersion: version, Covered: ids[:fit]}, err
}

// deploymentOf is that of the job's present version, or nil.
func (d *Driver) deploymentOf(ctx context.Context, s spec) (*api.Deployment, error) {
	var latest *api.Deployment
	_, err := d.get(ctx, s.path("/deployment"), &latest, s.query())
	if err != nil || latest == nil || latest.JobVersion != *s.job.Version || latest.JobCreateIndex != *s.job.CreateIndex {
		return nil, err
	}
	return latest, nil
}

func ended(d *api.Deployment) bool {
	return d.Status == api.DeploymentStatusSuccessful || d.Status == api.DeploymentStatusFailed || d.Status == api.DeploymentStatusCancelled
}

// checkDeployed makes sure that scaling only scales. It starts a deployment, which would take up one that had failed.
func (d *Driver) checkDeployed(ctx context.Context, s spec) error {
	switch latest, err := d.deploymentOf(ctx, s); {
	case err != nil || latest == nil || latest.Status == api.DeploymentStatusSuccessful:
		return err
	case ended(latest):
		return driver.Because(errors.New("its last deployment did not succeed, and scaling would start that again; deploy it, or take ebb.surge off"), driver.ErrRefused)
	default:
		return fmt.Errorf("its deployment is %s, and has to end first", latest.Status)
	}
}

// checkOnlyScales asks the scheduler what else a new count would do. Scaling makes a new version of the job, which replaces
// every copy that cannot be updated in place: one on a node that the job no longer fits, or one that runs an older version.
func (d *Driver) checkOnlyScales(ctx context.Context, s spec, count int) error {
	plan, err := d.plan(ctx, s.withCount(count).allAtOnce())
	raises := count > *s.group.Count
	switch {
	case errors.Is(err, errCannotJudge) && raises:
		return driver.Because(fmt.Errorf("ebb cannot tell what else scaling would do, so take ebb.surge off: %w", err), driver.ErrRefused)
	case errors.Is(err, errCannotJudge):
		return nil
	case err != nil:
		return err
	}
	var replaced, stopped uint64
	for _, updates := range plan.Annotations.DesiredTGUpdates {
		replaced, stopped = replaced+updates.DestructiveUpdate+updates.Canary, stopped+updates.Stop+updates.Migrate
	}
	switch {
	case replaced > 0:
		const why = "scaling would also make Nomad replace running copies, since they are of an older version or on nodes that the job no longer fits; "
		return driver.Because(errors.New(why+"mend the job or those nodes, or take ebb.surge off"), driver.ErrRefused)
	case stopped > 0 && raises:
		return fmt.Errorf("scaling would also make Nomad stop %s", words.Count(int(stopped), "alloc"))
	default:
		return nil
	}
}

// allAtOnce is a copy of the spec with no rolling updates. A plan shows only the first step of one, which may replace nothing yet.
func (s spec) allAtOnce() spec {
	job := *s.job
	job.TaskGroups = nil
	for _, g := range s.job.TaskGroups {
		group := *g
		if group.Update = g.Update.Copy(); group.Update != nil {
			group.Update.MaxParallel, group.Update.Canary, group.Update.AutoPromote = new(0), new(0), new(false)
		}
		job.TaskGroups = append(job.TaskGroups, &group)
	}
	return spec{&job, job.LookupTaskGroup(*s.group.Name)}
}

// scale sets the group's count if the job has not changed since it was read, and returns the job's new version.
func (d *Driver) scale(ctx context.Context, s spec, count int, message, sign string) (string, error) {
	d.limiter.Reserve()
	response, _, err := d.client.Jobs().ScaleWithRequest(*s.job.ID, &api.ScalingRequest{
		Count: new(int64(count)), Target: map[string]string{"Job": *s.job.ID, "Group": *s.group.Name},
		Message: message, Meta: map[string]any{surgeKey: sign}, JobModifyIndex: *s.job.JobModifyIndex,
	}, d.writingTo(ctx, s))
	if err == nil {
		return strconv.FormatUint(response.JobModifyIndex, 10), nil
	}
	if err = d.explain("scale the job", err); strings.Contains(err.Error(), api.RegisterEnforceIndexErrPrefix) || strings.Contains(err.Error(), "active deployment") {
		return "", harmless(err)
	}
	return "", err
}

// UndoSurge implements cluster.Driver.
func (d *Driver) UndoSurge(ctx context.Context, surge *ebbv1.Surge) error {
	s, err := d.readSpec(ctx, surge.JobId)
	if errors.Is(err, errNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	stands, err := d.standing(ctx, s, surge)
	if stands == notRaised {
		return err
	}
	if err := d.checkOnlyScales(ctx, s, int(surge.Count)); err != nil {
		return err
	}
	// Nomad scales no job in mid-deployment. Only the surge's own may be cut short.
	latest, err := d.deploymentOf(ctx, s)
	if err != nil {
		return err
	}
	if latest != nil && !ended(latest) {
		if stands == raisedBeside || !lacksHealthy(latest) {
			return errors.New("its deployment has to end first")
		}
		d.limiter.Reserve()
		failed, _, err := d.client.Deployments().Fail(latest.ID, d.writingTo(ctx, s))
		if err != nil || failed.RevertedJobVersion != nil {
			return d.explain("end the surge's deployment", err)
		}
	}
	_, err = d.scale(ctx, s, int(surge.Count), "ebb: the drain needs no more extra copies", "")
	return err
}

func lacksHealthy(d *api.Deployment) bool {
	for _, group := range d.TaskGroups {
		if group.HealthyAllocs < group.DesiredTotal {
			return true
		}
	}
	return false
}

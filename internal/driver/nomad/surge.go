package nomad

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// scaler carries out surges, by raising a group's count and lowering it again.
type scaler struct {
	client   *client
	capacity *capacityChecker
}

// surgeKey is the key in a scaling event's meta that marks the event as ebb's.
const surgeKey = "ebb.surge"

func (s spec) version() string { return strconv.FormatUint(*s.job.JobModifyIndex, 10) }

// signature names a surge, and the version of the job that it made.
func signature(surge *ebbv1.Surge, version uint64) string {
	return fmt.Sprintf("%d@%d", surge.Id, version)
}

// surgeState says whether a job's count is still the one that a surge set.
type surgeState int

const (
	// notRaised also covers a job that someone has deployed since the surge, or whose group they have scaled.
	notRaised surgeState = iota
	raised
	// raisedThenOthersScaled means that the count is still raised, and other groups of the job have been scaled since.
	raisedThenOthersScaled
)

// surgeState reads the scaling events as well as the count, because a person may have set the same count.
func (sc *scaler) surgeState(ctx context.Context, s spec, surge *ebbv1.Surge) (surgeState, error) {
	if *s.group.Count <= int(surge.Count) {
		return notRaised, nil
	}
	var status api.JobScaleStatusResponse
	if _, err := sc.client.get(ctx, s.path("/scale"), &status, s.query()); err != nil {
		return notRaised, err
	}
	for _, own := range status.TaskGroups[*s.group.Name].Events {
		switch since := otherGroupScalings(status, *s.group.Name, own); {
		case own.Meta[surgeKey] != signature(surge, *s.job.Version-since):
		case since > 0:
			return raisedThenOthersScaled, nil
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

// otherGroupScalings counts the versions that scaling other groups has made since an event.
func otherGroupScalings(status api.JobScaleStatusResponse, group string, since api.ScalingEvent) (n uint64) {
	for name, other := range status.TaskGroups {
		for _, e := range other.Events {
			if name != group && e.Count != nil && !e.Error && e.CreateIndex > since.CreateIndex {
				n++
			}
		}
	}
	return n
}

// AddCopies implements driver.Driver, by raising the count once for all of a surge's rounds.
// Each change of the count starts a deployment, in which Nomad judges the health of all the job's groups again under the update block.
func (sc *scaler) AddCopies(ctx context.Context, surge *ebbv1.Surge, checkCapacity bool) (driver.Added, error) {
	ids := driver.CoveredIDs(surge)
	s, err := sc.client.readSpec(ctx, surge.JobId)
	if errors.Is(err, errNotFound) {
		return driver.Added{}, driver.ErrJobChanged
	} else if err != nil {
		return driver.Added{}, noEffect(err)
	}
	switch current, err := sc.surgeState(ctx, s, surge); {
	case err != nil:
		return driver.Added{}, noEffect(err)
	case current != notRaised:
		return driver.Added{JobVersion: s.version(), Covered: ids[:min(len(ids), *s.group.Count-int(surge.Count))]}, nil
	case s.version() != surge.JobVersion:
		return driver.Added{}, driver.ErrJobChanged
	}
	if err := sc.checkDeployed(ctx, s); err != nil {
		return driver.Added{}, noEffect(err)
	}
	if err := sc.checkOnlyScales(ctx, s, int(surge.Count)+1); err != nil {
		return driver.Added{}, noEffect(err)
	}
	fit := len(ids)
	if checkCapacity {
		ask := func(reserved int) (int, error) { return sc.capacity.surgeCapacity(ctx, s, len(ids), reserved) }
		if fit, err = sc.capacity.reserve(surge.JobId, s, len(ids), 2, ask); err != nil {
			return driver.Added{}, err
		}
	}
	version, err := sc.scale(ctx, s, int(surge.Count)+fit, "ebb: extra copies for a drain", signature(surge, *s.job.Version+1))
	return driver.Added{JobVersion: version, Covered: ids[:fit]}, err
}

// deploymentOf returns the deployment of the job's current version, or nil.
func (sc *scaler) deploymentOf(ctx context.Context, s spec) (*api.Deployment, error) {
	var latest *api.Deployment
	_, err := sc.client.get(ctx, s.path("/deployment"), &latest, s.query())
	if err != nil || latest == nil || latest.JobVersion != *s.job.Version || latest.JobCreateIndex != *s.job.CreateIndex {
		return nil, err
	}
	return latest, nil
}

func ended(d *api.Deployment) bool {
	return d.Status == api.DeploymentStatusSuccessful || d.Status == api.DeploymentStatusFailed || d.Status == api.DeploymentStatusCancelled
}

// checkDeployed refuses to scale unless the job's last deployment succeeded. Scaling starts a deployment, which would retry a failed one.
func (sc *scaler) checkDeployed(ctx context.Context, s spec) error {
	switch latest, err := sc.deploymentOf(ctx, s); {
	case err != nil || latest == nil || latest.Status == api.DeploymentStatusSuccessful:
		return err
	case ended(latest):
		return driver.Because(errors.New("its last deployment did not succeed, and scaling would start that again; deploy it, or remove ebb.surge"), driver.ErrRefused)
	default:
		return fmt.Errorf("its deployment is %s, and has to end first", latest.Status)
	}
}

// checkOnlyScales asks the scheduler what else a new count would do. Scaling makes a new version of the job, which replaces
// every copy that cannot be updated in place: one on a node that the job no longer fits, or one that runs an older version.
func (sc *scaler) checkOnlyScales(ctx context.Context, s spec, count int) error {
	plan, err := sc.client.plan(ctx, s.withCount(count).withoutRollingUpdates())
	raises := count > *s.group.Count
	switch {
	case errors.Is(err, errPlanInconclusive) && raises:
		return driver.Because(fmt.Errorf("ebb cannot tell what else scaling would do, so remove ebb.surge: %w", err), driver.ErrRefused)
	case errors.Is(err, errPlanInconclusive):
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
		return driver.Because(errors.New(why+"fix the job or those nodes, or remove ebb.surge"), driver.ErrRefused)
	case stopped > 0 && raises:
		return fmt.Errorf("scaling would also make Nomad stop %s", words.Count(int(stopped), "allocation"))
	default:
		return nil
	}
}

// withoutRollingUpdates is a copy of the spec with no rolling updates. A plan shows only the first step of one, which may replace nothing yet.
func (s spec) withoutRollingUpdates() spec {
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
func (sc *scaler) scale(ctx context.Context, s spec, count int, message, sign string) (string, error) {
	sc.client.limiter.Reserve()
	response, _, err := sc.client.api.Jobs().ScaleWithRequest(*s.job.ID, &api.ScalingRequest{
		Count: new(int64(count)), Target: map[string]string{"Job": *s.job.ID, "Group": *s.group.Name},
		Message: message, Meta: map[string]any{surgeKey: sign}, JobModifyIndex: *s.job.JobModifyIndex,
	}, sc.client.writeOptionsFor(ctx, s))
	if err == nil {
		return strconv.FormatUint(response.JobModifyIndex, 10), nil
	}
	if err = sc.client.explain("scale the job", err); strings.Contains(err.Error(), api.RegisterEnforceIndexErrPrefix) || strings.Contains(err.Error(), "active deployment") {
		return "", noEffect(err)
	}
	return "", err
}

// UndoSurge implements driver.Driver.
// Nomad chooses the allocs to stop by their names, whatever their health. That is why rules.MayUndo waits for the replacements.
func (sc *scaler) UndoSurge(ctx context.Context, surge *ebbv1.Surge) error {
	s, err := sc.client.readSpec(ctx, surge.JobId)
	if err != nil {
		return ignoreNotFound(err)
	}
	current, err := sc.surgeState(ctx, s, surge)
	if current == notRaised {
		return err
	}
	if err := sc.checkOnlyScales(ctx, s, int(surge.Count)); err != nil {
		return err
	}
	// Nomad refuses to scale a job during a deployment. ebb may fail only the deployment that its own surge started.
	latest, err := sc.deploymentOf(ctx, s)
	if err != nil {
		return err
	}
	if latest != nil && !ended(latest) {
		if current == raisedThenOthersScaled || !lacksHealthy(latest) {
			return errors.New("its deployment has to end first")
		}
		sc.client.limiter.Reserve()
		failed, _, err := sc.client.api.Deployments().Fail(latest.ID, sc.client.writeOptionsFor(ctx, s))
		if err != nil || failed.RevertedJobVersion != nil {
			return sc.client.explain("end the surge's deployment", err)
		}
	}
	_, err = sc.scale(ctx, s, int(surge.Count), "ebb: the drain needs no more extra copies", "")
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

package nomad

import (
	"cmp"
	"context"

	"github.com/hashicorp/nomad/api"
	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// deployment holds the fields that ebb reads from a deployment. A deployment considers only its own new allocs: it stops
// an old copy however few are healthy, and counts it as a failure when ebb stops a new one.
type deployment struct {
	Namespace, JobID, Status string
	CreateIndex, ModifyIndex uint64
	TaskGroups               map[string]rollout
}

type rollout struct {
	DesiredTotal, DesiredCanaries, HealthyAllocs int
	Promoted, AutoPromote                        bool
}

func (d *deployment) job() jobKey { return jobKey{d.Namespace, d.JobID} }

// moving reports whether a group's rollout is making progress. One whose canaries wait for manual promotion is not.
func (r rollout) moving() bool {
	if r.DesiredCanaries > 0 && !r.Promoted && !r.AutoPromote {
		return r.HealthyAllocs < r.DesiredCanaries
	}
	return r.HealthyAllocs < r.DesiredTotal || r.DesiredCanaries > 0 && !r.Promoted
}

// listDeployments reads only the running deployments. They are few, so it avoids paging, which is faulty before Nomad 1.10.2.
func (t *tracker) listDeployments(ctx context.Context) error {
	var running []*deployment
	q := api.QueryOptions{Namespace: api.AllNamespacesNamespace, Filter: `Status == "` + api.DeploymentStatusRunning + `"`}
	meta, err := t.client.get(ctx, "/v1/deployments", &running, q)
	if err != nil {
		return err
	}
	t.deployments, t.deploymentsIndex = map[jobKey]*deployment{}, meta.LastIndex
	for _, d := range running {
		t.putDeployment(d)
	}
	return nil
}

func (t *tracker) putDeployment(d *deployment) {
	if old := t.deployments[d.job()]; old == nil || cmp.Or(cmp.Compare(d.CreateIndex, old.CreateIndex), cmp.Compare(d.ModifyIndex, old.ModifyIndex)) >= 0 {
		t.deployments[d.job()] = d
	}
}

// records returns a job's records, with RollingOut set from its deployment.
func (t *tracker) records(key jobKey) []*ebbv1.Job {
	tracked, d := t.jobs[key], t.deployments[key]
	if tracked == nil {
		return nil
	}
	if d == nil || d.Status != api.DeploymentStatusRunning {
		return tracked.records
	}
	moving := map[string]bool{}
	for group, r := range d.TaskGroups {
		moving[key.groupID(group)] = r.moving()
	}
	var records []*ebbv1.Job
	for _, record := range tracked.records {
		record = proto.CloneOf(record)
		record.RollingOut = moving[record.Id]
		records = append(records, record)
	}
	return records
}

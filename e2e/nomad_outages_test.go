//go:build realcluster

package e2e

import (
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
)

func judgedUnhealthy(a *api.AllocationListStub) bool {
	return a.DeploymentStatus != nil && a.DeploymentStatus.Healthy != nil && !*a.DeploymentStatus.Healthy
}

func meantToRun(a *api.AllocationListStub) bool { return a.DesiredStatus == api.AllocDesiredStatusRun }

// withMemory sets the memory of each copy of a job. A node has 4096 MB.
func withMemory(mb int) func(*api.Job) {
	return func(job *api.Job) { job.TaskGroups[0].Tasks[0].Resources.MemoryMB = &mb }
}

func awaitDeploymentStatus(t *testing.T, nomad *testenv.Nomad, status string) (d *api.Deployment) {
	t.Helper()
	testenv.Await(t, "a deployment that is "+status, func() bool {
		d, _, _ = nomad.API.Jobs().LatestDeployment("web", nil)
		return d != nil && d.Status == status && d.JobVersion == *nomad.Job("web").Version
	})
	return d
}

func TestNomadCopiesThatServeThoughJudgedUnhealthyMoveOneAtATime(t *testing.T) {
	s, nomad := onNomad(t)
	serving, job := testenv.NewServingLog(t), nomad.NewJob(testenv.Workload{Name: "web", StartDelay: 4 * time.Second})
	serving.Write(job, 2*time.Second)
	// ebb does not recheck an alloc whose health check is manual, so these allocs stay unhealthy.
	job.TaskGroups[0].Count, job.TaskGroups[0].Update.HealthCheck = new(3), new("manual")
	nomad.Cordon("n2", true)
	nomad.Cordon("n3", true)
	nomad.Register(job)
	serving.Await(3)
	var ids []string
	for _, a := range nomad.Allocs("web", meantToRun) {
		ids = append(ids, a.ID)
	}
	_, _, err := nomad.API.Deployments().SetAllocHealth(awaitDeploymentStatus(t, nomad, api.DeploymentStatusRunning).ID, nil, ids, nil)
	testenv.Check(t, err)
	equal(t, "the copies that are judged unhealthy", len(nomad.Allocs("web", judgedUnhealthy)), 3)
	nomad.Cordon("n2", false)

	s.ebb("drain n1").Exits(0)
	serving.Await(9)
	equal(t, "the copies that served", serving.Counts(), []int{1, 2, 3, 2, 3, 2, 3, 2, 3})
}

func TestNomadACopyThatWasJudgedUnhealthyCountsAgainOnceItsChecksPass(t *testing.T) {
	s, nomad := onNomad(t)
	port, job := testenv.FreePort(t), nomad.NewJob(testenv.Workload{Name: "web", OnePerNode: true})
	group := job.TaskGroups[0]
	group.Count, group.Update.HealthyDeadline, group.Update.ProgressDeadline = new(2), new(2*time.Second), new(6*time.Second)
	group.Update.HealthCheck, group.Migrate.HealthCheck = new("checks"), new("checks")
	group.Networks = []*api.NetworkResource{{ReservedPorts: []api.Port{{Label: "http", Value: port}}}}
	group.Services = []*api.Service{{
		Name: "web", Provider: "nomad", PortLabel: "http", Checks: []api.ServiceCheck{{Type: "tcp", Interval: time.Second, Timeout: time.Second}},
	}}
	nomad.Cordon("n3", true)
	nomad.Register(job)
	testenv.Await(t, "two verdicts", func() bool { return len(nomad.Allocs("web", judgedUnhealthy)) == 2 })
	awaitDeploymentStatus(t, nomad, api.DeploymentStatusFailed)
	s.ebb("drain n1 --detach").Exits(0)
	s.statusSays("n1", "0 of 2 healthy", "there is no capacity to replace web.main")

	// The test answers the checks of every copy.
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+strconv.Itoa(port))
	testenv.Check(t, err)
	s.statusSays("n1", "2 of 2 healthy")
	testenv.Check(t, listener.Close())
	s.statusSays("n1", "0 of 2 healthy")
	equal(t, "the copies that Nomad still has as unhealthy", len(nomad.Allocs("web", judgedUnhealthy)), 2)
}

func TestNomadNoSurgeIsMadeOffANodeThatTheJobNoLongerFits(t *testing.T) {
	t.Parallel()
	role := `client { meta { role = "web" } }`
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true, Config: map[string]string{"n1": role, "n2": role}})
	s, serving := newClusterStack(t, nomad), testenv.NewServingLog(t)
	nomad.RunJob(testenv.Workload{Name: "web", Surge: "1", StartDelay: time.Second}, func(job *api.Job) {
		serving.Write(job, 0)
		job.TaskGroups[0].Update.MinHealthyTime = new(time.Second)
		job.Constrain(api.NewConstraint("${meta.role}", "=", "web"))
	}, "n1")
	nomad.SetMeta("n1", "role", "retired")

	drain := s.ebb("drain n1 --no-room-check")
	s.statusSays("n1", "scaling would also make Nomad replace running copies", "waiting will not help")
	equal(t, "the count", nomad.Count("web"), 1)
	nomad.SetMeta("n1", "role", "web")
	drain.Exits(0)
	equal(t, "the fewest copies that served", slices.Min(serving.Counts()), 1)
}

// failCanary deploys a new version of web with a canary, and fails that deployment.
func failCanary(t *testing.T, nomad *testenv.Nomad, edit func(*api.Job)) {
	t.Helper()
	job := nomad.Job("web")
	job.TaskGroups[0].Update.Canary, job.TaskGroups[0].Tasks[0].Env = new(1), map[string]string{"VERSION": "2"}
	edit(job)
	nomad.Register(job)
	_, _, err := nomad.API.Deployments().Fail(awaitDeploymentStatus(t, nomad, api.DeploymentStatusRunning).ID, nil)
	testenv.Check(t, err)
}

func collectFailedDeployment(t *testing.T, nomad *testenv.Nomad) {
	t.Helper()
	testenv.Await(t, "the failed deployment to be collected", func() bool {
		testenv.Check(t, nomad.API.System().GarbageCollect())
		latest, _, err := nomad.API.Jobs().LatestDeployment("web", nil)
		return err == nil && (latest == nil || latest.JobVersion != *nomad.Job("web").Version)
	})
}

func TestNomadNoSurgeRollsOutARejectedVersionAfterGarbageCollection(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.Run(testenv.Workload{Name: "web", Surge: "1"}, "n1")
	failCanary(t, nomad, withMemory(100_000))
	collectFailedDeployment(t, nomad)
	version := *nomad.Job("web").Version

	s.ebb("drain n1 --no-room-check --detach").Exits(0)
	s.statusSays("n1", "scaling would also make Nomad replace running copies", "older version")
	equal(t, "the job's version", *nomad.Job("web").Version, version)
	s.wantStops("web")
}

func TestNomadAMoveThatWouldPreemptAnotherServiceIsHeld(t *testing.T) {
	s, nomad := onNomad(t)
	_, _, err := nomad.API.Operator().SchedulerSetConfiguration(&api.SchedulerConfiguration{PreemptionConfig: api.PreemptionConfig{ServiceSchedulerEnabled: true}}, nil)
	testenv.Check(t, err)
	nomad.RunJob(testenv.Workload{Name: "mail"}, func(job *api.Job) { withMemory(3000)(job); job.Priority = new(10) }, "n2")
	nomad.RunJob(testenv.Workload{Name: "web"}, func(job *api.Job) { withMemory(3000)(job); job.Priority = new(90) }, "n1")
	nomad.Cordon("n3", true)

	drain := s.ebb("drain n1")
	s.statusSays("n1", "by its priority it would displace default/mail on n2")
	s.wantStops("web")
	nomad.Cordon("n3", false)
	drain.Exits(0)
	s.wantStops("mail")
}

func TestNomadACopyThatIsConstrainedToItsNodeStaysAndIsNamed(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.RunJob(testenv.Workload{Name: "db"}, func(job *api.Job) { job.Constrain(api.NewConstraint("${node.unique.name}", "=", "n1")) }, "n1")

	const pin = "is pinned to n1 by its constraint on ${node.unique.name}"
	s.ebb("roll --all --dry-run").Exits(1).Says(pin)
	drain := s.ebb("drain n1")
	s.statusSays("n1", pin, "Remove that constraint")
	s.wantStops("db")

	job := nomad.Job("db")
	job.Constraints = nil
	nomad.Register(job)
	drain.Exits(0)
	s.wantNode("n1", true)
}

func TestNomadACopyWithAStickyHostVolumeStaysAndIsNamed(t *testing.T) {
	s, nomad := onNomad(t)
	if nomad.OlderThan("1.10") {
		t.Skip("this Nomad has no sticky volumes")
	}
	for _, node := range []string{"n1", "n2"} {
		_, _, err := nomad.API.HostVolumes().Create(&api.HostVolumeCreateRequest{Volume: &api.HostVolume{
			Name: "db-data", PluginID: "mkdir", NodeID: nomad.NodeID(node),
			RequestedCapabilities: []*api.HostVolumeCapability{{AccessMode: api.HostVolumeAccessModeSingleNodeWriter, AttachmentMode: api.HostVolumeAttachmentModeFilesystem}},
		}}, nil)
		testenv.Check(t, err)
		testenv.Await(t, "the volume on "+node, func() bool { return nomad.Node(node).HostVolumes["db-data"] != nil })
	}
	nomad.RunJob(testenv.Workload{Name: "db"}, func(job *api.Job) {
		job.TaskGroups[0].Volumes = map[string]*api.VolumeRequest{"data": {Type: "host", Source: "db-data", Sticky: true}}
	}, "n1")
	nomad.Run(web, "n1")

	const pin = "is pinned to n1 by its sticky host volume db-data"
	s.ebb("plan n1").Exits(1).Says(pin)
	drain := s.ebb("drain n1")
	s.history.AwaitLive("web", "n1", 0)
	s.statusSays("n1", pin, "take sticky off the volume")
	s.wantStops("db")

	// Until the version without the pin is promoted, a replacement would get the sticky volume.
	s.ebb("pause").Exits(0)
	job := nomad.Job("db")
	job.TaskGroups[0].Volumes["data"].Sticky, job.TaskGroups[0].Update.Canary = false, new(1)
	nomad.Register(job)
	s.history.AwaitLive("db", "n2", 1)
	deployment, _, err := nomad.API.Jobs().LatestDeployment("db", nil)
	testenv.Check(t, err)
	_, _, err = nomad.API.Deployments().Fail(deployment.ID, nil)
	testenv.Check(t, err)
	// A new bridge lists the allocs again, and takes their pins from the job's latest version.
	s.terminate("bridge")
	s.services["bridge"] = nomad.StartBridge(s.Ebb)
	s.ready().ebb("resume").Exits(0)
	s.statusSays("n1", "would run version 0 of the job, which has a sticky host volume")
	s.history.AwaitLive("db", "n1", 1)

	job.TaskGroups[0].Update.Canary = new(0)
	nomad.Register(job)
	drain.Exits(0)
	s.history.AwaitLive("db", "n2", 1)
}

func TestNomadBatchWorkWhoseRerunWouldPreemptAServiceIsHeld(t *testing.T) {
	s, nomad := onNomad(t)
	_, _, err := nomad.API.Operator().SchedulerSetConfiguration(&api.SchedulerConfiguration{PreemptionConfig: api.PreemptionConfig{BatchSchedulerEnabled: true}}, nil)
	testenv.Check(t, err)
	nomad.RunJob(testenv.Workload{Name: "mail"}, func(job *api.Job) { withMemory(3000)(job); job.Priority = new(10) }, "n2")
	nomad.RunJob(report, func(job *api.Job) { withMemory(3000)(job); job.Priority = new(90) }, "n1")
	nomad.Cordon("n3", true)

	drain := s.ebb("drain n1 --stop-batch")
	s.statusSays("n1", "by its priority it would displace default/mail on n2")
	s.wantStops("report")
	nomad.Cordon("n3", false)
	drain.Exits(0)
	s.wantStops("mail")
}

//go:build realcluster

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/testenv"
)

func TestNomadALargeClusterIsReadWholeWhateverItsNamesAndIndexes(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true, Config: map[string]string{
		// Nomad must not notice that n3 is dead before it has placed the allocs there.
		"server": `server { heartbeat_grace = "10m" }`, "n3": "client { memory_total_mb = 100000 }",
	}})
	namespaces := []string{"prod", "prod-eu"}
	for _, name := range namespaces {
		_, err := nomad.API.Namespaces().Register(&api.Namespace{Name: name}, nil)
		testenv.Check(t, err)
		// These have the first allocs, and sort last in their namespaces.
		nomad.RunJob(testenv.Workload{Name: "z-" + name}, func(job *api.Job) { job.Namespace = &name }, "n1")
	}
	var registrations errgroup.Group
	registrations.SetLimit(16)
	for i := range 2100 {
		job := nomad.NewJob(testenv.Workload{Name: fmt.Sprint("job-", i), Class: report.Class})
		job.Namespace, job.ParameterizedJob = &namespaces[i%2], &api.ParameterizedJobConfig{}
		registrations.Go(func() error {
			_, _, err := nomad.API.Jobs().Register(job, nil)
			return err
		})
	}
	testenv.Check(t, registrations.Wait())

	// The node of these allocs is dead, so none of them starts. They are in several jobs, because Nomad gives up an evaluation that takes a minute.
	const jobs, allocsPerJob = 7, 300
	nomad.Agents.Kill("n3")
	for i := range jobs {
		many := nomad.NewJob(testenv.Workload{Name: fmt.Sprint("many-", i), Class: report.Class})
		group := many.TaskGroups[0]
		group.Count, group.EphemeralDisk = new(allocsPerJob), &api.EphemeralDisk{SizeMB: new(10)}
		group.Tasks[0].Resources, group.Tasks[0].LogConfig = &api.Resources{CPU: new(1), MemoryMB: new(10)}, &api.LogConfig{MaxFiles: new(1), MaxFileSizeMB: new(1)}
		many.Constrain(api.NewConstraint("${node.unique.name}", "=", "n3"))
		nomad.Register(many)
		testenv.Await(t, "the allocs", func() bool {
			return len(nomad.Allocs(*many.ID, func(*api.AllocationListStub) bool { return true })) >= allocsPerJob
		})
	}
	nomad.Cordon("n3", true)

	testenv.NewEbb(t).RunWith(nomad.Env, "drain", "--cluster", "nomad", "n1", "--api-rate", "2000", "--read-all").Exits(0).Says("2 allocations gone")
	_, live := nomad.Inspect("n2")
	equal(t, "what runs on n2", live, []string{"z-prod", "z-prod-eu"})
}

func TestNomadAWorkloadIdentityIsAcceptedWithThePolicyOfItsJob(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true})
	nomad.RunJob(testenv.Workload{Name: "ebb"}, func(job *api.Job) { job.TaskGroups[0].Tasks[0].Identity = &api.WorkloadIdentity{File: true} }, "n3")
	nomad.Run(web, "n1", "n1")
	file := filepath.Join(nomad.Agents.AllocDir(nomad.Allocs("ebb", meantToRun)[0]), "main/secrets/nomad_token")
	drain := func() *testenv.Process {
		return testenv.NewEbb(t).RunWith(append(nomad.Env, "EBB_NOMAD_TOKEN_FILE="+file), "drain", "--cluster", "nomad", "n1")
	}
	attach := func(rules string) {
		_, err := nomad.API.ACLPolicies().Upsert(&api.ACLPolicy{Name: "job", Rules: rules, JobACL: &api.JobACL{Namespace: "default", JobID: "ebb"}}, nil)
		testenv.Check(t, err)
	}

	drain().Exits(1).Says("the workload identity for Nomad", "lacks node:write")
	attach(`node { policy = "write" }` + "\n" + `namespace "default" { policy = "write" }`)
	drain().Exits(1).Says("read-job", `in namespace "*"`)
	attach(nomad.Policy())
	drain().Exits(0).Says("ebb does not check capacity")
	_, live := nomad.Inspect("n1")
	equal(t, "what runs on n1", live, nil)
}

func TestNomadATokenFileIsReadAgainWhileTheOldTokenStillWorks(t *testing.T) {
	t.Parallel()
	nomad, file := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true}), filepath.Join(t.TempDir(), "token")
	use := func(token string) { testenv.Check(t, os.WriteFile(file, []byte(token), 0o600)) }
	use(nomad.Token("first", nomad.Policy()))
	nomad.Env = append(nomad.Env, "EBB_NOMAD_TOKEN_FILE="+file)
	s := newClusterStack(t, nomad)
	use(nomad.Token("weak", `namespace "*" { policy = "write" }`))
	s.monitor.notReady("bridge", "lacks node:write")
	use(nomad.Token("third", nomad.Policy()))
	s.ebb("drain n1").Exits(0)
}

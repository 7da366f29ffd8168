//go:build realcluster

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// capacityCase is a job with a copy on n1, and perhaps more on other nodes. fits says whether the copy on n1 can be replaced.
type capacityCase struct {
	name   string
	edit   func(*api.Job)
	others []string
	fits   bool
}

// reservedPort is reserved on n2 and n3, so no job can use it there. Nothing listens on it.
const reservedPort = 9000

// capacityNodes configures a large n1. n2 is in the same rack and datacenter. n3 has its own rack, datacenter and pool.
func capacityNodes(volumes string) map[string]string {
	volume := func(names ...string) (hcl string) {
		for _, name := range names {
			hcl += fmt.Sprintf("host_volume %q { path = %q }\n", name, volumes)
		}
		return hcl
	}
	node := func(datacenter, meta, rest string) string {
		return fmt.Sprintf("datacenter = %q\nclient {\nmeta { %s }\n%s}", datacenter, meta, rest)
	}
	reserved := fmt.Sprintf("reserved { reserved_ports = \"%d\" }\n", reservedPort)
	return map[string]string{
		"n1": node("east", `rack = "a", only = "yes", tags = "x,y", version = "2.0.0"`,
			"cpu_total_compute = 40000\nmemory_total_mb = 40000\nnode_class = \"large\"\n"+volume("local", "common", "here[0]", "both[0]")),
		"n2": node("east", `rack = "a", tags = "x", version = "1.0.0"`, reserved+volume("common", "here[1]", "both[0]")),
		"n3": node("west", `rack = "b", tags = "z", version = "1.0.0"`, reserved+"node_pool = \"far\"\n"),
	}
}

func capacityCases() []capacityCase {
	constraint := func(left, operand, right string) func(*api.Job) {
		return func(job *api.Job) { job.TaskGroups[0].Constrain(api.NewConstraint(left, operand, right)) }
	}
	volume := func(source string, perAlloc bool) func(*api.Job) {
		return func(job *api.Job) {
			job.TaskGroups[0].Volumes = map[string]*api.VolumeRequest{"data": {Type: "host", Source: source, PerAlloc: perAlloc}}
		}
	}
	reserve := func(port int) func(*api.Job) {
		return func(job *api.Job) {
			job.TaskGroups[0].Networks = []*api.NetworkResource{{ReservedPorts: []api.Port{{Label: "http", Value: port}}}}
		}
	}
	both := func(a, b func(*api.Job)) func(*api.Job) { return func(job *api.Job) { a(job); b(job) } }
	// A second group runs on n2 alone, under a constraint of the whole job.
	beside := func(c *api.Constraint) func(*api.Job) {
		return func(job *api.Job) {
			job.Datacenters = []string{"east"}
			job.Constrain(c).AddTaskGroup(api.NewTaskGroup("side", 0).AddTask(testenv.ShellTask("main", "exec sleep 3600")))
			job.TaskGroups[1].Update = job.TaskGroups[0].Update
		}
	}
	hosts, racks := constraint("", api.ConstraintDistinctHosts, ""), constraint("${meta.rack}", api.ConstraintDistinctProperty, "")
	n2, n3, n2n3 := []string{"n2"}, []string{"n3"}, []string{"n2", "n3"}
	return []capacityCase{
		{"equal", constraint("${meta.rack}", "=", "a"), nil, true},
		{"equal-no", constraint("${node.class}", "=", "large"), nil, false},
		{"unequal-no", constraint("${meta.version}", "!=", "1.0.0"), nil, false},
		{"greater-no", constraint("${meta.version}", ">", "1.5"), nil, false},
		{"regexp", constraint("${node.unique.name}", api.ConstraintRegex, "n[13]"), nil, true},
		{"regexp-no", constraint("${node.unique.name}", api.ConstraintRegex, "n[14]"), nil, false},
		{"version-no", constraint("${meta.version}", api.ConstraintVersion, ">= 2"), nil, false},
		{"semver", constraint("${meta.version}", api.ConstraintSemver, ">= 1.0.0"), nil, true},
		{"contains-no", constraint("${meta.tags}", api.ConstraintSetContains, "x,y"), nil, false},
		{"contains-any", constraint("${meta.tags}", api.ConstraintSetContainsAny, "y,z"), nil, true},
		{"is-set-no", constraint("${meta.only}", api.ConstraintAttributeIsSet, ""), nil, false},
		{"task-no", func(job *api.Job) {
			job.TaskGroups[0].Tasks[0].Constrain(api.NewConstraint("${meta.only}", "=", "yes"))
		}, nil, false},
		{"hosts", hosts, n2, true},
		{"hosts-no", hosts, n2n3, false},
		{"hosts-off", constraint("", api.ConstraintDistinctHosts, "false"), n2n3, true},
		{"hosts-of-job-no", beside(api.NewConstraint("", api.ConstraintDistinctHosts, "")), nil, false},
		{"rack-is-freed", racks, n3, true},
		{"rack-no", both(racks, constraint("${node.unique.name}", "!=", "n2")), n3, false},
		{"two-a-rack", constraint("${meta.rack}", api.ConstraintDistinctProperty, "2"), []string{"n2", "n3", "n3"}, true},
		{"two-a-node-no", constraint("${node.unique.name}", api.ConstraintDistinctProperty, "2"), []string{"n2", "n2", "n3", "n3"}, false},
		{"datacenters-no", both(constraint("${node.datacenter}", api.ConstraintDistinctProperty, ""), constraint("${node.unique.name}", "!=", "n2")), n3, false},
		{"attribute-is-freed", constraint("${attr.kernel.name}", api.ConstraintDistinctProperty, "2"), n2, true},
		{"property-of-job-no", beside(api.NewConstraint("${node.unique.id}", api.ConstraintDistinctProperty, "")), nil, false},
		{"datacenter-no", both(hosts, func(job *api.Job) { job.Datacenters = []string{"east"} }), n2, false},
		{"pool-no", both(hosts, func(job *api.Job) { job.NodePool = new(api.NodePoolDefault) }), n2, false},
		{"cpu-no", func(job *api.Job) { job.TaskGroups[0].Tasks[0].Resources.CPU = new(5000) }, nil, false},
		{"memory", withMemory(1000), nil, true},
		{"memory-no", withMemory(5000), nil, false},
		{"port", reserve(reservedPort + 1), n2, true},
		{"port-no", reserve(reservedPort), nil, false},
		{"volume", volume("common", false), nil, true},
		{"volume-no", volume("local", false), nil, false},
		{"per-alloc", volume("both", true), nil, true},
		{"per-alloc-no", volume("here", true), n2, false},
		{"preferences", func(job *api.Job) {
			job.AddAffinity(api.NewAffinity("${meta.only}", "=", "yes", 100)).AddSpread(api.NewSpread("${meta.rack}", 100, nil))
		}, n2n3, true},
	}
}

// runCapacityCases places the copies of all the cases one node at a time.
func runCapacityCases(nomad *testenv.Nomad, cases []capacityCase) {
	jobs := map[string]*api.Job{}
	for _, c := range cases {
		jobs[c.name] = nomad.NewJob(testenv.Workload{Name: c.name})
		jobs[c.name].NodePool, jobs[c.name].TaskGroups[0].Count = new(api.NodePoolAll), new(0)
		c.edit(jobs[c.name])
	}
	for _, node := range testenv.Nodes {
		for _, other := range testenv.Nodes {
			nomad.Cordon(other, other != node)
		}
		var grown []*api.Job
		for _, c := range cases {
			job, here := jobs[c.name], strings.Count("n1"+strings.Join(c.others, ""), node)
			side := node == "n2" && len(job.TaskGroups) > 1
			if side {
				job.TaskGroups[1].Count = new(1)
			}
			if *job.TaskGroups[0].Count += here; here > 0 || side {
				nomad.Register(job)
				grown = append(grown, job)
			}
		}
		for _, job := range grown {
			nomad.AwaitDeployment(job, *job.TaskGroups[0].Count)
		}
	}
	for _, node := range testenv.Nodes {
		nomad.Cordon(node, false)
	}
}

func TestNomadTheCapacityCheckAgreesWithTheSchedulerConstraintByConstraint(t *testing.T) {
	t.Parallel()
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true, Config: capacityNodes(t.TempDir())})
	cases := capacityCases()
	runCapacityCases(nomad, cases)
	s := newClusterStack(t, nomad)
	s.ebb("drain n1 --detach").Exits(0)

	held := map[string]string{}
	testenv.Await(t, "every job to have moved or to be held", func() bool {
		clear(held)
		for _, b := range s.drainStatus("n1").Blockers {
			if b.Reason == ebbv1.BlockReason_BLOCK_REASON_NO_ROOM {
				held[strings.TrimSuffix(strings.TrimPrefix(b.Job, "default/"), ".main")] = b.Message
			}
		}
		_, left := nomad.Inspect("n1")
		return !slices.ContainsFunc(left, func(name string) bool { return held[name] == "" })
	})
	for name, says := range map[string]string{"hosts-no": "distinct_hosts rules out 2 nodes", "rack-no": "distinct_property ${meta.rack} rules out 1 node"} {
		if !strings.Contains(held[name], says) {
			t.Errorf("%s is held with %q, want %q", name, held[name], says)
		}
	}

	// Now the scheduler shows what it would have done. It stops an alloc and places its replacement in one plan.
	s.ebb("drain n1 --update --no-room-check --settle 0s").Exits(0)
	for _, c := range cases {
		copies := nomad.Allocs(c.name, func(a *api.AllocationListStub) bool { return meantToRun(a) && a.TaskGroup == "main" })
		if placed := len(copies) == 1+len(c.others); placed != c.fits || placed == (held[c.name] != "") {
			t.Errorf("%s: want fits=%t; the scheduler placed it=%t; ebb said %q", c.name, c.fits, placed, held[c.name])
		}
	}
}

func TestNomadTheRunningVersionMovesAfterACanaryThatCouldNotBePlaced(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.Run(testenv.Workload{Name: "web"}, "n1")
	failCanary(t, nomad, withMemory(100_000))
	s.ebb("drain n1").Exits(0)
	equal(t, "what is short", s.completion().Short, nil)
}

// wantNoCapacity checks that ebb does not move web, and that the scheduler indeed cannot replace it.
func (s *clusterStack) wantNoCapacity(nomad *testenv.Nomad, why string) {
	s.Helper()
	s.ebb("drain n1 --detach").Exits(0)
	s.statusSays("n1", "there is no capacity to replace web.main[0]", why)
	s.wantStops("web")
	s.ebb("drain n1 --update --no-room-check --settle 0s").Exits(0)
	old := nomad.Allocs("web", func(a *api.AllocationListStub) bool { return meantToRun(a) && a.JobVersion == 0 })
	equal(s, "the copies of the old version", len(old), 0)
}

func TestNomadACanaryKeepsTheCapacityThatItHolds(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.RunJob(testenv.Workload{Name: "web"}, withMemory(3000), "n1")
	nomad.Cordon("n1", true)
	nomad.Cordon("n3", true)
	// The canary is small enough for another of its kind beside it, but not for the old version.
	job := nomad.Job("web")
	job.TaskGroups[0].Update.Canary = new(1)
	withMemory(1500)(job)
	nomad.Register(job)
	s.history.AwaitHealthy("web", 2)
	s.wantNoCapacity(nomad, "memory is short")
}

func TestNomadACanaryThatWouldBeTriedAgainHoldsTheRunningVersion(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.Run(testenv.Workload{Name: "web"}, "n1")
	failCanary(t, nomad, withMemory(100_000))
	collectFailedDeployment(t, nomad)
	s.wantNoCapacity(nomad, "would first try a canary")
}

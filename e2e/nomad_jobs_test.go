//go:build realcluster

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
)

// nomadJobs is ebb, installed from the job files of deploy/nomad.
type nomadJobs struct {
	t *testing.T
	*testenv.Nomad
	binary string
}

// run follows docs/install.md, for a cluster with ACLs.
func (j nomadJobs) run(driver string, agentFlags ...string) {
	j.t.Helper()
	j.Command("var", "put", "nomad/jobs/ebb", "token="+j.Token("ebb", j.Policy()), "operator=first", "requester=second", "observer=third").Exits(0).HideOutput()
	j.setPolicy("{}")
	flags, err := json.Marshal(agentFlags)
	testenv.Check(j.t, err)
	for file, variable := range map[string]string{"ebb": "driver=" + driver, "ebb-agent": "flags=" + string(flags)} {
		j.Command("job", "run", "-detach", "-var", "binary="+j.binary, "-var", variable, testenv.Source("deploy/nomad/"+file+".nomad.hcl")).Exits(0).HideOutput()
	}
}

func (j nomadJobs) setPolicy(policy string) {
	j.t.Helper()
	j.Command("var", "put", "-force", "nomad/jobs/ebb/ebb", "policy="+policy).Exits(0).HideOutput()
}

// server waits until ebb's task runs, and returns its alloc.
func (j nomadJobs) server() (alloc *api.AllocationListStub) {
	j.t.Helper()
	testenv.Await(j.t, "ebb's task to run", func() bool {
		for _, alloc = range j.Allocs("ebb", meantToRun) {
			if task := alloc.TaskStates["ebb"]; task != nil && task.State == "running" {
				return true
			}
		}
		return false
	})
	return alloc
}

func (j nomadJobs) ebb(args ...string) string {
	j.t.Helper()
	return j.Command(append([]string{"alloc", "exec", "-i=false", j.server().ID, j.binary}, args...)...).Exits(0).HideOutput().Stdout()
}

func (j nomadJobs) showOnFailure() {
	if !j.t.Failed() {
		return
	}
	for _, job := range []string{"ebb", "ebb-agent"} {
		for _, alloc := range j.Allocs(job, func(*api.AllocationListStub) bool { return true }) {
			for _, p := range []*testenv.Process{j.Command("alloc", "status", "-short", alloc.ID), j.Command("alloc", "logs", "-stderr", "-tail", "-n", "30", alloc.ID)} {
				testenv.Await(j.t, "nomad to exit", p.Exited)
			}
		}
	}
}

// Each node has a file for its sentinel and one for its boot id. The restart of its Nomad client and of the agent's task stands for its reboot.
func TestNomadTheJobsRebootEbbsOwnNodeAndKeepItsState(t *testing.T) {
	t.Parallel()
	// The other tests listen on ports of Nomad's default range.
	const ports = "client {\n min_dynamic_port = 15000\n max_dynamic_port = 19999\n}"
	nomad := testenv.NewNomad(t, testenv.NomadOptions{ACLs: true, Nodes: 2, Config: map[string]string{"n1": ports, "n2": ports}})
	j, e := nomadJobs{t, nomad, testenv.Binary()}, testenv.NewEbb(t)
	defer j.showOnFailure()
	write(t, e.Path("n1.boot"), []byte("old"))
	write(t, e.Path("n2.boot"), []byte("old"))
	sentinel := e.Path("$${node.unique.name}")
	j.run("raw_exec", "--period=100ms", "--sentinel-file="+sentinel, "--boot-id-file="+sentinel+".boot", "--reboot=rm "+sentinel)
	j.History().AwaitHealthy("ebb", 1)
	home := j.server().NodeName
	equal(t, "the password of the requester", j.ebb("password", "requester"), "second\n")
	j.ebb("credentials", "add", "--name", "alice", "--role", "operator", "--out", "-")

	write(t, e.Path(home), nil)
	testenv.Await(t, "the reboot command", func() bool {
		_, err := os.Stat(e.Path(home))
		return err != nil
	})
	cordoned, live := j.Inspect(home)
	equal(t, "the cordon at the reboot", cordoned, true)
	equal(t, "what runs on the node at the reboot", live, []string{"ebb-agent"})
	write(t, e.Path(home+".boot"), []byte("new"))
	for _, agent := range j.Allocs("ebb-agent", func(a *api.AllocationListStub) bool { return a.NodeName == home }) {
		j.Command("alloc", "restart", agent.ID).Exits(0)
	}
	j.Reboot(home)
	testenv.Await(t, "the node to be back in service", func() bool { return j.Node(home).SchedulingEligibility == api.NodeSchedulingEligible })

	// ebb has moved with its state, so it knows of this reboot. A new policy lets the node have another, and ebb is not restarted for it.
	equal(t, "whether the issued login is kept", strings.Contains(j.ebb("credentials", "list"), "alice"), true)
	write(t, e.Path(home), nil)
	testenv.Await(t, "the second reboot to wait", func() bool { return strings.Contains(j.ebb("status"), "min_interval") })
	j.setPolicy("reboots: {min_interval: 1s}")
	testenv.Await(t, "the second cordon", func() bool { return j.Node(home).SchedulingEligibility != api.NodeSchedulingEligible })
	equal(t, "the restarts of ebb", j.server().TaskStates["ebb"].Restarts, 0)
}

//go:build realcluster

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
)

const (
	rollNodes, rollWorkloads, rollCopies = 12, 6, 8
	// rollWork stands for the patch and the reboot of one node.
	rollWork = "sleep 4"
)

// rollBench is a cluster on which a roll is timed.
type rollBench struct {
	testenv.Cluster
	kind string
	env  []string
	// script is the usual shell command for the node in $1. replace removes the workloads, and submits them again with this budget.
	script  string
	replace func(workloads []testenv.Workload, budget int)
}

func kubernetesRollBench(b *testing.B) rollBench {
	k := testenv.NewKubernetes(b, testenv.KubernetesOptions{Nodes: rollNodes, DefaultRateLimits: true})
	return rollBench{
		Cluster: k, kind: "kubernetes", env: k.Env,
		script: fmt.Sprintf(`export KUBECONFIG=%s/admin.json; kubectl drain "$1" && %s && kubectl uncordon "$1"`, k.Dir, rollWork),
		replace: func(workloads []testenv.Workload, budget int) {
			k.Kubectl("delete", "deployments,poddisruptionbudgets", "--all", "--cascade=foreground")
			k.Submit(rollCopies, workloads...)
			for _, w := range workloads {
				k.Budget(w.Name, fmt.Sprint("maxUnavailable: ", budget), w.Name)
			}
		},
	}
}

func nomadRollBench(b *testing.B) rollBench {
	n := testenv.NewNomad(b, testenv.NomadOptions{Nodes: rollNodes, Timed: true})
	return rollBench{
		Cluster: n, kind: "nomad", env: n.Env,
		// The script polls for the node's allocs, because the monitor of 'nomad node drain' sometimes never returns.
		// Nomad may still call an empty node draining, and then refuses to make it eligible. Ending the drain does both.
		script: fmt.Sprintf(`id=$(nomad node status -filter "Name == $1" -quiet) && nomad node drain -enable -yes -detach "$id" &&
			while curl -sS "$NOMAD_ADDR/v1/node/$id/allocations" | grep -Eq '"ClientStatus":"(running|pending)"'; do sleep 0.2; done &&
			%s && nomad node drain -disable -yes "$id"`, rollWork),
		replace: func(workloads []testenv.Workload, budget int) {
			jobs, _, err := n.API.Jobs().List(nil)
			testenv.Check(b, err)
			for _, job := range jobs {
				_, _, err := n.API.Jobs().Deregister(job.ID, false, nil)
				testenv.Check(b, err)
				n.History().AwaitHealthy(job.ID, 0)
			}
			for _, w := range workloads {
				job := n.NewJob(w)
				group := job.TaskGroups[0]
				group.Count, group.Migrate.MaxParallel, group.Spreads = new(rollCopies), &budget, []*api.Spread{{Attribute: "${node.unique.name}", Weight: new(int8(100))}}
				n.Register(job)
				defer n.AwaitDeployment(job, rollCopies)
			}
		},
	}
}

// BenchmarkRoll times a roll of every node, by a shell script and by ebb in turn. Each starts from newly placed workloads.
// The time runs from the start of the command until it has ended and every copy is healthy.
func BenchmarkRoll(b *testing.B) {
	for _, work := range []struct {
		name   string
		start  func(*testing.B) rollBench
		budget int
	}{
		{"Kubernetes, budgets bind", kubernetesRollBench, 1},
		{"Kubernetes, budgets do not bind", kubernetesRollBench, 6},
		{"Nomad, budgets bind", nomadRollBench, 1},
		{"Nomad, budgets do not bind", nomadRollBench, 6},
	} {
		b.Run(work.name, func(b *testing.B) {
			for b.Loop() {
				c, seconds, moves := work.start(b), map[string][]float64{}, map[string][]float64{}
				rollers := []string{"script", "3", "auto"}
				for turn := range *rounds * len(rollers) {
					roller := rollers[turn%len(rollers)]
					took, moved := c.time(b, turn, roller, work.budget)
					seconds[roller], moves[roller] = append(seconds[roller], took.Seconds()), append(moves[roller], moved)
				}
				for _, roller := range rollers {
					slices.Sort(seconds[roller])
					slices.Sort(moves[roller])
					b.Logf("%-6s  seconds %.1f  moves a copy %.2f", roller, seconds[roller], moves[roller])
				}
			}
		})
	}
}

// time rolls new workloads with the script, or with ebb at this concurrency. It returns how long that took, and how often each copy moved.
func (c rollBench) time(b *testing.B, turn int, roller string, budget int) (time.Duration, float64) {
	var workloads []testenv.Workload
	for i := range rollWorkloads {
		workloads = append(workloads, testenv.Workload{Name: fmt.Sprint("web-", turn, "-", i), StartDelay: 2 * time.Second})
	}
	healthy := func() {
		for _, w := range workloads {
			c.History().AwaitHealthy(w.Name, rollCopies)
		}
	}
	c.replace(workloads, budget)
	healthy()
	e, start := testenv.NewEbb(b), time.Now()
	if roller == "script" {
		testenv.Start(b, e.Path(""), append([]string{"HOME=" + e.Path("")}, c.env...), "sh", "-c",
			fmt.Sprintf(`seq -f n%%g %d | xargs -P3 -n1 sh -c "$0" sh`, rollNodes), c.script).Exits(0)
	} else {
		e.RunWith(c.env, append(strings.Fields("roll --all --cluster "+c.kind+" --concurrency "+roller), "--exec", rollWork)...).Exits(0)
	}
	healthy()
	took, stops := time.Since(start), 0
	for _, w := range workloads {
		stops += len(c.History().Stops(w.Name))
		if fewest, _ := c.History().Extremes(w.Name, rollCopies); fewest < rollCopies-budget {
			b.Errorf("%s had only %d healthy copies under the roller %s", w.Name, fewest, roller)
		}
	}
	return took, float64(stops) / (rollWorkloads * rollCopies)
}

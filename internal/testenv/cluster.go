package testenv

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Nodes has the names of the nodes of every test cluster.
var Nodes = []string{"n1", "n2", "n3"}

// Cluster is what a scenario needs of a cluster, so that it is written once and run on each kind.
type Cluster interface {
	// StartBridge starts a bridge for the cluster, with no more than the documented permissions. It returns nil if the bridge runs inside the
	// test's process.
	StartBridge(e *Ebb) *Service
	// Run adds a workload with a copy on each node named, and waits until all are healthy.
	// A system workload runs on every node.
	Run(w Workload, nodes ...string)
	// Break keeps new copies of a Breakable workload from starting, until it is called with false.
	Break(workload string, broken bool)
	// Finish makes a batch workload run to completion.
	Finish(workload string)
	// Cordon places or lifts a cordon, as a person would.
	Cordon(node string, cordoned bool)
	// SetSick sets a node's condition Sick.
	SetSick(node string, sick bool)
	// Reboot makes the cluster show that a node has restarted.
	Reboot(node string)
	// Outage kills the cluster's server, calls during, and then restarts the server.
	Outage(during func())
	// Inspect asks the cluster itself whether a node is cordoned, and for the workload of each live alloc there.
	Inspect(node string) (cordoned bool, workloads []string)
	// Count asks the cluster itself how many copies of a service it maintains, including any that a surge has added.
	Count(workload string) int
	// History is what the cluster's own events have shown.
	History() *History
}

// Workload describes a job in a form that every kind of cluster can run. It declares no budget.
type Workload struct {
	Name  string
	Class ebbv1.Class
	// StartDelay, on a real cluster, is how long a replacement takes to be healthy. StopDelay is how long a copy takes to exit.
	StartDelay, StopDelay time.Duration
	Breakable             bool
	// Surge, if set, is its ebb.surge.
	Surge string
	// OnePerNode keeps two copies from running on the same node.
	OnePerNode bool
}

// placeCopies puts copies on the given nodes. For each node in turn, it cordons the others and calls scale with the new total.
func placeCopies(c Cluster, w Workload, nodes []string, scale func(count int)) {
	if w.Class == ebbv1.Class_CLASS_SYSTEM {
		scale(1)
		c.History().AwaitHealthy(w.Name, len(Nodes))
		return
	}
	for i, target := range nodes {
		if i+1 < len(nodes) && nodes[i+1] == target {
			continue
		}
		for _, node := range Nodes {
			c.Cordon(node, node != target)
		}
		scale(i + 1)
		c.History().AwaitHealthy(w.Name, i+1)
	}
	for _, node := range Nodes {
		c.Cordon(node, false)
	}
}

func sorted(names []string) []string {
	slices.Sort(names)
	return names
}

func status(holds bool) string {
	if holds {
		return "True"
	}
	return "False"
}

func nodeName(index int) string { return fmt.Sprint("n", index+1) }

// nodeNames returns the names of this many nodes, or Nodes for 0.
func nodeNames(count int) (names []string) {
	for i := range cmp.Or(count, len(Nodes)) {
		names = append(names, nodeName(i))
	}
	return names
}

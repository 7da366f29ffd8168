//go:build realcluster

package e2e

import (
	"context"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// It does not run beside other tests: each cluster, with thirteen processes of ebb, is most of a small machine.
func TestFaultsOnRealClusters(t *testing.T) {
	for _, kind := range clusterKinds {
		if kind.name == "sim" {
			continue
		}
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			o := newOrdeal(t, kind.start(t), [][]string{{"n1", "n2"}}, web)
			for _, f := range []fault{{kill, leader, "coordinator"}, {freeze, leader, "bridge"}, {silence, leader, "coordinator"}, {kill, leader, "nats"}} {
				o.suffer(f)
			}
			o.restartServerInMidDrain()
			o.judge()
		})
	}
}

// restartServerInMidDrain holds a drain after its first move, and takes away both the cluster's server and the leading bridge.
func (o *ordeal) restartServerInMidDrain() {
	o.stopRotating()
	history, copies := o.cluster.History(), o.counts[web.Name]
	history.AwaitHealthy(web.Name, copies)
	// The node that was drained last has no copy, so the other has them all.
	node := "n1"
	if _, live := o.cluster.Inspect(node); !slices.Contains(live, web.Name) {
		node = "n2"
	}
	o.cluster.Break(web.Name, true)
	ctx, cancel := context.WithTimeout(o.Context(), 3*testenv.Patience)
	defer cancel()
	drainID, err := o.drain(ctx, node)
	testenv.Check(o, err)
	history.AwaitLive(web.Name, node, copies-1)

	bridge := o.leader("bridge")
	o.cluster.Outage(func() {
		bridge.Kill()
		bridge.Start()
	})
	if ending := o.ledger.ending(drainID); ending != nil {
		o.Fatalf("the drain has ended with copies left to move: %v", ending)
	}
	o.cluster.Break(web.Name, false)
	testenv.Check(o, o.completion(ctx, drainID))
}

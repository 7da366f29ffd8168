//go:build realcluster

package e2e

import (
	"context"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// This test does not run in parallel with others, because each cluster with its thirteen ebb processes uses most of a small machine.
func TestFaultsOnRealClusters(t *testing.T) {
	for _, kind := range clusterKinds {
		if kind.name == "sim" {
			continue
		}
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			o := newFaultRun(t, kind.start(t), [][]string{{"n1", "n2"}}, web)
			for _, f := range []fault{{kill, leader, "coordinator"}, {freeze, leader, "bridge"}, {silence, leader, "coordinator"}, {kill, leader, "nats"}} {
				o.inject(f)
			}
			o.restartServerInMidDrain()
			o.verify()
		})
	}
}

// restartServerInMidDrain blocks a drain after its first move, and then kills both the cluster's server and the leading bridge.
func (fr *faultRun) restartServerInMidDrain() {
	fr.stopRotating()
	history, copies := fr.cluster.History(), fr.counts[web.Name]
	history.AwaitHealthy(web.Name, copies)
	// The node that was drained last has no copy, so the other has them all.
	node := "n1"
	if _, live := fr.cluster.Inspect(node); !slices.Contains(live, web.Name) {
		node = "n2"
	}
	fr.cluster.Break(web.Name, true)
	ctx, cancel := context.WithTimeout(fr.Context(), 3*testenv.Timeout)
	defer cancel()
	drainID, err := fr.drain(ctx, node)
	testenv.Check(fr, err)
	history.AwaitLive(web.Name, node, copies-1)

	bridge := fr.leader("bridge")
	fr.cluster.Outage(func() {
		bridge.Kill()
		bridge.Start()
	})
	if ending := fr.recorder.ending(drainID); ending != nil {
		fr.Fatalf("the drain has ended with copies left to move: %v", ending)
	}
	fr.cluster.Break(web.Name, false)
	testenv.Check(fr, fr.completion(ctx, drainID))
}

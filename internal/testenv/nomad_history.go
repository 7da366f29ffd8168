package testenv

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
)

// record feeds the history from Nomad's event stream. The server keeps every event of
// a test, so the stream can be opened again from the start after any break.
func (n *Nomad) record(timed bool) {
	names := map[string]string{}
	for name, id := range n.nodeIDs {
		names[id] = name
	}
	var running sync.WaitGroup
	n.tb.Cleanup(running.Wait)
	running.Go(func() {
		for ctx := n.tb.Context(); ctx.Err() == nil; {
			readNomadEvents(ctx, n.API, n.history, names, timed)
			select {
			case <-ctx.Done():
			case <-time.After(pollInterval):
			}
		}
	})
}

func readNomadEvents(ctx context.Context, client *api.Client, history *History, names map[string]string, timed bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !timed {
		// Nomad expands "*" only when the stream is opened, so it is opened afresh for new namespaces.
		defer time.AfterFunc(5*time.Second, cancel).Stop()
	}
	topics := map[api.Topic][]string{api.TopicAllocation: {"*"}, api.TopicNode: {"*"}}
	frames, err := client.EventStream().Stream(ctx, topics, 0, &api.QueryOptions{Namespace: api.AllNamespacesNamespace})
	if err != nil {
		return
	}
	wasHealthy := map[string]bool{}
	for frame := range frames {
		if frame.Err != nil {
			return
		}
		for _, event := range frame.Events {
			if a, _ := event.Allocation(); a != nil {
				// Scaling resets the health of every alloc, but the allocs keep serving.
				state := nomadState(a)
				if state == Starting && wasHealthy[a.ID] && a.ClientStatus == api.AllocClientStatusRunning {
					state = Healthy
				}
				wasHealthy[a.ID] = state == Healthy
				history.add(Change{Index: event.Index, Node: names[a.NodeID], Workload: a.JobID, Alloc: a.ID, State: state})
			}
			if node, _ := event.Node(); node != nil {
				history.add(Change{Index: event.Index, Node: node.Name, State: cordonState(node.SchedulingEligibility != api.NodeSchedulingEligible)})
			}
		}
	}
}

func nomadState(a *api.Allocation) State {
	// Nomad judges the health of an alloc that is deployed, or that replaces another.
	judged := a.DeploymentID != "" || a.PreviousAllocation != ""
	switch {
	case a.ClientTerminalStatus():
		return Exited
	case a.DesiredStatus != api.AllocDesiredStatusRun || a.DesiredTransition.ShouldMigrate():
		return Stopping
	case a.ClientStatus != api.AllocClientStatusRunning:
		return Starting
	case judged && (a.DeploymentStatus == nil || a.DeploymentStatus.Healthy == nil || !*a.DeploymentStatus.Healthy):
		return Starting
	default:
		return Healthy
	}
}

package testenv

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Sim is the simulator as a Cluster. It lives in the test's process, and so does its bridge.
type Sim struct {
	tb      testing.TB
	cluster *sim.Cluster
	history *History
	// copies has the allocs that each workload began with.
	copies map[string][]string
}

// NewSim returns a simulated cluster.
func NewSim(tb testing.TB) *Sim {
	s := &Sim{tb: tb, cluster: sim.New(time.Now), history: newHistory(tb), copies: map[string][]string{}}
	states := map[ebbv1.AllocState]State{
		ebbv1.AllocState_ALLOC_STATE_UNREADY: Starting, ebbv1.AllocState_ALLOC_STATE_BAD: Starting,
		ebbv1.AllocState_ALLOC_STATE_HEALTHY: Healthy, ebbv1.AllocState_ALLOC_STATE_STOPPING: Stopping,
		ebbv1.AllocState_ALLOC_STATE_EXITED: Exited, ebbv1.AllocState_ALLOC_STATE_UNSPECIFIED: InService,
	}
	s.cluster.Witness(func(c sim.Change) {
		change := Change{Node: c.Node, Workload: c.Job, Alloc: c.Alloc, State: states[c.State]}
		if c.Cordoned {
			change.State = Cordoned
		}
		s.history.add(change)
	})
	s.cluster.AddNodes(Nodes...)
	return s
}

// Simulator returns the underlying simulator, for operations that Cluster does not have.
func (s *Sim) Simulator() *sim.Cluster { return s.cluster }

// StartBridge implements Cluster.
func (s *Sim) StartBridge(e *Ebb) *Service {
	e.RunBridge(s.cluster)
	return nil
}

// Run implements Cluster.
func (s *Sim) Run(w Workload, nodes ...string) {
	if w.Class == ebbv1.Class_CLASS_SYSTEM {
		nodes = Nodes
	}
	surge, _ := strconv.Atoi(w.Surge)
	s.copies[w.Name] = s.cluster.Run(sim.Job{
		Name: w.Name, Class: w.Class, StartDelay: 200 * time.Millisecond, StopDelay: w.StopDelay, Surge: surge, OnePerNode: w.OnePerNode,
	}, nodes...)
}

// Break implements Cluster.
func (s *Sim) Break(workload string, broken bool) {
	s.cluster.Hang(workload, broken)
	for id, c := range s.history.now() {
		if !broken && c.Workload == workload && c.State == Starting {
			s.cluster.SetHealth(id, ebbv1.AllocState_ALLOC_STATE_HEALTHY)
		}
	}
}

// Finish implements Cluster.
func (s *Sim) Finish(workload string) {
	for _, id := range s.copies[workload] {
		s.cluster.SetHealth(id, ebbv1.AllocState_ALLOC_STATE_EXITED)
	}
}

// Cordon implements Cluster.
func (s *Sim) Cordon(node string, cordoned bool) { s.cluster.Cordon(node, cordoned) }

// SetSick implements Cluster.
func (s *Sim) SetSick(node string, sick bool) { s.cluster.SetCondition(node, "Sick", status(sick)) }

// Reboot implements Cluster.
func (s *Sim) Reboot(node string) { s.cluster.Boot(node) }

// Outage implements Cluster.
func (s *Sim) Outage(during func()) {
	fail := func(err error) {
		for _, call := range []sim.Call{sim.Watch, sim.Inspect, sim.Cordon, sim.Stop, sim.Mark} {
			s.cluster.Fail(call, sim.Fault{Err: err})
		}
	}
	fail(errors.New("cannot reach the simulator"))
	during()
	fail(nil)
}

// Inspect implements Cluster. The simulator's history does not lag.
func (s *Sim) Inspect(node string) (cordoned bool, workloads []string) {
	now := s.history.now()
	for _, c := range now {
		if c.Alloc != "" && c.Node == node && c.State != Exited {
			workloads = append(workloads, c.Workload)
		}
	}
	return now[node].State == Cordoned, sorted(workloads)
}

// Count implements Cluster.
func (s *Sim) Count(workload string) int { return len(s.copies[workload]) + s.cluster.Extra(workload) }

// History implements Cluster.
func (s *Sim) History() *History { return s.history }

package e2e

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/testenv"
)

var (
	faultCount = flag.Int("faults", len(firstFaults), "how many faults TestFaultsOfProcesses does")
	faultSeed  = flag.Uint64("fault-seed", 1, "chooses the faults after the first few, and the requests; it cannot repeat their timing")
)

// firstFaults covers each kind of fault and each kind of process.
var firstFaults = []fault{
	{kill, leader, "coordinator"},
	{freeze, leader, "bridge"},
	{kill, anyOne, "jobwatcher"},
	{freeze, leader, "coordinator"},
	{kill, leader, "nats"},
	{reset, leader, "coordinator"},
	{freeze, anyOne, "deadline"},
	{silence, leader, "bridge"},
	{briefFreeze, anyOne, "nodewatcher"},
	{kill, leader, "bridge"},
	{freeze, leader, "nats"},
	{longDelay, leader, "coordinator"},
	{delay, leader, "bridge"},
	{split, leader, "nats"},
}

// everyFault returns each kind of fault for each service, with more weight on the services that have a leader.
func everyFault() (faults []fault) {
	for _, h := range []faultKind{kill, freeze, reset, silence, delay, longDelay} {
		for _, service := range []string{"coordinator", "bridge"} {
			faults = append(faults, fault{h, leader, service}, fault{h, leader, service})
		}
		for _, service := range []string{"nodewatcher", "jobwatcher", "deadline"} {
			faults = append(faults, fault{h, anyOne, service})
		}
	}
	for _, service := range []string{"coordinator", "bridge", "nats"} {
		faults = append(faults, fault{briefFreeze, leader, service}, fault{kill, anyOne, service}, fault{freeze, anyOne, service})
	}
	for _, service := range []string{"coordinator", "bridge", "nodewatcher", "jobwatcher", "deadline", "nats"} {
		faults = append(faults, fault{kill, all, service})
	}
	for _, w := range []faultTarget{leader, mirrorLeader, requestsLeader} {
		faults = append(faults, fault{kill, w, "nats"}, fault{freeze, w, "nats"}, fault{split, w, "nats"})
	}
	return faults
}

func chooseFaults(n int, random *rand.Rand) []fault {
	faults := slices.Clone(firstFaults)
	for len(faults) < n {
		more := everyFault()
		random.Shuffle(len(more), func(i, j int) { more[i], more[j] = more[j], more[i] })
		faults = append(faults, more...)
	}
	return faults[:max(n, 0)]
}

func TestFaultsOfProcesses(t *testing.T) {
	t.Parallel()
	sim := testenv.NewSharedSim(t)
	sim.AddNodes("n4", "n5")
	// Two nodes drain at a time, and share each budget.
	o := newFaultRun(t, sim, [][]string{{"n1", "n2"}, {"n4", "n5"}},
		testenv.Workload{Name: "web", StopDelay: 50 * time.Millisecond}, testenv.Workload{Name: "api", StopDelay: 100 * time.Millisecond})
	for _, f := range chooseFaults(*faultCount, o.random) {
		o.inject(f)
	}
	o.wantEmptyWhenDecided(o.verify().completions)
}

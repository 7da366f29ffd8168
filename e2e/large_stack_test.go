package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// largeStack is ebb on a large simulated cluster, with no limit on calls and, unless flags give one, no start delay.
type largeStack struct {
	*stack
	// commands has the arguments of each process.
	commands map[string]string
	// verified is how many bytes of the simulator's journal have been checked.
	verified int
}

type layout bool

const oneProcess, sixProcesses layout = true, false

func newLargeStack(tb testing.TB, l layout, nodes, allocsPerNode int, flags ...string) *largeStack {
	tb.Helper()
	return bareStack(tb).startLarge(l, nodes, allocsPerNode, flags...)
}

// startLarge starts a largeStack in a stack that has nothing running.
func (s *stack) startLarge(l layout, nodes, allocsPerNode int, flags ...string) *largeStack {
	s.Helper()
	g := &largeStack{stack: s, commands: map[string]string{}}
	fleet := fmt.Sprintf("--cluster sim --sim-nodes %d --sim-allocs-per-node %d --sim-start-delay 0 --api-rate 1e9 --sim-journal journal %s",
		nodes, allocsPerNode, strings.Join(flags, " "))
	if l == oneProcess {
		g.commands["all"] = fleet
	} else {
		for _, name := range append(watchersAndCoordinator, "nats") {
			g.commands[name] = name
		}
		g.commands["bridge"] = "bridge " + fleet
	}
	for name := range g.commands {
		g.launch(name)
	}
	g.nc = g.Connect(g.As("requester"))
	if bridge := g.services["bridge"]; bridge != nil {
		bridge.Says("leading")
	}
	// One service may have been ready before another had caught up.
	g.ready().ready()
	return g
}

func (g *largeStack) launch(name string) {
	g.services[name] = g.Serve(nil, append(strings.Fields(g.commands[name]), "--pprof")...)
}

// restart is the time from starting a service again, after a clean stop, until it is ready.
func (g *largeStack) restart(name string) time.Duration {
	g.Helper()
	g.terminate(name)
	start := time.Now()
	g.launch(name)
	g.services[name].Ready()
	defer g.ready()
	return time.Since(start)
}

// drain empties count nodes from node-first on, all at once. It returns the time from the request until the last completion is heard.
func (g *largeStack) drain(first, count int) time.Duration {
	g.Helper()
	return g.drainWith(&ebbv1.DrainRequest{Concurrency: uint32(count)}, first, count)
}

// drainWith is like drain, with the options of the given request.
func (g *largeStack) drainWith(request *ebbv1.DrainRequest, first, count int) time.Duration {
	g.Helper()
	for i := range count {
		request.Nodes = append(request.Nodes, fmt.Sprint("node-", first+i))
	}
	data, err := proto.Marshal(request)
	testenv.Check(g, err)
	completions, err := g.nc.SubscribeSync(string(bus.DrainComplete))
	testenv.Check(g, err)
	defer g.profile()()
	start := time.Now()
	_, err = g.nc.Request(string(bus.DrainRequest), data, testenv.Timeout)
	testenv.Check(g, err)
	for range count {
		_, err := completions.NextMsg(testenv.Timeout)
		testenv.Check(g, err)
	}
	defer func() { testenv.Check(g, completions.Unsubscribe()) }()
	return time.Since(start)
}

// verifyBudgets waits until the given number of allocs have exited since the last call, and checks that no service ever lacked more than one
// copy. It returns the sorted times from a replacement becoming healthy to the stop that was waiting for it.
func (g *largeStack) verifyBudgets(exits int) (pauses []time.Duration) {
	g.Helper()
	var journal []byte
	testenv.Await(g, "the simulator's journal", func() bool {
		var err error
		journal, err = os.ReadFile(g.Path("journal"))
		testenv.Check(g, err)
		journal = journal[g.verified : bytes.LastIndexByte(journal, '\n')+1]
		return bytes.Count(journal, fmt.Appendf(nil, `"State":%d`, ebbv1.AllocState_ALLOC_STATE_EXITED)) >= exits
	})
	g.verified += len(journal)
	short, healthyAt, cordonedAt := map[string]bool{}, map[string]time.Time{}, map[string]time.Time{}
	starting := map[string]bool{}
	for line := range bytes.Lines(journal) {
		var c sim.Change
		testenv.Check(g, json.Unmarshal(line, &c))
		switch {
		case c.Cordoned:
			cordonedAt[c.Node] = c.At
		case c.Job == "log-shipper":
		case c.State == ebbv1.AllocState_ALLOC_STATE_UNREADY:
			starting[c.Alloc] = true
		case c.State == ebbv1.AllocState_ALLOC_STATE_HEALTHY:
			starting[c.Alloc], short[c.Job], healthyAt[c.Job] = false, false, c.At
		// A replacement that is placed on the next node to be drained may be moved again before it serves.
		case c.State == ebbv1.AllocState_ALLOC_STATE_STOPPING && !starting[c.Alloc]:
			if short[c.Job] {
				g.Fatalf("the budget of %s is broken: %+v", c.Job, c)
			}
			if short[c.Job] = true; healthyAt[c.Job].After(cordonedAt[c.Node]) {
				pauses = append(pauses, c.At.Sub(healthyAt[c.Job]))
			}
		}
	}
	return slices.Sorted(slices.Values(pauses))
}

func percentile(sorted []time.Duration, p int) time.Duration { return sorted[(len(sorted)-1)*p/100] }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

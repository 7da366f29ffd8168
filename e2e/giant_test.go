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

// giant is ebb on a large simulated cluster, with no limit on calls and, unless flags give one, no start delay.
type giant struct {
	*site
	// commands has how each process is started.
	commands map[string]string
	// judged is how much of the simulator's journal has been read.
	judged int
}

type layout bool

const oneProcess, sixProcesses layout = true, false

func newGiant(tb testing.TB, l layout, nodes, allocsPerNode int, flags ...string) *giant {
	tb.Helper()
	g := &giant{site: bareSite(tb), commands: map[string]string{}}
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
	g.nc = g.Connect()
	// The first read may take longer than a wait is given, so each step of it is waited for.
	if bridge := g.services["bridge"]; bridge != nil {
		bridge.Says("leading")
		for stored := 0.0; stored < float64(nodes*allocsPerNode); stored += 100_000 {
			bridge.Await("more of the mirror", func() bool { return g.metric("bridge", `ebb_commit_messages_sum\{service="bridge"\}`) >= stored })
		}
	}
	// One service may have been ready before another had caught up.
	g.ready().ready()
	return g
}

func (g *giant) launch(name string) {
	g.services[name] = g.Serve(nil, append(strings.Fields(g.commands[name]), "--pprof")...)
}

// restart is the time from starting a service again, after a clean stop, until it is ready.
func (g *giant) restart(name string) time.Duration {
	g.Helper()
	g.stop(name)
	start := time.Now()
	g.launch(name)
	g.services[name].Ready()
	defer g.ready()
	return time.Since(start)
}

// drain empties count nodes from node-first on, all at once. It returns the time from the request until the last completion is heard.
func (g *giant) drain(first, count int) time.Duration {
	g.Helper()
	return g.drainBy(&ebbv1.DrainRequest{Concurrency: uint32(count)}, first, count)
}

// drainBy is drain on a request's terms.
func (g *giant) drainBy(request *ebbv1.DrainRequest, first, count int) time.Duration {
	g.Helper()
	for i := range count {
		request.Nodes = append(request.Nodes, fmt.Sprint("node-", first+i))
	}
	data, err := proto.Marshal(request)
	testenv.Check(g, err)
	completions, err := g.nc.SubscribeSync(string(bus.DrainComplete))
	testenv.Check(g, err)
	start := time.Now()
	_, err = g.nc.Request(string(bus.DrainRequest), data, testenv.Patience)
	testenv.Check(g, err)
	for range count {
		_, err := completions.NextMsg(testenv.Patience)
		testenv.Check(g, err)
	}
	defer func() { testenv.Check(g, completions.Unsubscribe()) }()
	return time.Since(start)
}

// judge holds what the simulator has seen since the last call to the budget, once at least so many allocs have exited. Each of
// its services can spare one copy. It returns the sorted times from a replacement turning healthy to a stop that had waited for that.
func (g *giant) judge(exits int) (pauses []time.Duration) {
	g.Helper()
	var journal []byte
	testenv.Await(g, "the simulator's journal", func() bool {
		var err error
		journal, err = os.ReadFile(g.Path("journal"))
		testenv.Check(g, err)
		journal = journal[g.judged : bytes.LastIndexByte(journal, '\n')+1]
		return bytes.Count(journal, fmt.Appendf(nil, `"State":%d`, ebbv1.AllocState_ALLOC_STATE_EXITED)) >= exits
	})
	g.judged += len(journal)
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
		// A replacement that lands on a node whose turn is next may be moved on before it serves.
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

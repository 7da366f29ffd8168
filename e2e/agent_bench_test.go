package e2e

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/procfs"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/agent"
	"github.com/ebb/ebb/internal/command"
	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newStackWithLogins(tb testing.TB, nodes int) *largeStack {
	tb.Helper()
	s := bareStack(tb)
	s.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
	return s.startLarge(oneProcess, nodes, fleetAllocs)
}

// BenchmarkAgentIdle watches one agent with a node's login for five minutes, in which Go collects garbage twice.
func BenchmarkAgentIdle(b *testing.B) {
	const watched = 5 * time.Minute
	for b.Loop() {
		g := newStackWithLogins(b, 3)
		g.ebb("credentials add --node node-1 --out node.creds").Exits(0)
		// On a node, no other process shares the program's pages.
		testenv.Start(b, g.Path(""), nil, "sh", "-c", `cp "$0" ebb && sync ebb`, testenv.Binary()).Exits(0)
		p := testenv.Start(b, g.Path(""), nil, g.Path("ebb"), "agent", "--nats", g.Listen, "--creds", "node.creds", "--sentinel-file", g.Path("none"), "--reboot", "false")
		p.Says("reporting to ebb")
		proc, err := procfs.NewProc(p.PID())
		testenv.Check(b, err)
		before := cpuSeconds(b, p)
		sleep(b.Context(), watched)
		status, err := proc.NewStatus()
		testenv.Check(b, err)
		b.ReportMetric(100*(cpuSeconds(b, p)-before)/watched.Seconds(), "%-of-a-core")
		b.ReportMetric(p.PeakMiB(), "peak-MiB")
		b.ReportMetric(float64(status.VmRSS)/(1<<20), "resident-MiB")
		b.ReportMetric(float64(status.RssAnon)/(1<<20), "private-MiB")
	}
}

func cpuSeconds(tb testing.TB, p *testenv.Process) float64 {
	tb.Helper()
	proc, err := procfs.NewProc(p.PID())
	testenv.Check(tb, err)
	stat, err := proc.Stat()
	testenv.Check(tb, err)
	return stat.CPUTime()
}

// BenchmarkAgentsBesideADrain times drains of one node in a cluster of 5,000: with no agents, with an idle agent on each node, with each
// waiting for a reboot, and with none again. The agents run in this process, each with its own connection and login.
func BenchmarkAgentsBesideADrain(b *testing.B) {
	const nodes, drains, settle = 5000, 41, 45 * time.Second
	for b.Loop() {
		g := newStackWithLogins(b, nodes)
		next := nodes
		measure := func(name string) {
			before := cpuSeconds(b, g.services["all"].Process)
			sleep(b.Context(), settle)
			b.ReportMetric(100*(cpuSeconds(b, g.services["all"].Process)-before)/settle.Seconds(), name+"-%-of-a-core")
			var times []time.Duration
			for range drains {
				times, next = append(times, g.drain(next, 1)), next-2
				g.verifyBudgets(fleetAllocs)
			}
			slices.Sort(times)
			b.ReportMetric(milliseconds(percentile(times, 50)), name+"-ms")
			b.ReportMetric(g.services["all"].PeakMiB(), name+"-peak-MiB")
		}
		measure("before")
		var sentinel atomic.Bool
		stop := g.runAgents(nodes, &sentinel)
		measure("idle")
		g.ebb("pause --request ebb-agent").Exits(0)
		sentinel.Store(true)
		g.awaitOutput("the reboots", []string{fmt.Sprintf("0 of %d nodes done", nodes)}, func() string { return g.output("status --request ebb-agent") })
		measure("waiting")
		stop()
		measure("after")
	}
}

// runAgents starts an agent for each node, and returns once ebb has answered them all.
func (g *largeStack) runAgents(nodes int, sentinel *atomic.Bool) (stop func()) {
	g.Helper()
	ctx, cancel := context.WithCancel(g.Context())
	var running sync.WaitGroup
	var answered atomic.Int64
	for i := range nodes {
		name := fmt.Sprint("node-", i+1)
		file := g.Path(name + ".creds")
		_, err := login.DirOf(g.Path(testenv.Secrets), "").Add(&ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: name}, time.Now(), func(content []byte) error {
			return os.WriteFile(file, content, 0o600)
		})
		testenv.Check(g, err)
		nc, err := nats.Connect(g.Listen, append(streams.Persistent(g.Listen), login.WithFile(file))...)
		testenv.Check(g, err)
		count := sync.OnceFunc(func() { answered.Add(1) })
		running.Go(func() {
			defer nc.Close()
			agent.Run(ctx, agent.Config{
				NATS: nc, BootID: "boot", Period: 20 * time.Second, StepTimeout: time.Minute, Ready: func(error) {},
				Log: zerolog.New(io.Discard).Hook(zerolog.HookFunc(func(_ *zerolog.Event, _ zerolog.Level, message string) {
					if message == "reporting to ebb" {
						count()
					}
				})),
				Steps:    []command.Step{{Spec: &ebbv1.StepSpec{Name: "reboot", Point: ebbv1.StepPoint_STEP_POINT_EMPTY, Reboots: true}, Text: "false"}},
				Sentinel: func(context.Context) (string, error) { return map[bool]string{true: "there"}[sentinel.Load()], nil },
			})
		})
	}
	testenv.Await(g, "an answer to each agent", func() bool { return answered.Load() == int64(nodes) })
	return func() { cancel(); running.Wait() }
}

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
)

// newLinkedStack returns a ready stack in which each service, and the commands under the name "cli", reach NATS through a proxy of their own.
// simFlags size the simulated cluster.
func newLinkedStack(tb testing.TB, simFlags string) (*stack, map[string]*testenv.Proxy) {
	tb.Helper()
	s, links := newStack(tb), map[string]*testenv.Proxy{}
	through := func(name string) string {
		links[name] = testenv.NewProxy(tb, s.Listen)
		return "nats://" + links[name].Addresses[0]
	}
	for _, service := range append([]string{"bridge --cluster sim --sim-start-delay 1ms " + simFlags}, watchersAndCoordinator...) {
		s.start(service + " --nats " + through(strings.Fields(service)[0]))
	}
	s.Env = append(s.Env, "NATS_URL="+through("cli"))
	return s.ready(), links
}

func delayAll(links map[string]*testenv.Proxy, eachWay time.Duration) {
	for _, link := range links {
		link.Delay(eachWay)
	}
}

func tooSlow(link *testenv.Proxy) string {
	return "its link to NATS at nats://" + link.Addresses[0] + " is too slow: a round trip takes "
}

func (s *stack) wantNoBlame(output string) {
	s.Helper()
	for _, blame := range []string{"waiting for the jobwatcher", "no heartbeat from the bridge", "--cluster"} {
		if strings.Contains(output, blame) {
			s.Errorf("the output has %q:\n%s", blame, output)
		}
	}
}

func TestADrainCompletesWithADelayOnEveryLink(t *testing.T) {
	t.Parallel()
	s, links := newLinkedStack(t, "--sim-allocs-per-node 2")
	delayAll(links, workableDelay)
	s.ebb("drain node-1 --ignore-system").Exits(0)
	for name, service := range s.services {
		if name != "nats" && strings.Contains(service.Stderr(), "is too slow") {
			t.Errorf("%s took its link for too slow", name)
		}
	}
}

func TestLinksThatAreTooSlowAreNamed(t *testing.T) {
	t.Parallel()
	s, links := newLinkedStack(t, "")
	delayAll(links, 800*time.Millisecond)
	// These processes have to connect over the slow links, and the others have connected already.
	late := s.Serve(nil, "deadline")
	late.Says(tooSlow(links["cli"]))
	status, drain := s.ebb("status --timeout 2m"), s.ebb("drain node-1 --detach")
	for name, link := range links {
		if name != "cli" {
			s.monitor.reportsNotReady(name, tooSlow(link))
			s.services[name].Says(tooSlow(link))
		}
	}
	for _, command := range []*testenv.Process{status, drain} {
		command.Says("this command's link to NATS", "coordinator is not ready: "+tooSlow(links["coordinator"]))
		s.wantNoBlame(command.Stderr())
	}

	delayAll(links, 0)
	late.Ready()
	drain.Exits(0)
	s.ending(bus.DrainComplete)
}

func TestOneSlowLinkIsNamedAndNoOtherProcessIsBlamed(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"bridge", "jobwatcher", "coordinator"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, links := newLinkedStack(t, "")
			links[name].Delay(tooLongDelay)
			reason := name + " is not ready: " + tooSlow(links[name])
			s.monitor.reportsNotReady(name, tooSlow(links[name]))
			if name == "bridge" {
				s.monitor.notReady("jobwatcher", reason)
			}
			drain := s.ebb("drain node-1").Says(reason)
			status := s.ebb("status --timeout 2m").Says(reason)
			s.wantNoBlame(status.Stdout() + status.Stderr())
			links[name].Restore()
			drain.Exits(0)
		})
	}
}

// In an account with a storage limit each commit takes two round trips, so the lease can lapse on a link that is otherwise fast enough.
func TestALeaderWhoseLeaseKeepsLapsingIsNotReady(t *testing.T) {
	t.Parallel()
	s := bareStack(t)
	ownNATS(t, s.Ebb, withJetStream(t)+"no_auth_user: ebb\naccounts {EBB {jetstream {max_file: 1GB}, users: [{user: ebb}]}}")
	link := testenv.NewProxy(t, s.Listen)
	s.start("coordinator --nats "+link.Addresses[0], simBridge)
	s.ready()
	link.Delay(lease.MaxRoundTrip/2 - 15*time.Millisecond)
	s.monitor.reportsNotReady("coordinator", "the lease of 2s lapses before each renewal: NATS at nats://"+link.Addresses[0])
	link.Restore()
	s.ready()
}

func TestAServiceWhoseLinkIsSilentNamesNATS(t *testing.T) {
	t.Parallel()
	s, links := newLinkedStack(t, "")
	links["jobwatcher"].Silence()
	s.services["jobwatcher"].Says("NATS at nats://" + links["jobwatcher"].Addresses[0] + " has not answered for over 2s")
	links["jobwatcher"].Restore()
	s.ebb("drain node-1").Exits(0)
}

// BenchmarkRoundTripsPerMove drains nodes whose copies have to move one after another, with a delay on every link.
// The cluster takes no time, so a drain's duration divided by the round-trip time counts its round trips.
func BenchmarkRoundTripsPerMove(b *testing.B) {
	const few, many = 2, 10
	roundTrips := func(moves int) float64 {
		s, links := newStack(b), map[string]*testenv.Proxy{}
		sim := testenv.NewSim(b)
		sim.Run(testenv.Workload{Name: "web"}, strings.Fields(strings.Repeat("n1 ", moves))...)
		for _, service := range append([]string{"bridge"}, watchersAndCoordinator...) {
			links[service] = testenv.NewProxy(b, s.Listen)
			if e := *s.Ebb; service == "bridge" {
				e.Listen = links[service].Addresses[0]
				sim.StartBridge(&e)
			} else {
				s.start(fmt.Sprint(service, " --nats ", links[service].Addresses[0]))
			}
		}
		s.ready()
		delayAll(links, workableDelay)
		s.ebb("drain n1").Exits(0)
		ending := s.ending(bus.DrainComplete)
		return float64(ending.EndedAt.AsTime().Sub(ending.StartedAt.AsTime())) / float64(2*workableDelay)
	}
	for b.Loop() {
		short, long := roundTrips(few), roundTrips(many)
		perMove := (long - short) / (many - few)
		b.ReportMetric(perMove, "round-trips/move")
		b.ReportMetric(short-few*perMove, "round-trips/drain")
	}
}

//go:build browser

package visual

import (
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv"
)

func TestMain(m *testing.M) {
	if err := testenv.Main(m); err != nil {
		log.Fatal(err)
	}
}

// stack is a running ebb, with each service as a process.
type stack struct {
	*testenv.Ebb
	t        *testing.T
	services map[string]*testenv.Service
}

// withAPI is the setting that turns the API on.
const withAPI = "EBB_API=true"

func newStack(t *testing.T, startBridge func(*testenv.Ebb) *testenv.Service, env ...string) *stack {
	s := &stack{testenv.NewEbb(t), t, map[string]*testenv.Service{}}
	s.Env = append([]string{"EBB_SECRETS=" + testenv.Secrets}, env...)
	for _, name := range []string{"nats", "nodewatcher", "jobwatcher", "deadline", "coordinator"} {
		s.start(name)
	}
	startBridge(s.Ebb)
	for _, service := range s.services {
		service.Ready()
	}
	return s
}

func (s *stack) start(service string) { s.services[service] = s.Serve(nil, service) }

func (s *stack) ebb(line string) *testenv.Process { return s.Run(strings.Fields(line)...) }

// open opens the page that a service serves, as the observer.
func (s *stack) open(service string) *browser {
	return s.openAs("observer", s.services[service].URL())
}

func (s *stack) openAs(role, address string) *browser {
	b := newBrowser(s.t, strings.Replace(address, "//", "//"+role+":"+s.Password(role)+"@", 1))
	// The browser remembers the login, as it does one that a person has typed.
	b.Do(chromedp.Navigate(address))
	b.Shows("#contact", "Live")
	return b
}

// heldStep returns a command for a roll that waits until release gives it an exit code.
func heldStep(step string) string {
	return fmt.Sprintf(`code="%s-$EBB_NODE"; until [ -s "$code" ]; do sleep 0.05; done; echo "the output of $code"; exit "$(cat "$code")"`, step)
}

// release lets a held step exit with this code on some nodes, now and in later runs.
func (s *stack) release(step string, code int, nodes ...string) {
	for _, node := range nodes {
		testenv.Check(s.t, os.WriteFile(s.Path(step+"-"+node), fmt.Append(nil, code), 0o600))
	}
}

// newFleet returns a simulated cluster with the nodes node-1 to node-N, in zones of eight.
func newFleet(t *testing.T, nodes int) (*testenv.Sim, *sim.Cluster) {
	c := testenv.NewSim(t)
	fleet := c.Simulator()
	for _, node := range testenv.Nodes {
		fleet.Delete(node)
	}
	for i := range nodes {
		name := fmt.Sprint("node-", i+1)
		fleet.AddNodes(name)
		fleet.Label(name, "zone", "eu-west-1"+"abc"[i/8:i/8+1])
	}
	return c, fleet
}

// runUnmovable runs a job on each node whose budget allows no move.
func runUnmovable(fleet *sim.Cluster, nodes ...string) {
	for _, node := range nodes {
		fleet.Run(sim.Job{Name: "ledger-" + node}, node)
		fleet.Edit("ledger-"+node, func(job *sim.Job) { job.MaxParallel = 0 })
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

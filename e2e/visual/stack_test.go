//go:build browser

package visual

import (
	"log"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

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

func newStack(t *testing.T, startBridge func(*testenv.Ebb) *testenv.Service) *stack {
	s := &stack{testenv.NewEbb(t), t, map[string]*testenv.Service{}}
	s.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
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
	address := s.services[service].URL()
	b := newBrowser(s.t, strings.Replace(address, "//", "//observer:"+s.Password("observer")+"@", 1))
	// The browser remembers the login, as it does one that a person has typed.
	b.Do(chromedp.Navigate(address))
	b.Shows("#contact", "Live")
	return b
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

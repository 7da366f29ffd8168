package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// stack is a running ebb, with a subscriber that listens to it as any NATS client would.
type stack struct {
	testing.TB
	*testenv.Ebb
	services      map[string]*testenv.Service
	nc            *nats.Conn
	subscriptions map[bus.Subject]*nats.Subscription
	storage       storage
	monitor       monitor
}

var watchersAndCoordinator = []string{"nodewatcher", "jobwatcher", "deadline", "coordinator"}

// bareStack returns a stack with nothing running. It has no passwords, and so only one copy of the events.
func bareStack(tb testing.TB) *stack {
	tb.Helper()
	e, services := testenv.NewEbb(tb), map[string]*testenv.Service{}
	return &stack{TB: tb, Ebb: e, services: services, storage: storage{tb, e}, monitor: monitor{tb, services}}
}

// newStack starts NATS and the services named, each as a process. Commands run as the operator, and the subscriber is the requester.
func newStack(t testing.TB, services ...string) *stack {
	t.Helper()
	s := bareStack(t)
	s.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
	s.start(append(slices.Clone(services), "nats")...)
	s.subscribe()
	return s
}

// subscribe connects the subscriber.
func (s *stack) subscribe() {
	s.Helper()
	s.nc, s.subscriptions = s.Connect(s.As("requester")), map[bus.Subject]*nats.Subscription{}
	for _, subject := range []bus.Subject{bus.DrainAccepted, bus.DrainRejected, bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled, bus.DrainRevoked} {
		var err error
		s.subscriptions[subject], err = s.nc.SubscribeSync(string(subject))
		testenv.Check(s, err)
	}
	testenv.Check(s, s.nc.Flush())
}

// start starts services, each given as its name and any flags.
func (s *stack) start(services ...string) {
	for _, service := range services {
		args := strings.Fields(service)
		s.services[args[0]] = s.Serve(nil, args...)
	}
}

func (s *stack) ready() *stack {
	s.Helper()
	for _, service := range s.services {
		service.Ready()
	}
	return s
}

// terminate stops services as an operator would.
func (s *stack) terminate(services ...string) {
	s.Helper()
	for _, name := range services {
		s.services[name].Signal(syscall.SIGTERM)
	}
	for _, name := range services {
		s.services[name].Exits(0)
		delete(s.services, name)
	}
}

// ebb starts a command, given as one line.
func (s *stack) ebb(line string) *testenv.Process {
	s.Helper()
	return s.Run(strings.Fields(line)...)
}

func (s *stack) receive(subject bus.Subject, m proto.Message) {
	s.Helper()
	msg, err := s.subscriptions[subject].NextMsg(testenv.Timeout)
	if err != nil {
		s.Fatalf("wait for %s: %v\n%s", subject, err, s.ebb("events --no-follow").Exits(0).Stdout())
	}
	testenv.Check(s, proto.Unmarshal(msg.Data, m))
}

func (s *stack) ending(subject bus.Subject) *ebbv1.DrainEnded {
	s.Helper()
	ending := &ebbv1.DrainEnded{}
	s.receive(subject, ending)
	return ending
}

// noMoreEndings checks that the subscriber has received no ending that the test has not read. It first waits for the coordinator to answer a
// request, because that answer comes after every earlier decision.
func (s *stack) noMoreEndings() {
	s.Helper()
	s.ebb("cancel --request none").Exits(2)
	testenv.Check(s, s.nc.Flush())
	for _, subject := range []bus.Subject{bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled} {
		if n, _, _ := s.subscriptions[subject].Pending(); n != 0 {
			s.Fatalf("%s was heard %d more times: %v", subject, n, s.ending(subject))
		}
	}
}

// statusSays waits until the status of a node contains all of the texts.
func (s *stack) statusSays(node string, texts ...string) {
	s.Helper()
	s.awaitOutput("the status of "+node, texts, func() string { return s.ebb("status " + node).Exits(0).HideOutput().Stdout() })
}

// statusOutputSays waits until the output of ebb status contains all of the texts, whether or not the command gets an answer.
func (s *stack) statusOutputSays(texts ...string) {
	s.Helper()
	s.awaitOutput("ebb status", texts, func() string { return s.output("status --timeout 3s") })
}

// output runs a command, and returns its stdout and stderr regardless of its exit code.
func (s *stack) output(line string) string {
	s.Helper()
	command := s.ebb(line).HideOutput()
	testenv.Await(s, "ebb "+line+" to exit", command.Exited)
	return command.Stdout() + command.Stderr()
}

func (s *stack) awaitOutput(what string, texts []string, read func() string) {
	s.Helper()
	var output string
	defer func() {
		if s.Failed() {
			s.Log(output)
		}
	}()
	testenv.Await(s, what+" to say "+strings.Join(texts, " and "), func() bool {
		output = read()
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(output, text) })
	})
}

// drainStatus returns the status of a node's latest drain.
func (s *stack) drainStatus(node string) *ebbv1.DrainStatus {
	s.Helper()
	var status ebbv1.StatusReply
	testenv.Check(s, protojson.Unmarshal([]byte(s.ebb("status --json "+node).Exits(0).HideOutput().Stdout()), &status))
	return status.Drains[0]
}

// nonEmpty fails the test if a list is empty, so that a loop over the list cannot pass without checking anything.
func nonEmpty[T any](t testing.TB, what string, list []T) []T {
	t.Helper()
	if len(list) == 0 {
		t.Fatalf("there are no %s", what)
	}
	return list
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// jobsOf is the jobs of allocs, without their namespaces and kinds.
func jobsOf(allocs []*ebbv1.AllocRef) []string {
	var jobs []string
	for _, a := range allocs {
		jobs = append(jobs, a.Job[strings.LastIndex(a.Job, "/")+1:])
	}
	slices.Sort(jobs)
	return jobs
}

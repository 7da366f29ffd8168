package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// site is a deployed ebb, and another service that subscribes to it as any NATS client would.
type site struct {
	testing.TB
	*testenv.Ebb
	services map[string]*testenv.Service
	nc       *nats.Conn
	heard    map[bus.Subject]*nats.Subscription
}

var watchersAndCoordinator = []string{"nodewatcher", "jobwatcher", "deadline", "coordinator"}

// newSite starts NATS and the services named, each as a process. Commands run as the operator, and the subscriber is the requester.
func newSite(t testing.TB, services ...string) *site {
	t.Helper()
	s := &site{TB: t, Ebb: testenv.NewEbb(t), services: map[string]*testenv.Service{}, heard: map[bus.Subject]*nats.Subscription{}}
	s.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
	s.start(append(slices.Clone(services), "nats")...)
	s.nc = s.Connect(s.As("requester"))
	for _, subject := range []bus.Subject{bus.DrainAccepted, bus.DrainRejected, bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled, bus.DrainRevoked} {
		var err error
		s.heard[subject], err = s.nc.SubscribeSync(string(subject))
		testenv.Check(t, err)
	}
	testenv.Check(t, s.nc.Flush())
	return s
}

// start starts services, each given as its name and any flags.
func (s *site) start(services ...string) {
	for _, service := range services {
		args := strings.Fields(service)
		s.services[args[0]] = s.Serve(nil, args...)
	}
}

func (s *site) ready() *site {
	s.Helper()
	for _, service := range s.services {
		service.Ready()
	}
	return s
}

// ebb starts a command, given as one line.
func (s *site) ebb(line string) *testenv.Process {
	s.Helper()
	return s.Run(strings.Fields(line)...)
}

func (s *site) hear(subject bus.Subject, m proto.Message) {
	s.Helper()
	msg, err := s.heard[subject].NextMsg(testenv.Patience)
	if err != nil {
		s.Fatalf("wait for %s: %v\n%s", subject, err, s.ebb("events --no-follow").Exits(0).Stdout())
	}
	testenv.Check(s, proto.Unmarshal(msg.Data, m))
}

func (s *site) ending(subject bus.Subject) *ebbv1.DrainEnded {
	s.Helper()
	ending := &ebbv1.DrainEnded{}
	s.hear(subject, ending)
	return ending
}

// noMoreEndings makes sure that the subscriber has no ending that the test has not taken.
// It first has the coordinator answer a request, which comes after anything decided so far.
func (s *site) noMoreEndings() {
	s.Helper()
	s.ebb("cancel --request none").Exits(2)
	testenv.Check(s, s.nc.Flush())
	for _, subject := range []bus.Subject{bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled} {
		if n, _, _ := s.heard[subject].Pending(); n > 0 {
			s.Fatalf("%s was heard %d more times: %v", subject, n, s.ending(subject))
		}
	}
}

// statusSays waits until ebb status says all of this of a node.
func (s *site) statusSays(node string, texts ...string) {
	s.Helper()
	var status string
	defer func() {
		if s.Failed() {
			s.Log(status)
		}
	}()
	testenv.Await(s, "the status of "+node+" to say "+strings.Join(texts, " and "), func() bool {
		status = s.ebb("status " + node).Exits(0).Forget().Stdout()
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(status, text) })
	})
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

package e2e

import (
	"context"
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (s *stack) client(role string) (*client.Client, context.Context) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), testenv.Timeout)
	s.Cleanup(cancel)
	c, err := client.New(ctx, s.connectAs(role))
	testenv.Check(s, err)
	return c, ctx
}

func (s *stack) login(role string) []string {
	return []string{"NATS_URL=nats://" + s.Listen, "NATS_USER=" + role, "NATS_PASSWORD=" + s.Password(role)}
}

// receiveDurably connects a durable subscriber, receives n events, and disconnects.
func (s *stack) receiveDurably(n int, subjects ...bus.Subject) (events []bus.Event) {
	s.Helper()
	c, ctx := s.client("observer")
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	err := c.Subscribe(ctx, "subscriber", func(_ context.Context, event bus.Event) error {
		if events = append(events, event); len(events) == n {
			leave()
		}
		return nil
	}, subjects...)
	if len(events) != n {
		s.Fatalf("the subscriber has %v: %v", events, err)
	}
	return events
}

func TestTheClientRequestsWaitsAndCancels(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	s.cluster.Run(report, "n1")
	c, ctx := s.client("operator")
	_, err := c.Drain(ctx, &ebbv1.DrainRequest{Id: "r1", Nodes: []string{"n9"}})
	if rejected, ok := errors.AsType[*client.RejectedError](err); !ok || !strings.Contains(rejected.Cause, "n9") {
		t.Fatalf("got %v", err)
	}
	request := &ebbv1.DrainRequest{Id: "r1", Nodes: []string{"n1"}}
	first, err := c.Drain(ctx, request)
	testenv.Check(t, err)
	again, err := c.Drain(ctx, request)
	testenv.Check(t, err)
	equal(t, "the answer to a repeat", again.String(), first.String())
	if _, err = c.Drain(ctx, &ebbv1.DrainRequest{Id: "r1", Nodes: []string{"n2"}}); err == nil || !strings.Contains(err.Error(), "other nodes") {
		t.Errorf("another node under the same id gives %v", err)
	}
	status, err := c.Status(ctx, nil)
	testenv.Check(t, err)
	equal(t, "the drain in the status", status.Drains[0].DrainId, first.Nodes[0].DrainId)

	_, err = c.Cancel(ctx, &ebbv1.CancelRequest{Id: "r1", All: true})
	if err == nil || !strings.Contains(err.Error(), "another kind of request") {
		t.Errorf("a cancel under the drain's id gives %v", err)
	}
	_, err = c.Cancel(ctx, &ebbv1.CancelRequest{RequestId: "r1", KeepCordon: true})
	testenv.Check(t, err)
	ending, err := c.Wait(ctx, first.Nodes[0].DrainId)
	testenv.Check(t, err)
	equal(t, "the ending", ending.Phase, ebbv1.Phase_PHASE_CANCELLED)
	_, err = c.Restore(ctx, &ebbv1.RestoreRequest{Nodes: []string{"n1"}})
	testenv.Check(t, err)

	failure := errors.New("not now")
	err = c.Subscribe(ctx, "picky", func(context.Context, bus.Event) error { return failure }, bus.DrainCancelled)
	equal(t, "whether the handler's error is returned", errors.Is(err, failure), true)
	err = c.Subscribe(ctx, "picky", func(_ context.Context, event bus.Event) error { return errors.New(string(event.Subject)) }, bus.DrainCancelled)
	equal(t, "the event that comes again", err.Error(), "drain.cancelled")
}

func TestASubscriberThatWasAwayWhenEbbWasKilledGetsOneCompletion(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	s.cluster.Run(report, "n1")
	s.ebb("drain n1 --detach").Exits(0)
	s.statusSays("n1", "batch work")
	accepted := &ebbv1.Accepted{}
	s.receive(bus.DrainAccepted, accepted)

	for _, service := range []string{"coordinator", "nats"} {
		s.services[service].Kill()
	}
	s.cluster.Finish("report")
	s.start("nats", "coordinator")
	s.statusSays("n1", "complete")
	s.ebb("drain n2").Exits(0)

	// The subscriber reconnects for each event, and continues from where it stopped.
	equal(t, "the drain that completed", s.receiveDurably(1, bus.DrainComplete)[0].Message.(*ebbv1.DrainEnded).DrainId, accepted.Nodes[0].DrainId)
	equal(t, "the node that follows it", s.receiveDurably(1, bus.DrainComplete)[0].Message.(*ebbv1.DrainEnded).Node.Name, "n2")
}

func TestACompletionThatIsReplayedTooLateFailsTheCheck(t *testing.T) {
	onEveryCluster(t, func(s *clusterStack) {
		s.ebb("check n1").Exits(1).Says("it has not been drained")
		s.ebb("check n9").Exits(2).Says("unknown node")
		s.ebb("drain n1").Exits(0)
		s.ebb("check n1").Exits(0).Says("n1 is safe to switch off")
		s.cluster.Run(web, "n1")
		s.cluster.Cordon("n1", false)

		events := s.receiveDurably(2, bus.DrainComplete, bus.DrainRevoked)
		equal(s, "the events", []bus.Subject{events[0].Subject, events[1].Subject}, []bus.Subject{bus.DrainComplete, bus.DrainRevoked})
		old := events[0].Message.(*ebbv1.DrainEnded).DrainId
		if reply := s.request(bus.DrainCheck, `{"node":"n1"}`); !regexp.MustCompile(`"safe": *false.*back in service`).MatchString(reply) {
			s.Errorf("the reply is %s", reply)
		}
		s.ebb("drain n1").Exits(0)
		s.ebb("check n1").Exits(0)
		s.ebb("check n1 --drain " + old).Exits(1).Says("no completion of drain")
	})
}

func TestTheAutoscalerExampleIsOfflineWhenItsDrainsComplete(t *testing.T) {
	t.Parallel()
	s := newClusterStack(t, testenv.NewSim(t))
	program := filepath.Join(t.TempDir(), "autoscaler")
	testenv.Go(t, testenv.Source("."), nil, "build", "-o", program, "./examples/autoscaler")
	s.cluster.Run(report, "n1")
	testenv.Start(t, t.TempDir(), s.login("requester"), program, "n1", "n2").Says("requested").Signal(syscall.SIGINT).Exits(0)

	s.cluster.Finish("report")
	s.completion()
	s.completion()
	s.ebb("restore n2").Exits(0)
	testenv.Start(t, t.TempDir(), s.login("requester"), program).Says(`terminating "n1" ("sim://n1")`, `keeping "n2": it has been put back in service`)
}

func TestTheClientNeedsNeitherAClusterNorAServer(t *testing.T) {
	t.Parallel()
	for _, dependency := range nonEmpty(t, "dependencies", strings.Fields(testenv.Go(t, testenv.Source("."), nil, "list", "-deps", "./pkg/client").Stdout())) {
		if regexp.MustCompile(`k8s\.io|nats-server|hashicorp|prometheus`).MatchString(dependency) {
			t.Errorf("it depends on %s", dependency)
		}
	}
}

package coordinator

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// inSession calls work once, in a session on a NATS server of the test's own.
func inSession(t *testing.T, work func(context.Context, *service.Session)) {
	t.Helper()
	server, err := natsd.Start(natsd.Config{Dir: t.TempDir()}, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	defer server.Stop()
	nc, err := nats.Connect("", server.InProcess(), nats.Timeout(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	worked := false
	err = service.Run(ctx, "coordinator", service.Env{NATS: nc}, func(ctx context.Context, s *service.Session) error {
		defer stop()
		worked = true
		work(ctx, s)
		return nil
	})
	if err != nil || !worked {
		t.Fatalf("no session began: %v", err)
	}
}

// leadingShell returns a shell that leads, and reads no stream. Its lease outlasts the test, and it has given up waiting for the mirror.
func leadingShell(ctx context.Context, s *service.Session) (*shell, error) {
	now := lease.Now{Monotonic: time.Now().Add(time.Hour), Wall: s.Now().Add(-time.Hour)}
	loop := coordinator.NewLoop(coordinator.Config{}, &s.Standby, now)
	loop.Handle(coordinator.InputsOpened{}, now)
	// The takeover is not stored, so the first commit finds the log empty.
	loop.Handle(coordinator.Stored{}, now)
	log, err := s.JS.Stream(ctx, string(wire.Log))
	return &shell{Session: s, loop: loop, inputs: &inputs{log: log}, meters: metrics.NewCoordinator(nil), step: service.StoppedTimer(), ticker: service.NewTicker()}, err
}

// overdueDrain returns a drain that fails as soon as its deadline is reported.
func overdueDrain(nodeID string, deadline time.Time) *ebbv1.Drain {
	at, request := timestamppb.New(deadline), &ebbv1.DrainRequest{Id: nodeID, OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL}
	return &ebbv1.Drain{
		Id: nodeID, Node: &ebbv1.NodeRef{Id: nodeID}, Phase: ebbv1.Phase_PHASE_CORDONING, Deadline: at, DueAt: at, OnDeadline: request.OnDeadline,
		Requests: []*ebbv1.RequestRef{{Id: nodeID}}, Members: []*ebbv1.Member{{Request: request, Deadline: at}},
	}
}

func TestOneStepTakesInAllWaitingReportsAndRequests(t *testing.T) {
	const waiting = 10
	inSession(t, func(ctx context.Context, session *service.Session) {
		s, err := leadingShell(ctx, session)
		if err != nil {
			t.Error(err)
			return
		}
		core := s.loop.Core()
		reports, requests := make(chan coordinator.Report, waiting), make(chan coordinator.RequestRead, waiting)
		for i := range uint64(waiting) {
			nodeID := fmt.Sprint("n", i)
			core.State.Put(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Drain{Drain: overdueDrain(nodeID, s.Now().Add(-time.Minute))}})
			// This date keeps the report from expiring on a busy machine.
			reports <- coordinator.Report{Message: &ebbv1.NodesDue{NodeIds: []string{nodeID}}, At: s.Now().Add(time.Hour)}
			requests <- coordinator.RequestRead{Subject: wire.DrainResume, Sequence: i + 1, Body: wire.BodyOf("", []byte("{}"))}
		}
		s.reports, s.requests = reports, requests

		err = s.takeStep(ctx)
		failed := 0
		for _, d := range core.State.Drains() {
			if d.Phase == ebbv1.Phase_PHASE_FAILED {
				failed++
			}
		}
		if answered := s.inputs.answered.Load(); err != nil || failed != waiting || answered != waiting {
			t.Errorf("the step has acted on %d deadlines and answered %d requests, want %d of each; its error is %v", failed, answered, waiting, err)
		}
	})
}

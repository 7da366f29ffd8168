package coordinator

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/core/plan"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// plan answers from a copy of the state, while the coordinator goes on deciding. It makes one plan at a time.
func (s *shell) plan(ctx context.Context, msg *nats.Msg) {
	if snap := s.snapshot(); !snap.Mirror.Fresh(snap.Now) {
		s.respond(msg, &ebbv1.PlanReply{Retry: true, Error: explain.StaleMirror(snap)})
		return
	}
	if s.planning.Load() {
		s.respond(msg, &ebbv1.PlanReply{Retry: true, Error: "another plan is being made"})
		return
	}
	start := time.Now()
	r, err := s.newPlanner(msg.Subject, bodyOf(msg))
	// The coordinator was blocked while the state was copied. It gets at least as much time before the next plan.
	cooldown := time.After(time.Since(start))
	s.planning.Store(true)
	s.Go(func() error {
		reply := &ebbv1.PlanReply{}
		if err != nil {
			reply.Error = words.Clip(err.Error(), 2000)
		} else {
			ctx, cancel := context.WithTimeout(ctx, wire.PlanTimeout)
			defer cancel()
			reply = r.Run(ctx)
		}
		<-cooldown
		s.planning.Store(false)
		s.respond(msg, reply)
		return nil
	})
}

func (s *shell) newPlanner(subject string, body wire.Body) (*plan.Planner, error) {
	if subject == wire.RollPlan {
		roll := &ebbv1.RollRequest{}
		if err := body.Decode(roll); err != nil {
			return nil, err
		}
		if err := rules.CheckRollRequest(roll, rules.FieldName); err != nil {
			return nil, err
		}
		return plan.NewRoll(s.loop.Core(), roll, s.Now())
	}
	request := &ebbv1.DrainRequest{}
	if err := body.Decode(request); err != nil {
		return nil, err
	}
	if err := rules.CheckDrainRequest(request, rules.FieldName); err != nil {
		return nil, err
	}
	return plan.New(s.loop.Core(), request, s.Now())
}

package coordinator

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/core/plan"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// plan answers from a copy of the state, while deciding goes on. It makes one plan at a time.
func (t *term) plan(ctx context.Context, msg *nats.Msg) {
	if !t.core.Mirror.Fresh(t.Now()) {
		t.respond(msg, &ebbv1.PlanReply{Retry: true, Error: "the mirror of the cluster is stale: " + cmp.Or(t.core.Mirror.Problem(t.Now()), "it is being rewritten")})
		return
	}
	if t.planning.Load() {
		t.respond(msg, &ebbv1.PlanReply{Retry: true, Error: "another plan is being made"})
		return
	}
	start := time.Now()
	r, err := t.rehearse(wire.BodyOf(msg.Header.Get("Content-Type"), msg.Data))
	// Deciding has waited for the copy, and has at least as long before the next.
	rested := time.After(time.Since(start))
	t.planning.Store(true)
	t.Go(func() error {
		reply := &ebbv1.PlanReply{}
		if err != nil {
			reply.Error = words.Clip(err.Error(), 2000)
		} else {
			ctx, cancel := context.WithTimeout(ctx, wire.PlanTimeout)
			defer cancel()
			reply = r.Run(ctx)
		}
		<-rested
		t.planning.Store(false)
		t.respond(msg, reply)
		return nil
	})
}

func (t *term) rehearse(body wire.Body) (*plan.Planner, error) {
	request := &ebbv1.DrainRequest{}
	if err := body.Decode(request); err != nil {
		return nil, err
	}
	if err := rules.CheckDrainRequest(request, rules.FieldName); err != nil {
		return nil, err
	}
	return plan.New(t.core, request, t.Now())
}

package coordinator

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/page"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// subscribe starts to take queries. Those beyond the buffer are dropped, and their senders ask again.
func (s *shell) subscribe() error {
	s.queries = make(chan *nats.Msg, 256)
	for _, subject := range []string{
		wire.DrainStatus, wire.DrainCheck, wire.DrainPlan, wire.RollStatus, wire.RollPlan, wire.RollRunner, wire.GateRunner, wire.AgentReport, wire.Overview,
		wire.FromAnyone(wire.DrainStatus), wire.FromAnyone(wire.DrainCheck), wire.FromAnyone(wire.AgentReport),
	} {
		subscription, err := s.NATS.ChanSubscribe(subject, s.queries)
		if err != nil {
			return err
		}
		s.cleanups = append(s.cleanups, func() { _ = subscription.Unsubscribe() })
	}
	return nil
}

// answer replies to a query, unless another coordinator may have taken over.
func (s *shell) answer(ctx context.Context, msg *nats.Msg) error {
	origin := wire.OriginOf(msg.Subject, msg.Header.Get(wire.DirectHeader))
	if origin.Err != nil {
		s.respond(msg, wire.Refusal(origin))
		return nil //nolint:nilerr // It is the sender's error.
	}
	if _, err := s.catchUp(ctx, nil); err != nil || !s.loop.MayAct(s.Clock()) {
		return err
	}
	switch origin.Subject {
	case wire.DrainPlan, wire.RollPlan:
		s.plan(ctx, msg)
	case wire.RollStatus, wire.RollRunner:
		s.respond(msg, s.rollReply(msg.Subject, bodyOf(msg)))
	case wire.GateRunner:
		s.respond(msg, s.gateReply(bodyOf(msg)))
	case wire.AgentReport:
		s.respond(msg, s.agentReply(origin.Caller, bodyOf(msg)))
	case wire.Overview:
		data, err := page.Encode(s.loop.Core().Reporter.Overview(page.ViewOf(msg), s.Now()), s.Now())
		s.publish(msg, data, err)
	default:
		reply, err := s.reply(ctx, origin, msg)
		if reply == nil || err != nil || !s.loop.MayAct(s.Clock()) {
			return err
		}
		s.respond(msg, reply)
	}
	return nil
}

func bodyOf(msg *nats.Msg) wire.Body { return wire.BodyOf(msg.Header.Get("Content-Type"), msg.Data) }

// respond replies in the query's own encoding.
func (s *shell) respond(msg *nats.Msg, reply proto.Message) {
	data, err := bodyOf(msg).Encode(reply)
	s.publish(msg, data, err)
}

// publish sends data as the reply, or logs err if that is set.
func (s *shell) publish(msg *nats.Msg, data []byte, err error) {
	if err == nil {
		err = msg.Respond(data)
	}
	if err != nil && !errors.Is(err, nats.ErrMsgNoReply) {
		s.Log.Warn().Err(err).Str("subject", msg.Subject).Msg("could not answer a query")
	}
}

// reply returns the reply to a check or a status query. It returns nil if a worker is going to reply.
func (s *shell) reply(ctx context.Context, origin wire.Origin, msg *nats.Msg) (proto.Message, error) {
	body := bodyOf(msg)
	if origin.Subject == wire.DrainCheck {
		query := &ebbv1.CheckQuery{}
		problem := body.Decode(query)
		if problem == nil {
			query.Node, problem = rules.QueriedNode(s.snapshot(), origin.Caller, query.Node)
		}
		if problem != nil {
			return &ebbv1.CheckReply{Safe: new(false), Reason: problem.Error()}, nil //nolint:nilerr // It is the sender's error.
		}
		return s.loop.Core().Reporter.Check(query, s.Now()), nil
	}
	query := &ebbv1.StatusQuery{}
	problem := body.Decode(query)
	if problem == nil && query.EndingOf != "" {
		s.endings.add(origin.Caller, endingLookup{query.EndingOf, func(reply *ebbv1.StatusReply) { s.respond(msg, reply) }})
		return nil, nil
	}
	// A node's requests have ids of their own, so a query for one needs no mirror.
	if query.RequestId = wire.RequestID(origin.Caller, query.RequestId); problem == nil && (query.Node != "" || query.RequestId == "") {
		query.Node, problem = rules.QueriedNode(s.snapshot(), origin.Caller, query.Node)
	}
	if problem != nil {
		return &ebbv1.StatusReply{Error: problem.Error()}, nil //nolint:nilerr // Likewise.
	}
	if id := query.RequestId; id != "" && query.Page == "" && !s.loop.Core().Inbox.Knows(id) {
		archived, err := lookUp(ctx, s.inputs.log, []string{id})
		if err != nil {
			return nil, err
		}
		s.loop.Core().Inbox.Recall(archived)
	}
	return s.loop.Core().Reporter.Status(query, s.Now()), nil
}

func (s *shell) rollReply(subject string, body wire.Body) *ebbv1.RollReply {
	if subject == wire.RollStatus {
		query := &ebbv1.RollQuery{}
		if problem := body.Decode(query); problem != nil {
			return &ebbv1.RollReply{Error: problem.Error()}
		}
		return s.loop.Core().Rolls.Query(query, s.Now())
	}
	report := &ebbv1.RunnerReport{}
	if problem := body.Decode(report); problem != nil {
		return &ebbv1.RollReply{Error: problem.Error()}
	}
	return s.handle(coordinator.RunnerRead{Report: report}).RunnerReply
}

func (s *shell) snapshot() state.Snapshot {
	return state.Snapshot{Mirror: s.loop.Core().Mirror, State: s.loop.Core().State, Now: s.Now()}
}

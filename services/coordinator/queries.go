package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/ebb/ebb/internal/explain"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/page"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// answer replies to a query, unless another coordinator may know better by now.
func (t *term) answer(ctx context.Context, msg *nats.Msg) error {
	if t.catchUp(); !t.writer.Valid(time.Now()) {
		return nil
	}
	switch msg.Subject {
	case wire.DrainPlan:
		t.plan(ctx, msg)
	case wire.Overview:
		data, err := page.Encode(t.core.Overview(string(msg.Data), t.Now()), t.Now())
		t.send(msg, data, err)
	default:
		reply, err := t.reply(ctx, msg.Subject, wire.BodyOf(msg.Header.Get("Content-Type"), msg.Data))
		if err != nil || !t.writer.Valid(time.Now()) {
			return err
		}
		t.respond(msg, reply)
	}
	return nil
}

// respond replies in the query's own encoding.
func (t *term) respond(msg *nats.Msg, reply proto.Message) {
	data, err := wire.BodyOf(msg.Header.Get("Content-Type"), msg.Data).Encode(reply)
	t.send(msg, data, err)
}

// send sends data, unless making it has failed.
func (t *term) send(msg *nats.Msg, data []byte, err error) {
	if err == nil {
		err = msg.Respond(data)
	}
	if err != nil && !errors.Is(err, nats.ErrMsgNoReply) {
		t.Log.Warn().Err(err).Str("subject", msg.Subject).Msg("could not answer a query")
	}
}

func (t *term) reply(ctx context.Context, subject string, body wire.Body) (proto.Message, error) {
	if subject == wire.DrainCheck {
		query := &ebbv1.CheckQuery{}
		if problem := body.Decode(query); problem != nil {
			return &ebbv1.CheckReply{Safe: new(false), Reason: problem.Error()}, nil //nolint:nilerr // It is the sender's error.
		}
		return explain.Check(state.Snapshot{Mirror: t.core.Mirror, State: t.core.State, Now: t.Now()}, query), nil
	}
	query := &ebbv1.StatusQuery{}
	if problem := body.Decode(query); problem != nil {
		return &ebbv1.StatusReply{Error: problem.Error()}, nil //nolint:nilerr // Likewise.
	}
	if id := query.RequestId; id != "" && query.Page == "" && !t.core.Knows(id) {
		if err := t.recall(ctx, id); err != nil {
			return nil, err
		}
	}
	return t.core.Status(query, t.Now()), nil
}

package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/drain"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// answer replies to a query, unless another coordinator may know better by now.
func (t *term) answer(ctx context.Context, msg *nats.Msg) error {
	body := wire.BodyOf(msg.Header, msg.Data)
	reply, err := t.reply(ctx, msg.Subject, body)
	if err != nil || !t.writer.Sure(time.Now()) {
		return err
	}
	data, err := body.Encode(reply)
	if err == nil {
		err = msg.Respond(data)
	}
	if err != nil && !errors.Is(err, nats.ErrMsgNoReply) {
		t.Log.Warn().Err(err).Str("subject", msg.Subject).Msg("could not answer a query")
	}
	return nil
}

func (t *term) reply(ctx context.Context, subject string, body wire.Body) (proto.Message, error) {
	t.catchUp()
	if subject == wire.DrainCheck {
		query := &ebbv1.CheckQuery{}
		if problem := body.Decode(query); problem != nil {
			return &ebbv1.CheckReply{Safe: new(false), Reason: problem.Error()}, nil //nolint:nilerr // It is the sender's error.
		}
		return drain.World{View: t.core.View, Log: t.core.Log, Now: t.Now()}.Check(query), nil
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

package coordinator

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/drain"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// answer replies to a query, unless another coordinator may know better by now.
func (t *term) answer(msg *nats.Msg) {
	if !t.writer.Sure(time.Now()) {
		return
	}
	t.catchUp()
	body := wire.BodyOf(msg.Header, msg.Data)
	data, err := body.Encode(t.reply(msg.Subject, body))
	if err == nil {
		err = msg.Respond(data)
	}
	if err != nil && !errors.Is(err, nats.ErrMsgNoReply) {
		t.Log.Warn().Err(err).Str("subject", msg.Subject).Msg("could not answer a query")
	}
}

func (t *term) reply(subject string, body wire.Body) proto.Message {
	if subject == wire.DrainCheck {
		query := &ebbv1.CheckQuery{}
		if err := body.Decode(query); err != nil {
			return &ebbv1.CheckReply{Safe: new(false), Reason: err.Error()}
		}
		return drain.World{View: t.core.View, Log: t.core.Log, Now: t.Now()}.Check(query)
	}
	query := &ebbv1.StatusQuery{}
	if err := body.Decode(query); err != nil {
		return &ebbv1.StatusReply{Error: err.Error()}
	}
	return t.core.Status(query, t.Now())
}

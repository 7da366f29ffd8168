package streams

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// RequestTimeout bounds each request to JetStream, however long its caller can wait.
// One that is sent while NATS elects a leader is never answered.
const RequestTimeout = 5 * time.Second

// Permitted runs a request on subject, and ends it early if the user may not publish there. NATS reports that on the connection, so the request
// alone would only time out.
func Permitted(ctx context.Context, nc *nats.Conn, subject string, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	ctx, deny := context.WithCancelCause(ctx)
	defer deny(nil)
	denied := func() error {
		if err := nc.LastError(); errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), strconv.Quote(subject)) {
			return err
		}
		return nil
	}
	defer time.AfterFunc(200*time.Millisecond, func() {
		if err := denied(); err != nil {
			deny(err)
		}
	}).Stop()
	err := request(ctx)
	if refusal := denied(); err != nil && refusal != nil {
		return refusal
	}
	return err
}

// These are JetStream's error codes for a lack of space: in the account, on the server, and in the stream.
const (
	accountExceeded jetstream.ErrorCode = 10002
	serverExceeded  jetstream.ErrorCode = 10023
	storeFailed     jetstream.ErrorCode = 10077
)

// Full reports whether a publish was refused for lack of space.
func Full(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (refusal.ErrorCode == accountExceeded || refusal.ErrorCode == serverExceeded ||
		refusal.ErrorCode == storeFailed && strings.Contains(refusal.Description, "maximum"))
}

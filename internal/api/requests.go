package api

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const idempotencyHeader = "Idempotency-Key"

// request is a message that ebb stores and answers.
type request interface {
	proto.Message
	GetId() string
}

// prepare gives r its id, from the body, the header or else at random, and checks it.
func prepare[R request](c *call, r R, check func(R) error) error {
	keys, id := c.r.Header.Values(idempotencyHeader), r.GetId()
	if len(keys) > 0 {
		// The standard for this header puts its value in quotes, and most clients leave them out.
		key := strings.Trim(keys[0], `"`)
		if len(keys) > 1 || key == "" || !utf8.ValidString(key) {
			return failf(http.StatusBadRequest, "the header %s is empty, is not UTF-8, or is given more than once", idempotencyHeader)
		} else if id != "" && id != key {
			return failf(http.StatusBadRequest, "the header %s and the id in the body differ; give only one", idempotencyHeader)
		}
		id = key
	} else if id == "" {
		id = "http-" + strings.ToLower(rand.Text())
	}
	m := r.ProtoReflect()
	m.Set(m.Descriptor().Fields().ByName("id"), protoreflect.ValueOfString(id))
	if err := check(r); err != nil {
		return failf(http.StatusBadRequest, "%v", err)
	}
	return nil
}

// submit returns the function of a route that sends one kind of request.
func submit[R request](check func(R) error, send func(*client.Client, context.Context, R) (*ebbv1.Accepted, error)) func(context.Context, *call, R) (*ebbv1.Accepted, error) {
	return func(ctx context.Context, c *call, r R) (*ebbv1.Accepted, error) {
		if err := prepare(c, r, check); err != nil {
			return nil, err
		}
		c.requestID = r.GetId()
		answer, err := send(c.ebb, ctx, r)
		if named, ok := proto.Message(r).(interface{ GetNodes() []string }); ok && err == nil && !wire.MatchesNodes(answer, named.GetNodes()) {
			return nil, errIDUsed
		}
		return answer, err
	}
}

var errIDUsed = failf(http.StatusConflict, "an earlier request has had this id, with other nodes or options; this one has changed nothing")

func checkDrain(r *ebbv1.DrainRequest) error { return rules.CheckDrainRequest(r, rules.FieldName) }

func drain(ctx context.Context, c *call, r *ebbv1.DrainRequest) (*ebbv1.Accepted, error) {
	if err := prepare(c, r, checkDrain); err != nil {
		return nil, err
	}
	// A drain that was stored with no ebb running would start whenever one did. A machine that is shutting down cannot wait for that.
	if !r.ShuttingDown {
		if _, err := c.ebb.Status(ctx, &ebbv1.StatusQuery{RequestId: r.Id, AnswerOnly: true}); err != nil {
			return nil, fmt.Errorf("%w; the request was not stored", err)
		}
	}
	c.requestID = r.Id
	answer, err := c.ebb.Drain(ctx, r)
	if err != nil {
		return nil, err
	} else if answer.Digest != 0 && answer.Digest != wire.Digest(r) {
		return nil, errIDUsed
	}
	// The reference is relative, so that it holds behind a proxy that adds a prefix. An id such as ".." must not be read as a directory.
	c.w.Header().Set("Location", "requests/"+strings.ReplaceAll(url.PathEscape(answer.RequestId), ".", "%2E"))
	return answer, nil
}

package cli

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

type request interface {
	proto.Message
	GetId() string
}

// submit stores a request and waits for it to be accepted. It returns the answer, and the events
// that follow it. Services that are to live in this process start once the request is stored,
// so that it is read before any deadline that passed while they were away.
func (c *client) submit(ctx context.Context, r request, services ...process) (*ebbv1.Accepted, <-chan bus.Event, error) {
	before, err := c.store(ctx, r)
	if err == nil {
		err = c.runLocally(ctx, services...)
	}
	if err != nil {
		return nil, nil, err
	}
	return c.answer(ctx, r, before)
}

// store stores a request, and returns a sequence that its answer will come after.
func (c *client) store(ctx context.Context, r request) (before uint64, err error) {
	if before, err = c.sequence(ctx); err != nil {
		return 0, err
	}
	return before, c.retry(ctx, func(ctx context.Context) (err error) {
		c.stored, err = c.bus.Publish(ctx, r)
		return err
	})
}

func (c *client) answer(ctx context.Context, r request, before uint64) (*ebbv1.Accepted, <-chan bus.Event, error) {
	events, slow := c.events(ctx, before), time.NewTicker(quietTime)
	defer slow.Stop()
	for {
		select {
		case event := <-events:
			if rejected, ok := event.Message.(*ebbv1.Rejected); ok && rejected.RequestId == r.GetId() {
				return nil, nil, exitf(exitUsage, "rejected: %s", rejected.Cause)
			}
			if accepted, ok := event.Message.(*ebbv1.Accepted); ok && accepted.RequestId == r.GetId() {
				for _, warning := range accepted.Warnings {
					c.note("warning: %s", warning)
				}
				return accepted, events, nil
			}
		case <-slow.C:
			if err := c.explainSilence(ctx, r.GetId()); err != nil {
				return nil, nil, err
			}
		case <-ctx.Done():
			return nil, nil, gaveUp(ctx, "request "+r.GetId()+" is stored, and will be carried out when ebb gets to it")
		}
	}
}

// explainSilence says why a stored request has no answer yet, where that can be told.
// It is an error if there will be none, the same request having been rejected before.
func (c *client) explainSilence(ctx context.Context, requestID string) error {
	var reply *ebbv1.StatusReply
	err := c.try(ctx, func(ctx context.Context) (err error) {
		reply, err = c.bus.Status(ctx, &ebbv1.StatusQuery{RequestId: requestID, AnswerOnly: true})
		return err
	})
	switch {
	case err != nil:
		if !errors.Is(err, ctx.Err()) {
			c.wait("the request is stored, but " + err.Error())
		}
	case reply.AnsweredThrough >= c.stored && reply.GetRejected() != nil:
		return exitf(exitUsage, "rejected: %s", reply.GetRejected().Cause)
	case reply.MirrorProblem != "":
		c.wait("the request is stored, but the mirror of the cluster is stale: " + reply.MirrorProblem)
	}
	return nil
}

// checked makes a usage error of what is wrong with a request, or of text in it that is not UTF-8.
func checked(r request, problem error) error {
	if problem != nil {
		return exitf(exitUsage, "%v", problem)
	}
	if _, err := proto.Marshal(r); err != nil {
		return exitf(exitUsage, "names, messages and meta must be UTF-8")
	}
	return nil
}

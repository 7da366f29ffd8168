package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// drain submits a request, and follows it unless it is to detach.
func (c *client) drain(ctx context.Context, r *ebbv1.DrainRequest, detach bool) error {
	if err := c.prepareLocally(ctx, r); err != nil {
		return err
	}
	if !strings.HasPrefix(r.Id, randomID) {
		// A repeat would get no answer.
		if earlier, err := c.status(ctx, &ebbv1.StatusQuery{RequestId: r.Id, AnswerOnly: true}); err != nil {
			return err
		} else if earlier.GetAccepted() != nil {
			return exitf(exitUsage, "an earlier request has had the id %s; choose another, or leave --id out", r.Id)
		}
	}
	// The deadline service comes last, so that the request is read before any deadline that passed meanwhile.
	answer, events, err := c.submit(ctx, r, nodewatcherProcess, jobwatcherProcess)
	if err == nil {
		err = c.runLocally(ctx, deadlineProcess)
	}
	if err != nil {
		return err
	}
	say := c.note
	if detach {
		say = c.result
	}
	for _, node := range answer.Nodes {
		say("%s", acceptedLine(node, answer))
	}
	if err := c.noteJoined(ctx, answer); err != nil || detach {
		return err
	}
	defer c.finishLocally(ctx, &ebbv1.StatusQuery{RequestId: r.Id})
	return c.follow(ctx, answer, events)
}

// noteJoined says where a drain that was joined stands, since its start will not be heard.
func (c *client) noteJoined(ctx context.Context, answer *ebbv1.Accepted) error {
	if !slices.ContainsFunc(answer.Nodes, (*ebbv1.AcceptedNode).GetAlreadyScheduled) {
		return nil
	}
	open, err := c.status(ctx, &ebbv1.StatusQuery{RequestId: answer.RequestId, OpenOnly: true})
	for _, d := range open.GetDrains() {
		if d.StartedAt != nil && d.Requests[0].Id != answer.RequestId {
			c.note("%s: under way for %s; %s", d.Node.Name, words.Duration(time.Since(d.StartedAt.AsTime())), deadlineWords(d, time.Now()))
		}
	}
	return err
}

package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newEvents() *cobra.Command {
	var t target
	var all, noFollow, asJSON bool
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Print events as they happen, or those of the last seven days",
		Example: `  ebb events
  ebb events --all --no-follow --json`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			return t.use(cmd, func(ctx context.Context, c *connection) error {
				write := c.printEvent
				if asJSON {
					write = c.printEventJSON
				}
				if noFollow || c.local != nil {
					return c.history(ctx, write)
				}
				return c.tail(ctx, all, write)
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "start with the stored events")
	cmd.Flags().BoolVar(&noFollow, "no-follow", false, "print the stored events, and exit")
	addJSON(cmd, &asJSON, `print one {"subject", "sequence", "event"} object per line`)
	t.add(cmd, 0, "stop after this long")
	return cmd
}

// history writes the stored events. After an error it continues from the last event that it wrote.
func (c *connection) history(ctx context.Context, write func(bus.Event) error) error {
	var after uint64
	_, err := retry.Do(ctx, func(context.Context) (any, error) {
		for event, err := range c.bus.History(ctx, after) {
			if err != nil {
				return nil, err
			}
			if err := write(event); err != nil {
				return nil, retry.Permanent(err)
			}
			after = event.Sequence
		}
		return nil, nil
	})
	if err == nil && after == 0 {
		// A NATS that has no ebb has no events either.
		return c.awaitEbb(ctx)
	}
	return err
}

// events sends the events after a sequence number, on these subjects or on all, until ctx ends. After an error it continues from the last one sent.
func (c *connection) events(ctx context.Context, after uint64, subjects ...bus.Subject) <-chan bus.Event {
	events := make(chan bus.Event, 64)
	c.background.Go(func() {
		for {
			for event, err := range c.bus.Events(ctx, after, subjects...) {
				if err != nil || store.Send(ctx, events, event) != nil {
					break
				}
				after = event.Sequence
			}
			if !c.nc.IsConnected() {
				c.wait(service.Unreachable(c.nc).Error())
			}
			if !retry.Sleep(ctx, pollInterval) {
				return
			}
		}
	})
	return events
}

// tail writes events as they happen. It returns nil on Ctrl-C or a timeout, since that is its normal end.
func (c *connection) tail(ctx context.Context, all bool, write func(bus.Event) error) (err error) {
	var after uint64
	if !all {
		if after, err = retry.Do(ctx, c.bus.Sequence); err != nil {
			return err
		}
	}
	if err := c.awaitEbb(ctx); err != nil {
		return err
	}
	for events := c.events(ctx, after); ; {
		select {
		case event := <-events:
			if err := write(event); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *screen) printEventJSON(event bus.Event) error {
	data, err := wire.CompactJSON(event.Message)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	defer s.draw()
	return json.NewEncoder(s.stdout).Encode(struct {
		Subject  bus.Subject     `json:"subject"`
		Sequence uint64          `json:"sequence"`
		Event    json.RawMessage `json:"event"`
	}{event.Subject, event.Sequence, data})
}

func (s *screen) printEvent(event bus.Event) error {
	at, text := eventWords(event.Message)
	s.result("%s  %-16s  %s", at.AsTime().Local().Format(time.DateTime), event.Subject, text)
	return nil
}

func eventWords(event proto.Message) (*timestamppb.Timestamp, string) {
	var parts []string
	switch m := event.(type) {
	case *ebbv1.Accepted:
		for _, node := range m.Nodes {
			parts = append(parts, node.Node.Name)
		}
		return m.At, fmt.Sprintf("request %s%s: %s %s", m.RequestId, explain.Login(m.Caller), words.Enum(m.Kind), words.List(parts))
	case *ebbv1.Rejected:
		return m.At, fmt.Sprintf("request %s%s: %s", m.RequestId, explain.Login(m.Caller), m.Cause)
	case *ebbv1.DrainStarted:
		return m.At, m.Node.Name + ": " + startedWords(m)
	case *ebbv1.DrainBlocked:
		for _, blocker := range m.Blockers {
			parts = append(parts, blockerWords(blocker, m.At.AsTime()))
		}
		return m.At, m.Node.Name + ": " + strings.Join(parts, "; ")
	case *ebbv1.DrainStuck:
		return m.At, fmt.Sprintf("%s: blocked for %s: %s", m.Node.Name, words.Duration(m.StuckAfter.AsDuration()), m.Blockers[0].Message)
	case *ebbv1.NodeOverdue:
		return m.At, m.Node.Name + ": " + m.Message
	case *ebbv1.DrainEnded:
		for _, line := range endingLines(m) {
			parts = append(parts, strings.TrimSpace(line))
		}
		return m.EndedAt, strings.Join(parts, "; ")
	case *ebbv1.NodeTriggered:
		if m.DrainId == "" {
			return m.At, m.Node.Name + ": " + m.Trigger + " (a dry run)"
		}
		return m.At, m.Node.Name + ": " + m.Trigger
	case *ebbv1.RollNode:
		return m.At, fmt.Sprintf("roll %s: %s: %s", m.RequestId, m.Node.Name, rollNodeWords(m))
	case *ebbv1.RollStatus:
		return m.At, joinWords("; ", "roll "+m.Request.Id+": "+rollWords(m, m.At.AsTime()), m.Blocker.GetMessage())
	case *ebbv1.DrainRevoked:
		return m.At, m.Node.Name + ": " + m.Message
	case *ebbv1.AllocTransition:
		for _, job := range m.Jobs {
			parts = append(parts, words.Moves(m.Cluster, len(job.Moves), job.Job))
		}
		return m.At, "stop " + words.List(parts)
	case *ebbv1.NodeTransition:
		for _, step := range m.Steps {
			parts = append(parts, words.Enum(step.Kind)+" "+step.NodeName)
		}
		return m.At, words.List(parts)
	default:
		return nil, ""
	}
}

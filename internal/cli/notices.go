package cli

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/core/notifier"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/words"
)

// describeTargets also warns of what a target lacks on this machine. That is not an error, since the notifier may run elsewhere.
func describeTargets(s *screen, targets []notifier.Target) {
	for _, t := range targets {
		stuck := ""
		if t.StuckAfter > 0 {
			stuck = "; a drain is stuck after " + words.Duration(t.StuckAfter)
		}
		s.result("the notify target %s gets %s, in the format %s%s", t.Name, strings.Join(t.Events, ", "), t.Format, stuck)
		if err := t.Server.Check(); err != nil {
			s.note("warning: the notify target %s could not be called from this machine: %v", t.Name, err)
		}
	}
}

// noticeTimeout limits how long a command with --cluster waits for its last notices to be delivered.
const noticeTimeout = 5 * time.Second

// startNotifier starts a notifier if the policy has targets, and waits until it has a consumer for each.
func (l *localEbb) startNotifier(ctx context.Context) error {
	if len(l.stack.policy.Notify) == 0 {
		return nil
	}
	if err := l.start(ctx, notifierProcess); err != nil {
		return err
	}
	_, err := retry.Do(ctx, func(context.Context) (any, error) { return nil, l.stack.board.Problem(string(notifierProcess)) })
	return err
}

// awaitNotices waits a short time for the notices of the stored events, and says what is left.
func (l *localEbb) awaitNotices(ctx context.Context) {
	js, err := jetstream.New(l.nc)
	if err != nil || len(l.stack.policy.Notify) == 0 || l.startNotifier(ctx) != nil {
		return
	}
	for start := time.Now(); ; {
		var left []string
		for _, t := range l.stack.policy.Notify {
			if !streams.TargetCaughtUp(ctx, js, t.Name) {
				left = append(left, t.Name)
			}
		}
		if len(left) > 0 && time.Since(start) < noticeTimeout && retry.Sleep(ctx, pollInterval/10) {
			continue
		}
		if note := streams.UnreadyReason(ctx, l.nc, streams.TargetsNote); note != "" {
			l.note("warning: %s", note)
		}
		if len(left) > 0 {
			l.note("notices for %s are left. The next drain or roll with the same --cluster and --data sends them", words.List(left))
		}
		return
	}
}

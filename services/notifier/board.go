package notifier

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/core/notifier"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/webhook"
)

// board shows how the targets are doing: in the log, in the metrics, and to ebb status. It outlasts the sessions.
type board struct {
	log    zerolog.Logger
	meters *metrics.Notifier
	// trouble answers while there is a problem, and present while there is a target.
	trouble, present *streams.UnreadyResponder

	mu     sync.Mutex
	health notifier.Health
}

func newBoard(c Config) *board {
	return &board{
		log: c.Log, meters: metrics.NewNotifier(c.Metrics), health: notifier.Health{Targets: map[string]*notifier.TargetHealth{}},
		trouble: streams.NewUnreadyResponder(c.NATS, streams.TargetsNote), present: streams.NewUnreadyResponder(c.NATS, streams.NotifierPresent),
	}
}

func (b *board) close() {
	b.trouble.SetText("")
	b.present.SetText("")
}

// update calls change with the lock held, and then shows the result.
func (b *board) update(change func(*notifier.Health)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.health)
	b.trouble.SetText(b.health.Note(time.Now()))
}

// updateTarget is update for one target. It logs when the target begins to fail, fails in another way, or recovers.
func (b *board) updateTarget(name string, change func(*notifier.TargetHealth)) {
	b.update(func(h *notifier.Health) {
		t := h.Targets[name]
		before := t.Status
		change(t)
		if t.Problem != "" && (t.FailingSince.IsZero() || t.Status != before) {
			b.log.Warn().Str("target", name).Str("cause", t.Problem).Msg("cannot deliver notices; still trying")
		} else if t.Problem == "" && !t.FailingSince.IsZero() {
			b.log.Info().Str("target", name).Msg("no longer fails to deliver notices")
		}
		if t.Problem == "" {
			t.FailingSince = time.Time{}
		} else if t.FailingSince.IsZero() {
			t.FailingSince = time.Now()
		}
		b.meters.Target(name, t.Problem != "", t.Waiting)
	})
}

func (b *board) setTargets(targets []notifier.Target) {
	b.update(func(h *notifier.Health) {
		old := h.Targets
		h.Targets = map[string]*notifier.TargetHealth{}
		for _, t := range targets {
			h.Targets[t.Name] = cmp.Or(old[t.Name], &notifier.TargetHealth{})
			delete(old, t.Name)
			for _, result := range []notifier.Result{notifier.Delivered, notifier.Retried, notifier.Dropped} {
				b.meters.Attempted(t.Name, string(result), 0)
			}
		}
		for name, t := range old {
			b.log.Info().Str("target", name).Uint64("waiting", t.Waiting).Msg("a target has left the policy")
			b.meters.Forget(name)
		}
	})
	if len(targets) > 0 {
		b.present.SetText("present")
	} else {
		b.present.SetText("")
	}
}

func (b *board) setRemoved(names []string) {
	b.update(func(h *notifier.Health) {
		for _, name := range names {
			if !slices.Contains(h.Removed, name) {
				b.log.Warn().Str("target", name).Msg("a target has left the policy with notices undelivered")
			}
		}
		h.Removed = names
	})
}

// policyRead is called after each reading of the policy file, with the reason why it is refused, or nil.
func (b *board) policyRead(refusal error) {
	b.update(func(h *notifier.Health) { h.PolicyRefusal = refusal })
}

// idle records that this process has no notice for a target. problem is why it could not send one, or nil.
func (b *board) idle(name string, problem error) {
	b.updateTarget(name, func(t *notifier.TargetHealth) {
		if t.Problem, t.Status, t.Waiting = "", 0, 0; problem != nil {
			t.Problem = problem.Error()
		}
	})
}

// attempted records an attempt. behind is the number of events that wait after this one.
func (b *board) attempted(name string, e notifier.Event, result notifier.Result, reply webhook.Reply, behind uint64) {
	level := zerolog.DebugLevel
	if result == notifier.Dropped {
		level = zerolog.ErrorLevel
	}
	b.log.WithLevel(level).Str("target", name).Str("event", e.Subject).Str("id", e.ID()).Time("stored_at", e.StoredAt).Stringer("reply", reply).Msg(string(result) + " a notice")
	b.meters.Attempted(name, string(result), 1)
	b.updateTarget(name, func(t *notifier.TargetHealth) { t.Attempted(result, reply, behind, time.Now()) })
}

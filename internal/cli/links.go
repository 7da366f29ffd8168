package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// mirrorProblem returns the mirror's problem, or the bridge's slow link if that is the cause.
func (c *connection) mirrorProblem(ctx context.Context, problem string) string {
	if c.local == nil && state.BlamesBridge(problem) {
		if reason := streams.SlowLink(ctx, c.nc, string(bridgeProcess)); reason != "" {
			return reason
		}
	}
	return problem
}

// nameSlowLinks corrects a reply that blames the bridge or a watcher for a slow link. The coordinator only sees that such a process is silent.
func (c *connection) nameSlowLinks(ctx context.Context, reply *ebbv1.StatusReply) {
	if c.local != nil {
		return
	}
	blamed := reply.MirrorProblem
	reply.MirrorProblem = c.mirrorProblem(ctx, blamed)
	var waits []*ebbv1.Blocker
	for _, d := range reply.Drains {
		for _, b := range d.Blockers {
			if b.Reason == ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE {
				b.Message = strings.Replace(b.Message, blamed, reply.MirrorProblem, 1)
			}
			if b.Reason == ebbv1.BlockReason_BLOCK_REASON_WATCHER {
				waits = append(waits, b)
			}
		}
	}
	// Every drain waits for a watcher now and then, so a short wait is not worth a question.
	if !slices.ContainsFunc(waits, func(b *ebbv1.Blocker) bool { return time.Since(b.Since.AsTime()) >= quietTime }) {
		return
	}
	for _, watcher := range []string{string(nodewatcherProcess), string(jobwatcherProcess), string(deadlineProcess)} {
		named := slices.DeleteFunc(slices.Clone(waits), func(b *ebbv1.Blocker) bool { return !strings.Contains(b.Message, "the "+watcher) })
		if len(named) == 0 {
			continue
		}
		if reason := streams.SlowLink(ctx, c.nc, watcher); reason != "" {
			for _, b := range named {
				b.Message = reason
			}
		}
	}
}

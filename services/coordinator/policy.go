package coordinator

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
)

// ownPolicy is the process's own policy. It outlasts the sessions, so that a new one starts from the last good file.
type ownPolicy struct {
	// file is nil for a policy that never changes.
	file   *config.File
	latest atomic.Pointer[coordinator.PolicyRead]
}

func openPolicy(c Config) (p *ownPolicy, err error) {
	p, first := &ownPolicy{}, coordinator.PolicyRead{Policy: c.Policy, ReadAt: time.Now()}
	if c.PolicyFile != "" {
		if p.file, err = config.Open(c.PolicyFile); err != nil {
			return nil, err
		}
		first.Policy = p.file.Policy
		if info, err := os.Stat(c.PolicyFile); err == nil {
			first.WrittenAt = info.ModTime()
		}
	}
	p.latest.Store(&first)
	_, err = state.CompilePolicy(first.Policy)
	return p, err
}

// watch follows the file in the background, until stop is called.
func (p *ownPolicy) watch(ctx context.Context, c Config, meters *metrics.Coordinator) (stop func()) {
	if p.file == nil {
		return func() {}
	}
	return p.file.Watch(ctx, c.Log, c.Reload, func(accepted bool) {
		p.publish(accepted)
		meters.PolicyFile(p.file.Err != nil)
	})
}

// publish hands the state of the file to the sessions.
func (p *ownPolicy) publish(accepted bool) {
	next := *p.latest.Load()
	if accepted {
		next = coordinator.PolicyRead{Policy: p.file.Policy, ReadAt: time.Now(), Reloaded: true}
	}
	if next.Problem = ""; p.file.Err != nil {
		next.Problem = p.file.Err.Error()
	}
	p.latest.Store(&next)
}

// reportPolicy logs and counts what a leader finds wrong with the policy in force.
func (s *shell) reportPolicy(core *coordinator.Coordinator) {
	s.meters.StoredPolicy(core.PolicyProblems())
	notes := core.PolicyWarnings()
	for _, note := range notes {
		if !slices.Contains(s.policyNotes, note) {
			s.Log.Warn().Str("warning", note).Msg("check the policy")
		}
	}
	s.policyNotes = notes
}

package coordinator

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/state"
)

// pollInterval is how often the policy file is read. Polling sees every kind of change on every kind of file system.
const pollInterval = 500 * time.Millisecond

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
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for tick := time.Tick(pollInterval); p.file != nil; meters.PolicyFile(p.file.Err != nil) {
			select {
			case <-tick:
				p.publish(c.Log, p.file.Poll(time.Now()))
			case <-c.Reload:
				p.publish(c.Log, p.file.Reload())
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// publish hands the state of the file to the sessions, and logs what has changed.
func (p *ownPolicy) publish(log zerolog.Logger, accepted bool) {
	last := p.latest.Load()
	next := *last
	if next.Problem = ""; p.file.Err != nil {
		next.Problem = p.file.Err.Error()
	}
	switch {
	case accepted:
		next = coordinator.PolicyRead{Policy: p.file.Policy, ReadAt: time.Now(), Reloaded: true}
		log.Info().Msg("reloaded the policy file")
	case next.Problem == last.Problem:
	case next.Problem == "":
		log.Info().Msg("the policy file is as it was before it was refused")
	default:
		log.Error().Err(p.file.Err).Msg("refused the policy file, and kept the last good policy")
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

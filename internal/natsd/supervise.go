package natsd

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	checkInterval = time.Second
	// restartInterval keeps clients from being disconnected constantly when a restart does not help.
	restartInterval = 5 * time.Second
)

// Supervise reports the server's readiness until ctx ends. After one failed write, NATS refuses further writes to
// that stream or turns JetStream off, so Supervise restarts it once the disk accepts writes again.
// Until then the server keeps running, because stored messages can still be read.
func (s *Server) Supervise(ctx context.Context, report func(error)) {
	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	var restarted time.Time
	for {
		failed, problem := s.current.Load().checkHealth()
		space := spaceToRun
		if failed {
			space = spaceToStart
		}
		if err := tryWrite(s.config.Dir, space); err != nil {
			problem = err
		} else if failed && time.Since(restarted) >= restartInterval {
			report(problem)
			s.log.Warn().Err(problem).Msg("restarting NATS")
			s.current.Load().stop()
			if restarted, problem = time.Now(), s.launch(); problem == nil {
				continue
			}
		}
		report(problem)
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}

// checkHealth returns why NATS is not ready, and whether only a restart can fix that.
func (i *instance) checkHealth() (failed bool, problem error) {
	switch {
	case i.logs.diskFull.Load():
		return true, errors.New("a write has failed on a full disk")
	case !i.Running() || !i.JetStreamEnabled():
		return true, errors.New("JetStream has stopped")
	}
	found := i.Healthz(&server.HealthzOptions{Details: true}).Errors
	if len(found) == 0 {
		i.stored = nil
	}
	for _, e := range found {
		switch {
		case strings.Contains(e.Error, "write error"):
			return true, errors.New(e.Error)
		case e.Type == server.HealthzErrorJetStream:
			problem = errors.New("it has no quorum with its peers: " + e.Error)
		case strings.Contains(e.Error, "could not be recovered") && !slices.Contains(i.stored, streamName{e.Account, e.Stream}):
			// NATS says this of every directory that has no open stream, and so also of a stream that it is creating or deleting.
		case e.Type == server.HealthzErrorStream && !i.JetStreamIsClustered():
			// In a cluster, a stream that is behind is served by the peers.
			problem = errors.New(e.Error)
		}
	}
	return false, problem
}

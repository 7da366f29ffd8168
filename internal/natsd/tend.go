package natsd

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	tendInterval = time.Second
	// restartInterval spares clients where a restart does not help.
	restartInterval = 5 * time.Second
)

// Tend reports the server's readiness until ctx ends. After one failed write NATS takes no more on
// that stream, or turns JetStream off, so Tend restarts it once the disk takes writes again.
// Until then it is left running, for what is stored can still be read.
func (s *Server) Tend(ctx context.Context, report func(error)) {
	tick := time.NewTicker(tendInterval)
	defer tick.Stop()
	var restarted time.Time
	for {
		failed, problem := s.current.Load().examine()
		room := roomToRun
		if failed {
			room = roomToStart
		}
		if err := tryWrite(s.config.Dir, room); err != nil {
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

// examine says why NATS is not ready, and whether that will last until it is restarted.
func (i *instance) examine() (failed bool, problem error) {
	switch {
	case i.logs.ranOut.Load():
		return true, errors.New("a write has failed on a full disk")
	case !i.Running() || !i.JetStreamEnabled():
		return true, errors.New("JetStream has stopped")
	}
	for _, e := range i.Healthz(&server.HealthzOptions{Details: true}).Errors {
		switch {
		case strings.Contains(e.Error, "write error"):
			return true, errors.New(e.Error)
		case e.Type == server.HealthzErrorJetStream:
			problem = errors.New("it has no quorum with its peers: " + e.Error)
		case e.Type == server.HealthzErrorStream && !i.JetStreamIsClustered():
			// In a cluster, a stream that is behind is served by the peers.
			problem = errors.New(e.Error)
		}
	}
	return false, problem
}

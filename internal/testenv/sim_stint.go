package testenv

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/services/bridge"
)

// Stint is StartBridge for a bridge that the test will stop, and that hands over when it does.
func (s *Sim) Stint(e *Ebb) (stop func()) {
	config := bridge.Config{NATS: e.Connect(e.As("ebb")), Cluster: bridge.Cluster(driver.NewLink(s.cluster, rate.NewLimiter(100, 100)))}
	ctx, cancel := context.WithCancel(s.tb.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := bridge.Run(ctx, config); err != nil {
			s.tb.Error(err)
		}
	})
	s.tb.Cleanup(func() {
		config.NATS.Close()
		running.Wait()
	})
	return func() {
		cancel()
		running.Wait()
	}
}

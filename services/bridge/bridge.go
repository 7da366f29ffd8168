package bridge

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/store"
)

// Config is what the service needs. NATS and Cluster are required.
type Config struct {
	NATS *nats.Conn
	Log  zerolog.Logger
	// Ready is called with nil when the service can act or stands by, and otherwise with the reason why not.
	Ready func(error)
	// Replicas, unless 0, is how many NATS servers are to have each stream.
	Replicas int
	// Metrics, if set, is where the service registers its metrics.
	Metrics prometheus.Registerer
	Cluster Cluster
	// AdoptCluster takes over stored state that was made for another cluster.
	AdoptCluster bool
	// Advertise is the address at which people reach this ebb's NATS, without credentials. If it is set, the leading bridge keeps a record
	// of the pauses and limits in the cluster. A drain with --cluster is then refused, and names this address.
	Advertise string
	// AgentIdentity is the NAMESPACE/NAME of the Kubernetes service account or the Nomad job whose tokens log in as their node. If it is empty, none do.
	AgentIdentity string
}

// Run serves until ctx ends, and then hands over. It keeps trying while NATS or the cluster is away.
func Run(ctx context.Context, c Config) error {
	link := driver.Link(c.Cluster)
	if link.Driver() == nil {
		return errors.New("no cluster was given")
	}
	verify, err := driver.VerifierFor(link.Driver(), c.AgentIdentity)
	if err != nil {
		return fmt.Errorf("the agents' identity: %w", err)
	}
	var answering sync.WaitGroup
	defer answering.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answering.Go(func() { answerTokens(ctx, c.NATS, verify) })
	env, meters := service.Env{NATS: c.NATS, Log: c.Log, Ready: c.Ready, Replicas: c.Replicas, Metrics: c.Metrics}, metrics.NewBridge(c.Metrics)
	return service.Run(ctx, "bridge", env, func(ctx context.Context, s *service.Session) error {
		if err := store.RecoverMirror(ctx, &s.Committer, s.Log); err != nil {
			return err
		}
		loop := bridge.NewLoop(bridge.Config{Adopt: c.AdoptCluster}, &s.Standby)
		defer loop.Close()
		record := keepRecord(ctx, s, link.Driver(), c.Advertise)
		return (&shell{Session: s, loop: loop, driver: link.Driver(), limiter: link.Limiter(), focus: link.Focus(), meters: meters, record: record}).run(ctx)
	})
}

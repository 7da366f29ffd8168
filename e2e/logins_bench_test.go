package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/bridge"
)

const loginFleet = 5000

// BenchmarkLoginsAfterARestart measures how long the agents of a large fleet take to be connected again, from the new start of their NATS server.
func BenchmarkLoginsAfterARestart(b *testing.B) {
	b.Run("files", func(b *testing.B) {
		s := newStack(b)
		reconnectFleet(b, s, func(node, path string) (nats.Option, error) {
			_, err := login.DirOf(s.Path(testenv.Secrets), "").Add(&ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: node}, time.Now(),
				func(content []byte) error { return os.WriteFile(path, content, 0o600) })
			return bus.Credentials(path), err
		})
	})
	// The cluster here accepts each token at once, so this shows the bridge's own limit on the rate.
	b.Run("tokens", func(b *testing.B) {
		s := newStack(b)
		s.RunInProcess(func(ctx context.Context, nc *nats.Conn) error {
			link := driver.NewLink(trustingCluster{testenv.NewSim(b).Simulator()}, rate.NewLimiter(100, 100))
			return bridge.Run(ctx, bridge.Config{NATS: nc, Cluster: bridge.Cluster(link), AgentIdentity: "ebb/agent"})
		})
		reconnectFleet(b, s, func(node, path string) (nats.Option, error) {
			claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"nomad_allocation_id": %q}`, node))
			return bus.TokenFile(path), os.WriteFile(path, []byte("x."+claims+".x"), 0o600)
		})
	})
}

type trustingCluster struct{ driver.Driver }

func (trustingCluster) Verifier(driver.Workload) (driver.TokenVerifier, error) {
	return func(_ context.Context, token string) (string, error) {
		claims, err := login.ReadClaims(token)
		return claims.Holder(), err
	}, nil
}

// singleDialer closes a client's last socket before it opens the next. The NATS client leaves that of a failed attempt to the garbage collector,
// and thousands of clients in one process would run out of files.
type singleDialer struct{ last net.Conn }

func (d *singleDialer) Dial(network, address string) (_ net.Conn, err error) {
	if d.last != nil {
		_ = d.last.Close()
	}
	d.last, err = new(net.Dialer).DialContext(context.Background(), network, address)
	return d.last, err
}

// reconnectFleet connects the fleet as 'ebb agent' does, and kills NATS in each round.
func reconnectFleet(b *testing.B, s *stack, issue func(node, path string) (nats.Option, error)) {
	fleet := make([]*nats.Conn, loginFleet)
	var connecting errgroup.Group
	connecting.SetLimit(16)
	for i := range fleet {
		connecting.Go(func() error {
			node := fmt.Sprint("node-", i)
			option, err := issue(node, s.Path(node))
			if err == nil {
				fleet[i], err = nats.Connect(s.Listen, append(streams.Persistent(s.Listen), option, quiet, nats.SetCustomDialer(&singleDialer{}))...)
				b.Cleanup(fleet[i].Close)
			}
			return err
		})
	}
	testenv.Check(b, connecting.Wait())
	awaitAll := func(connected bool) {
		for _, nc := range fleet {
			testenv.Await(b, "an agent's connection", func() bool { return nc.IsConnected() == connected })
		}
	}
	awaitAll(true)
	for b.Loop() {
		s.services["nats"].HideOutput().Kill()
		awaitAll(false)
		s.start("nats")
		awaitAll(true)
	}
	b.ReportMetric(s.services["nats"].PeakMiB(), "nats-MiB")
	b.ReportMetric(cpuSeconds(b, s.services["nats"].Process), "nats-cpu-s")
}

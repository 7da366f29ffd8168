package testenv

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/service/health"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/services/bridge"
)

// simVariable has the URL of a SharedSim, in a process that is to be its bridge.
const simVariable = "TESTENV_SHARED_SIM"

// serveBridge is ebb serve bridge for a SharedSim, which ebb itself has no driver for. It runs until it is killed.
func serveBridge(url string) error {
	password, err := natsd.ReadPassword(filepath.Join(Secrets, natsd.OwnUser))
	if err != nil {
		return err
	}
	servers := os.Getenv("NATS_URL")
	nc, err := nats.Connect(servers, append(streams.Persistent(servers), nats.UserInfo(natsd.OwnUser, password))...)
	if err != nil {
		return err
	}
	zerolog.TimeFieldFormat = time.RFC3339Nano
	board, registry := &health.Board{}, prometheus.NewRegistry()
	config := bridge.Config{
		NATS: nc, Log: zerolog.New(os.Stderr).With().Timestamp().Logger(), Ready: board.Add("bridge"), Replicas: Replicas, Metrics: registry,
		Cluster: bridge.Cluster(driver.NewLink(simDriver(url), rate.NewLimiter(100, 100))),
	}
	mux := http.NewServeMux()
	mux.Handle("/", board.Handler())
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	ended := make(chan error)
	go func() { ended <- http.ListenAndServe(os.Getenv("EBB_HTTP"), mux) }()
	go func() { ended <- bridge.Run(context.Background(), config) }()
	return <-ended
}

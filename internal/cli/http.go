package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ebb/ebb/internal/page"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
)

// loopbackNames are the host names by which a browser reaches its own machine.
var loopbackNames = []string{"localhost", "127.0.0.1", "::1"}

// pageHosts returns the host names under which the page is served.
// The page has no login, so on an address other than loopback only the given names are allowed.
func pageHosts(address string, given []string) []string {
	if host, _, _ := net.SplitHostPort(address); host == "localhost" || net.ParseIP(host).IsLoopback() {
		return slices.Concat(given, loopbackNames, []string{host})
	}
	return given
}

func (s *stack) askOverview(ctx context.Context, filter string) ([]byte, error) {
	nc := s.pageConn.Load()
	if nc == nil {
		return nil, errors.New("ebb is starting")
	} else if !nc.IsConnected() {
		return nil, service.Unreachable(nc)
	}
	reply, err := nc.RequestWithContext(ctx, wire.Overview, []byte(filter))
	if err != nil {
		return nil, bus.ErrNoCoordinator
	}
	return reply.Data, nil
}

// connectPage opens the page's connection to NATS. An embedded server must have been started first.
func (s *stack) connectPage(ctx context.Context) error {
	nc, err := s.connect("page")
	if err == nil {
		s.pageConn.Store(nc)
		context.AfterFunc(ctx, nc.Close)
	}
	return err
}

func (s *stack) pages(metrics prometheus.Gatherer, hosts []string, profiles bool) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", page.Handler(hosts, s.askOverview))
	mux.Handle("/healthz", s.board.Handler())
	mux.Handle("/readyz", s.board.Handler())
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	if profiles {
		// /debug/pprof/cmdline is left out, since the command line may contain a password.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return mux
}

func (s *stack) serveHTTP(ctx context.Context, address string, pages http.Handler) (url string, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return "", fmt.Errorf("--http: %w", err)
	}
	server := &http.Server{Handler: pages, ReadHeaderTimeout: 5 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	s.group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.cancel(err)
			return fmt.Errorf("--http: %w", err)
		}
		return nil
	})
	return "http://" + listener.Addr().String(), nil
}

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

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ebb/ebb/internal/api"
	"github.com/ebb/ebb/internal/page"
	"github.com/ebb/ebb/internal/weblogin"
)

// loopbackNames are the host names by which a browser reaches its own machine.
var loopbackNames = []string{"localhost", "127.0.0.1", "::1"}

// pageHosts returns the host names under which the page is served.
// The page may have no login, so on an address other than loopback only the given names are allowed.
func pageHosts(address string, given []string) []string {
	if host, _, _ := net.SplitHostPort(address); host == "localhost" || net.ParseIP(host).IsLoopback() {
		return slices.Concat(given, loopbackNames, []string{host})
	}
	return given
}

// acceptLogins lets the page and the API connect to NATS as their callers. An embedded server must have been started first.
func (s *stack) acceptLogins(ctx context.Context, logins *weblogin.Pool) error {
	nc, err := s.connect("http")
	if err != nil {
		return err
	}
	transport := s.nats.withTLSFromEnv().tlsOptions()
	if s.server != nil {
		transport = []nats.Option{s.server.InProcessWithoutLogin()}
	}
	logins.Start(ctx, weblogin.Server{Own: nc, Transport: transport})
	return nil
}

// checkAPI refuses --api where NATS asks for client certificates. The API would lend its own to callers who have none.
func (f *serveFlags) checkAPI(embedded bool) error {
	switch {
	case !f.api:
		return nil
	case f.http == "":
		return exitf(exitUsage, "--api needs --http")
	case embedded && f.nats.ca != "" || !embedded && f.nats.withTLSFromEnv().cert != "":
		return exitf(exitUsage, "--api does not go with client certificates for NATS, because an HTTP request cannot pass on its caller's")
	default:
		return nil
	}
}

// pageAndAPI serves the page, and the API through which the page acts.
func pageAndAPI(hosts []string, logins *weblogin.Pool, withAPI bool) *http.ServeMux {
	mux := http.NewServeMux()
	if withAPI {
		mux.Handle("/", page.Handler(hosts, logins, api.WhyReadOnly))
		mux.Handle(api.Prefix, api.Handler(logins))
	} else {
		mux.Handle("/", page.Handler(hosts, logins, api.WhyOff))
		mux.HandleFunc(api.Prefix, api.Off)
	}
	return mux
}

func (s *stack) pages(metrics prometheus.Gatherer, hosts []string, logins *weblogin.Pool, withAPI, profiles bool) http.Handler {
	mux := pageAndAPI(hosts, logins, withAPI)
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
	server := &http.Server{Handler: pages, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute}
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

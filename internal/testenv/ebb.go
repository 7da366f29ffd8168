package testenv

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/services/bridge"
)

// binary is the ebb that Main has built.
var binary string

// WebVariable turns a test's own program into a web server on this address, for a cluster to run.
const WebVariable = "TESTENV_WEB"

// Main builds ebb, and runs a package's tests. In a process that a SharedSim has started, it runs a bridge instead.
func Main(m *testing.M) error {
	if address := os.Getenv(WebVariable); address != "" {
		return http.ListenAndServe(address, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	}
	if address := os.Getenv(simVariable); address != "" {
		return serveBridge(address)
	}
	dir, err := os.MkdirTemp("", "ebb-bin-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "ebb")
	build := exec.CommandContext(context.Background(), "go", "build", "-C", Source(""), "-o", binary, "./cmd/ebb")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build ebb: %w\n%s", err, out)
	}
	m.Run()
	return nil
}

// Ebb is one installation of ebb, with its own NATS address and home directory. Nothing runs at first.
type Ebb struct {
	tb      testing.TB
	home    string
	program string
	// Listen is the HOST:PORT of the installation's NATS server.
	Listen string
	// Env has environment variables for all of the installation's processes and commands.
	Env []string
}

// NewEbb returns an installation.
func NewEbb(tb testing.TB) *Ebb {
	tb.Helper()
	return &Ebb{tb: tb, home: tb.TempDir(), program: binary, Listen: loopback(FreePort(tb))}
}

// Path returns the path of a file in the home directory, which is where commands run.
func (e *Ebb) Path(name string) string { return filepath.Join(e.home, name) }

// Binary is the path of ebb.
func Binary() string { return binary }

// Go runs the go command in dir, with the test's own environment and these variables.
func Go(tb testing.TB, dir string, env []string, args ...string) *Process {
	tb.Helper()
	return Start(tb, dir, append(os.Environ(), env...), "go", args...).AwaitBuild()
}

// Run starts a command.
func (e *Ebb) Run(args ...string) *Process {
	e.tb.Helper()
	return e.RunWith(nil, args...)
}

// RunWith starts a command with extra environment variables, such as a cluster's address.
func (e *Ebb) RunWith(env []string, args ...string) *Process {
	e.tb.Helper()
	return e.start(e.program, env, args...)
}

func (e *Ebb) start(program string, env []string, args ...string) *Process {
	e.tb.Helper()
	return Start(e.tb, e.home, slices.Concat([]string{"HOME=" + e.home, "NATS_URL=nats://" + e.Listen, "EBB_LISTEN=" + e.Listen}, e.Env, env), program, args...)
}

// With returns a view of the same installation that gives extra environment variables to the processes it starts.
func (e *Ebb) With(env ...string) *Ebb {
	with := *e
	with.Env = slices.Concat(e.Env, env)
	return &with
}

// WithProgram returns a view of the same installation that runs another build of ebb.
func (e *Ebb) WithProgram(path string) *Ebb {
	with := *e
	with.program = path
	return &with
}

// Service is a process of ebb serve.
type Service struct {
	*Process
	address string
}

// Serve starts ebb serve with these arguments, and with health checks.
func (e *Ebb) Serve(env []string, args ...string) *Service {
	e.tb.Helper()
	return e.serve(e.program, env, args...)
}

func (e *Ebb) serve(program string, env []string, args ...string) *Service {
	e.tb.Helper()
	address := loopback(FreePort(e.tb))
	return &Service{e.start(program, append([]string{"EBB_HTTP=" + address}, env...), append([]string{"serve"}, args...)...), address}
}

// URL is the base URL of the service's HTTP server.
func (s *Service) URL() string { return "http://" + s.address }

// Get returns the status and body of a page. The status is 0 if the service does not answer.
func (s *Service) Get(path string) (status int, body string) {
	s.tb.Helper()
	request, err := http.NewRequestWithContext(s.tb.Context(), http.MethodGet, s.URL()+path, nil)
	Check(s.tb, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, ""
	}
	defer func() { _ = response.Body.Close() }()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

// Ready waits until /readyz reports that the service is ready.
func (s *Service) Ready() *Service {
	s.tb.Helper()
	s.Await("readiness", func() bool {
		status, _ := s.Get("/readyz")
		return status == http.StatusOK
	})
	return s
}

// Secrets is the directory for passwords, relative to the home directory.
const Secrets = "secrets"

// Password waits until the NATS server has generated a user's password, and returns it.
func (e *Ebb) Password(user string) string {
	e.tb.Helper()
	var password []byte
	Await(e.tb, "the password of "+user, func() bool {
		password, _ = os.ReadFile(e.Path(filepath.Join(Secrets, user)))
		return len(password) > 0
	})
	return strings.TrimSpace(string(password))
}

// As logs a connection in as a user, if the installation has passwords.
func (e *Ebb) As(user string) nats.Option {
	if !slices.Contains(e.Env, "EBB_SECRETS="+Secrets) {
		return nats.Name(user)
	}
	return nats.UserInfo(user, e.Password(user))
}

// Connect waits for the installation's NATS server, and returns a connection to it.
func (e *Ebb) Connect(options ...nats.Option) (nc *nats.Conn) {
	e.tb.Helper()
	Await(e.tb, "NATS", func() bool {
		var err error
		nc, err = nats.Connect("nats://"+e.Listen, append(options, nats.MaxReconnects(-1), nats.ReconnectWait(pollInterval))...)
		return err == nil
	})
	e.tb.Cleanup(nc.Close)
	return nc
}

// RunInProcess runs a service in the test's own process, until stop is called or the test ends.
// stop shuts the service down cleanly, so a leader releases its lease.
func (e *Ebb) RunInProcess(service func(context.Context, *nats.Conn) error) (stop func()) {
	nc := e.Connect(e.As("ebb"))
	ctx, cancel := context.WithCancel(e.tb.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := service(ctx, nc); err != nil {
			e.tb.Error(err)
		}
	})
	e.tb.Cleanup(func() {
		nc.Close()
		running.Wait()
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// RunBridge is RunInProcess for a bridge with this driver.
func (e *Ebb) RunBridge(drv driver.Driver) (stop func()) {
	return e.RunInProcess(func(ctx context.Context, nc *nats.Conn) error {
		return bridge.Run(ctx, bridge.Config{NATS: nc, Cluster: bridge.Cluster(driver.NewLink(drv, rate.NewLimiter(100, 100)))})
	})
}

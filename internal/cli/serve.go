package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/natsd"
)

// maxBatchInterval is far more than anyone gains by, since each step of a drain waits it out.
const maxBatchInterval = 10 * time.Second

type serveFlags struct {
	clusterFlags
	logFlags
	nats, listen, data, http string
	batchInterval            time.Duration
}

func newServe() *cobra.Command {
	cmd := serveCommand(append([]process{natsProcess}, allServices...), &cobra.Command{
		Use:   "serve",
		Short: "Run ebb: everything in one process, or one of its processes",
		Long: `Run everything in one process, on embedded NATS unless --nats is given.
Each subcommand runs one process. They start in any order, and all but nats may run twice.

Every flag has a variable: --batch-interval is EBB_BATCH_INTERVAL.`,
		Example: `  ebb serve --cluster nomad --data /var/lib/ebb --http 127.0.0.1:8080
  ebb serve --cluster sim --nats nats://127.0.0.1:4222`,
	})
	for _, p := range []struct {
		name           process
		short, example string
	}{
		{natsProcess, "Run the NATS server that the other processes meet on", " --data /var/lib/ebb"},
		{bridgeProcess, "Mirror the cluster, and carry out the coordinator's decisions", " --cluster nomad"},
		{nodewatcherProcess, "Report what happens to nodes under a drain", ""},
		{jobwatcherProcess, "Propose allocs to move, and report those that have left", ""},
		{deadlineProcess, "Announce drains whose time is up", ""},
		{coordinatorProcess, "Answer requests, commit moves and end drains", " --batch-interval 20ms"},
	} {
		cmd.AddCommand(serveCommand([]process{p.name}, &cobra.Command{
			Use: string(p.name), Short: p.short, Example: "  ebb serve " + string(p.name) + p.example,
		}))
	}
	return cmd
}

// serveCommand makes cmd run these processes, with the flags that concern them.
func serveCommand(processes []process, cmd *cobra.Command) *cobra.Command {
	f, flags := &serveFlags{batchInterval: 20 * time.Millisecond}, cmd.Flags()
	if slices.Contains(processes, natsProcess) {
		flags.StringVar(&f.listen, "listen", "127.0.0.1:4222", "loopback `HOST:PORT` for the embedded NATS server")
		flags.StringVar(&f.data, "data", "", dataUsage)
	}
	if len(processes) > 1 {
		flags.StringVar(&f.nats, "nats", "", "URL of a NATS server to use instead of the embedded one")
	} else if processes[0] != natsProcess {
		flags.StringVar(&f.nats, "nats", "", natsUsage)
	}
	if slices.Contains(processes, bridgeProcess) {
		f.clusterFlags.add(flags, "the cluster to drive: nomad, kubernetes or sim")
	}
	if slices.Contains(processes, coordinatorProcess) {
		flags.DurationVar(&f.batchInterval, "batch-interval", f.batchInterval, "the least time between the coordinator's commits")
	}
	flags.StringVar(&f.http, "http", "", "serve /healthz and /readyz on this `HOST:PORT`")
	f.logFlags.add(flags)

	cmd.Args = cobra.NoArgs
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		if f.nats != "" {
			if err := refuseWith(cmd, "--nats: it is for the embedded server", "listen", "data"); err != nil {
				return err
			}
		}
		if err := readEnv(cmd.Flags()); err != nil {
			return err
		}
		return f.serve(cmd, processes)
	})
	return cmd
}

// readEnv gives each flag that is not on the command line the value of its variable, if that is set.
func readEnv(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "EBB_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed && err == nil {
			if cause := flag.Value.Set(value); cause != nil {
				err = exitf(exitUsage, "%s: %v", name, cause)
			}
		}
	})
	return err
}

func (f *serveFlags) serve(cmd *cobra.Command, processes []process) (err error) {
	if f.batchInterval <= 0 || f.batchInterval > maxBatchInterval {
		return exitf(exitUsage, "--batch-interval must be more than 0 and at most %s", maxBatchInterval)
	}
	s := &stack{natsURL: f.nats, adopt: f.adopt, batchInterval: f.batchInterval}
	if s.log, err = f.logger(cmd.ErrOrStderr()); err != nil {
		return err
	}
	kind, address := "nats", ""
	if slices.Contains(processes, bridgeProcess) {
		if s.cluster, err = f.open(); err != nil {
			return err
		}
		kind, address = f.kind, s.cluster.Address()
	}

	ctx := s.begin(cmd.Context())
	defer func() {
		if stopped := s.stop(); err == nil {
			err = stopped
		}
	}()
	services := processes
	if processes[0] == natsProcess {
		services = processes[1:]
		if f.nats == "" {
			if err := f.startNATS(s, kind, address); err != nil {
				return err
			}
		}
	}
	if err := s.start(ctx, services...); err != nil {
		return err
	}
	if f.http != "" {
		if err := s.serveHTTP(ctx, f.http); err != nil {
			return err
		}
	}
	<-ctx.Done()
	s.log.Info().Msg("shutting down")
	return nil
}

func (f *serveFlags) startNATS(s *stack, kind, address string) error {
	listen, err := natsd.ParseListen(f.listen)
	if err != nil {
		return exitf(exitUsage, "--listen: %v", err)
	}
	dir, err := dataDir(f.data, kind, address)
	if err != nil {
		return err
	}
	log := s.log.With().Str("service", string(natsProcess)).Logger()
	if s.server, err = natsd.Start(dir, listen, log); err != nil {
		return err
	}
	s.board.Add(string(natsProcess))(nil)
	log.Info().Str("url", s.server.URL()).Str("data", dir).Msg("listening")
	return nil
}

func (s *stack) serveHTTP(ctx context.Context, address string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	server := &http.Server{Handler: s.board.Handler(), ReadHeaderTimeout: 5 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	s.group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.cancel(err)
			return fmt.Errorf("--http: %w", err)
		}
		return nil
	})
	s.log.Info().Str("url", "http://"+listener.Addr().String()).Msg("serving health checks")
	return nil
}

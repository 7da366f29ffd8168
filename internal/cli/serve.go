package cli

import (
	"cmp"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/weblogin"
)

// maxBatchInterval is far above any useful value, since every step of a drain waits for one interval.
const maxBatchInterval = 10 * time.Second

// gcPercent replaces Go's default of 100. The heap is mostly long-lived copies of the mirror, so letting it double wastes memory.
const gcPercent = 40

type serveFlags struct {
	clusterFlags
	logFlags
	nats          natsFlags
	server        serverFlags
	http, config  string
	agentIdentity string
	pprof, api    bool
	pageHosts     []string
	replicas      int
	batchInterval time.Duration
}

func newServe() *cobra.Command {
	cmd := serveCommand(append([]process{natsProcess}, allServices...), &cobra.Command{
		Use:   "serve",
		Short: "Run ebb: everything in one process, or one of its processes",
		Long: `Run everything in one process, on embedded NATS unless --nats is given.
Each subcommand runs one process. They can start in any order, and all but nats can run a second copy for failover.

Every flag has an environment variable: --batch-interval is EBB_BATCH_INTERVAL.`,
		Example: `  ebb serve --cluster nomad --data /var/lib/ebb --http 127.0.0.1:8080
  ebb serve --cluster sim --nats nats://127.0.0.1:4222`,
	})
	for _, p := range []struct {
		name           process
		short, example string
	}{
		{natsProcess, "Run the NATS server that the other processes connect to", " --data /var/lib/ebb"},
		{bridgeProcess, "Mirror the cluster, and carry out the coordinator's decisions", " --cluster nomad"},
		{nodewatcherProcess, "Report changes to nodes that are being drained", ""},
		{jobwatcherProcess, "Propose pods or allocations to move, and report those that have left", ""},
		{deadlineProcess, "Report drains that have reached their deadline", ""},
		{coordinatorProcess, "Answer requests, commit moves and end drains", " --batch-interval 20ms"},
		{steprunnerProcess, "Run the steps of the policy: commands, HTTP calls and Prometheus queries", " --config policy.yaml"},
		{notifierProcess, "Send events to the policy's HTTP targets", " --config policy.yaml"},
	} {
		cmd.AddCommand(serveCommand([]process{p.name}, &cobra.Command{
			Use: string(p.name), Short: p.short, Example: "  ebb serve " + string(p.name) + p.example,
		}))
	}
	return cmd
}

// serveCommand makes cmd run these processes, with the flags that concern them.
func serveCommand(processes []process, cmd *cobra.Command) *cobra.Command {
	f, flags := &serveFlags{nats: natsFlags{role: natsd.OwnUser}, batchInterval: coordinator.DefaultBatchInterval}, cmd.Flags()
	if slices.Contains(processes, natsProcess) {
		f.server.add(flags)
	}
	switch {
	case len(processes) > 1:
		f.nats.add(flags, "URL of a NATS server to use instead of the embedded one")
	case processes[0] == natsProcess:
		f.nats.addForServer(flags)
	default:
		f.nats.add(flags, natsUsage)
	}
	if processes[len(processes)-1] != natsProcess {
		flags.IntVar(&f.replicas, "replicas", 0, "how many NATS servers keep each stream, up to 5 (default: unchanged, or 1 for a new stream)")
	}
	if slices.Contains(processes, bridgeProcess) {
		f.clusterFlags.add(cmd, "the cluster to drive")
		flags.StringVar(&f.agentIdentity, "agent-identity", "", "let the tokens of the service account or Nomad job `NAMESPACE/NAME` log in as their nodes")
	}
	if slices.Contains(processes, coordinatorProcess) {
		flags.DurationVar(&f.batchInterval, "batch-interval", f.batchInterval, "the minimum time between the coordinator's commits")
	}
	if slices.Contains(processes, coordinatorProcess) || slices.Contains(processes, steprunnerProcess) || slices.Contains(processes, notifierProcess) {
		flags.StringVar(&f.config, "config", "", "the policy `FILE`, with limits, triggers, steps and notices")
	}
	flags.StringVar(&f.http, "http", "", "serve /healthz, /readyz and /metrics on this `HOST:PORT`, and on loopback the live page")
	flags.StringSliceVar(&f.pageHosts, "page-hosts", nil, "serve the page beyond loopback too, to browsers that use these host `NAMES`")
	flags.BoolVar(&f.api, "api", false, "serve the HTTP API on the --http address, under /v1/")
	flags.BoolVar(&f.pprof, "pprof", false, "serve Go's profiles on the --http address, under /debug/pprof/")
	f.logFlags.add(flags)

	cmd.Args = cobra.NoArgs
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		if f.nats.url != "" {
			if err := refuseWith(cmd, "--nats: it is for the embedded server", serverFlagNames...); err != nil {
				return err
			}
		}
		if err := cmp.Or(readEnv(cmd.Flags()), f.readDefault(cmd)); err != nil {
			return err
		}
		return f.serve(cmd, processes)
	})
	return cmd
}

// readEnv gives each flag that is not on the command line the value of its variable, if that is set.
// If any flags are named, it does so only for those.
func readEnv(flags *pflag.FlagSet, only ...string) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if len(only) > 0 && !slices.Contains(only, flag.Name) {
			return
		}
		name := envName(flag.Name)
		if value := os.Getenv(name); value != "" && !flag.Changed && err == nil {
			if cause := flag.Value.Set(value); cause != nil {
				err = exitf(exitUsage, "%s: %v", name, cause)
			}
		}
	})
	return err
}

func envName(flag string) string { return "EBB_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")) }

func (f *serveFlags) serve(cmd *cobra.Command, processes []process) (err error) {
	switch {
	case f.batchInterval <= 0 || f.batchInterval > maxBatchInterval:
		return exitf(exitUsage, "--batch-interval must be more than 0 and at most %s", maxBatchInterval)
	case f.replicas < 0 || f.replicas > 5:
		return exitf(exitUsage, "--replicas must be from 1 to 5")
	case f.pprof && f.http == "":
		return exitf(exitUsage, "--pprof needs --http")
	case len(f.pageHosts) > 0 && f.http == "":
		return exitf(exitUsage, "--page-hosts needs --http")
	}
	for _, host := range f.pageHosts {
		if strings.ContainsAny(host, "/* ") || strings.Count(host, ":") == 1 {
			return exitf(exitUsage, "--page-hosts takes bare names such as ebb.example.org, and %q is not one", host)
		}
	}
	embedded := processes[0] == natsProcess && f.nats.url == ""
	if err := f.checkAPI(embedded); err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	registry := prometheus.NewRegistry()
	s := &stack{nats: f.nats, deployed: true, adopt: f.adopt, agentIdentity: f.agentIdentity, batchInterval: f.batchInterval, replicas: f.replicas, metrics: registry}
	registry.MustRegister(&s.board, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if s.log, err = f.logger(cmd.ErrOrStderr()); err != nil {
		return err
	}
	if s.policy, err = openPolicyFile(f.config); err != nil {
		return usageError(err)
	}
	kind, address := "nats", ""
	if slices.Contains(processes, bridgeProcess) {
		if s.cluster, err = f.open(); err != nil {
			return err
		}
		if _, err := driver.VerifierFor(driver.Link(s.cluster).Driver(), f.agentIdentity); err != nil {
			return exitf(exitUsage, "--agent-identity: %v", err)
		}
		kind, address = f.kind, s.cluster.Address()
	}

	ctx := s.begin(cmd.Context())
	defer func() { err = cmp.Or(err, s.stop()) }()
	services := slices.DeleteFunc(slices.Clone(processes), func(p process) bool { return p == natsProcess })
	// The health checks start before NATS, so that they can report why it is not ready.
	// Every process is registered now, or /readyz would succeed before all of them have started.
	for _, name := range processes {
		if name != natsProcess || embedded {
			s.board.Add(string(name))
		}
	}
	hosts, logins := pageHosts(f.http, f.pageHosts), weblogin.NewPool(s.log)
	if f.http != "" {
		url, err := s.serveHTTP(ctx, f.http, s.pages(registry, hosts, logins, f.api, f.pprof))
		if err != nil {
			return err
		}
		s.log.Info().Str("url", url).Bool("page", len(hosts) > 0).Bool("api", f.api).Msg("serving health checks and metrics")
	}
	if embedded {
		if err := f.server.start(ctx, s, kind, address); err != nil {
			return err
		}
	}
	if err := s.start(ctx, services...); err != nil {
		return err
	}
	if len(hosts) > 0 || f.api {
		if err := s.acceptLogins(ctx, logins); err != nil {
			return err
		}
	}
	<-ctx.Done()
	s.log.Info().Msg("shutting down")
	return nil
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/agent"
	"github.com/ebb/ebb/internal/command"
	core "github.com/ebb/ebb/internal/core/agent"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/rules"
)

const (
	defaultSentinel   = "/var/run/reboot-required"
	defaultBootIDFile = "/proc/sys/kernel/random/boot_id"
	// sentinelTimeout limits one run of the sentinel command.
	sentinelTimeout = 5 * time.Minute
)

type agentFlags struct {
	logFlags
	shutdown                                       shutdownFlags
	nats                                           natsFlags
	node, sentinelFile, hostRoot, bootIDFile, http string
	sentinelCommand, before, reboot, verify        onceString
	period, stepTimeout                            time.Duration
	retries                                        uint32
}

func newAgent() *cobra.Command {
	f := &agentFlags{nats: natsFlags{role: "operator"}}
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Reboot this machine safely whenever it needs a reboot",
		Long: `Watch for a sentinel that says that this machine needs a reboot. The agent then waits its turn under the
policy's limits, has its node drained, reboots it, and has it put back in service. It needs a deployed ebb,
no access to the cluster, and no state of its own. 'ebb report ebb-agent' shows the reboots of all agents.

Every flag has an environment variable: --sentinel-file is EBB_SENTINEL_FILE.`,
		Example: `  ebb agent --creds /etc/ebb/node.creds --drain-at-shutdown
  ebb agent --creds /etc/ebb/node.creds --sentinel-command 'test -e /run/kernel-updated' --verify 'systemctl is-system-running --wait'`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.node, "node", "", "this machine's node (default $NODE_NAME, then the node of --creds or --token-file, then that of the local Nomad agent)")
	flags.StringVar(&f.sentinelFile, "sentinel-file", defaultSentinel, "the machine needs a reboot while this `FILE` exists")
	flags.Var(&f.sentinelCommand, "sentinel-command", "instead of a file: the machine needs a reboot while this `COMMAND` exits with 0")
	flags.DurationVar(&f.period, "period", time.Minute, "the time between two checks of the sentinel")
	flags.Var(&f.before, "before", "run this `COMMAND` before the node is drained; with exit code 75, other nodes go first")
	flags.Var(&f.reboot, "reboot", "run this `COMMAND` to reboot the machine once it is empty (default \"systemctl reboot\")")
	flags.Var(&f.verify, "verify", "run this `COMMAND` after the reboot, before the node is restored")
	flags.Uint32Var(&f.retries, "retries", 0, "how many more times to run a command that has failed or was interrupted")
	flags.DurationVar(&f.stepTimeout, "step-timeout", defaultStepTimeout, `how long a command may run, and how long --reboot or --verify may answer "not yet"`)
	f.shutdown.add(flags)
	flags.StringVar(&f.hostRoot, "host-root", "", "in a container: the `DIR` that has the machine's files, in which the sentinel is checked and the commands run")
	flags.StringVar(&f.bootIDFile, "boot-id-file", defaultBootIDFile, "the `FILE` whose text changes at each boot")
	flags.StringVar(&f.http, "http", "", "serve /healthz, /readyz and /metrics on this `HOST:PORT`")
	f.add(flags)
	f.nats.add(flags, natsUsage)
	return cmd
}

func (f *agentFlags) check() error {
	switch {
	case f.period < time.Second/10:
		return exitf(exitUsage, "--period must be at least 100ms")
	case f.stepTimeout <= 0 || f.stepTimeout > 365*24*time.Hour:
		return exitf(exitUsage, "--step-timeout must be more than 0, and at most a year")
	case f.retries > rules.MaxRetries:
		return exitf(exitUsage, "--retries is over the limit of %d", rules.MaxRetries)
	case f.sentinelCommand.value != nil && f.sentinelFile != defaultSentinel:
		return exitf(exitUsage, "give either --sentinel-file or --sentinel-command")
	case f.sentinelCommand.value != nil && strings.TrimSpace(f.sentinelCommand.String()) == "":
		return exitf(exitUsage, "--sentinel-command is empty")
	case !filepath.IsAbs(f.sentinelFile):
		return exitf(exitUsage, "--sentinel-file %q is not an absolute path", f.sentinelFile)
	case f.hostRoot == "":
		return nil
	case f.shutdown.drain:
		return exitf(exitUsage, "--drain-at-shutdown is for a systemd unit, and not for a container with --host-root, which is stopped too late to drain")
	}
	// Without this check, a wrong directory would look like a machine that never needs a reboot.
	if _, err := os.Lstat(filepath.Join(f.hostRoot, "bin")); err != nil {
		return exitf(exitUsage, "--host-root does not have the machine's files: %v", err)
	}
	return nil
}

// steps returns the steps whose commands were given, and the reboot.
func (f *agentFlags) steps() (steps []command.Step, _ error) {
	texts := map[string]*string{"before": f.before.value, "reboot": cmp.Or(f.reboot.value, new("systemctl reboot")), "verify": f.verify.value}
	for _, step := range rollSteps {
		if text := texts[step.Name]; text != nil && strings.TrimSpace(*text) == "" {
			return nil, exitf(exitUsage, "--%s is empty", step.Name)
		} else if text != nil {
			steps = append(steps, command.Step{Spec: step.StepSpec, Text: *text, Timeout: f.stepTimeout, Root: f.hostRoot})
		}
	}
	return steps, nil
}

func readBootID(file string) (string, error) {
	data, err := os.ReadFile(file)
	id := strings.TrimSpace(string(data))
	if err == nil && (id == "" || len(id) > limits.MaxIDBytes) {
		err = fmt.Errorf("%s does not have from 1 to %d bytes of text", file, limits.MaxIDBytes)
	}
	if err != nil {
		return "", exitf(exitUsage, "read the boot id: %v", err)
	}
	return id, nil
}

// config validates the flags, and returns the settings that they describe.
func (f *agentFlags) config(ctx context.Context) (c agent.Config, err error) {
	if err := f.check(); err != nil {
		return c, err
	}
	// A drain that stopped the system jobs would stop an agent that is one of them.
	c = agent.Config{Period: f.period, Retries: f.retries, StepTimeout: f.stepTimeout, IgnoreSystem: os.Getenv("NOMAD_ALLOC_ID") != ""}
	if c.Steps, err = f.steps(); err != nil {
		return c, err
	}
	if c.BootID, err = readBootID(f.bootIDFile); err != nil {
		return c, err
	}
	if f.hostRoot == "" {
		c.Hostname, _ = os.Hostname()
	}
	if c.Node = cmp.Or(f.node, os.Getenv("NODE_NAME")); c.Node == "" && !f.nats.isNode() {
		c.Node, err = f.nats.ownNode(ctx, "")
	}
	c.Sentinel = agent.SentinelFile(f.hostRoot, f.sentinelFile)
	if text := f.sentinelCommand.value; text != nil {
		c.Sentinel = agent.SentinelCommand(command.Step{Spec: core.SentinelStep, Text: *text, Timeout: sentinelTimeout, Root: f.hostRoot}, c.Node)
	}
	return c, err
}

func (f *agentFlags) run(cmd *cobra.Command) (err error) {
	if err := readEnv(cmd.Flags()); err != nil {
		return err
	}
	c, err := f.config(cmd.Context())
	if err != nil {
		return err
	}
	selfDrain, err := f.shutdown.prepare(cmd, f.nats, c.BootID)
	if err != nil {
		return err
	}
	s, registry := &stack{nats: f.nats}, prometheus.NewRegistry()
	if s.log, err = f.logger(cmd.ErrOrStderr()); err != nil {
		return err
	}
	registry.MustRegister(&s.board)
	c.Log, c.Ready, c.Metrics, c.RestoreAtStart = s.log, s.board.Add("agent"), registry, f.shutdown.drain
	ctx := s.begin(cmd.Context())
	defer func() { err = cmp.Or(err, s.stop()) }()
	if f.http != "" {
		mux := http.NewServeMux()
		mux.Handle("/", s.board.Handler())
		mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		url, err := s.serveHTTP(ctx, f.http, mux)
		if err != nil {
			return err
		}
		s.log.Info().Str("url", url).Msg("serving health checks and metrics")
	}
	if c.NATS, err = s.connect("agent"); err != nil {
		return err
	}
	if selfDrain != nil {
		c.ShuttingDown = func() bool { stopping, _ := systemStopping(ctx); return stopping }
	}
	releaseProgramPages()
	end := agent.Run(ctx, c)
	if c.NATS.Close(); selfDrain == nil || end.Rebooting {
		return nil
	}
	return selfDrain.runIfStopping(ctx, s.log, end.Node)
}

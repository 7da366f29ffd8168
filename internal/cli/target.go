package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// target says which ebb a command talks to: a deployed one over NATS, or with
// --cluster one that lives in this process for as long as the command does.
type target struct {
	clusterFlags
	nats    natsFlags
	data    string
	config  string
	timeout time.Duration
	// scratch is a temporary directory that replaces data when no state is to be kept.
	scratch string
	// hosts is set for a command that moves allocs. With --cluster, other commands can use its ebb while it runs.
	hosts bool
	// focus, unless nil, says that the command needs only the work on a few nodes, besides that which the stored state is about.
	focus *driver.Focus
	// readAll turns the focus off, so that the benchmarks can compare.
	readAll bool
	// impatient makes the command give up after searchTime if no deployed ebb has answered.
	impatient bool
	// hasContext is set if the command is meant for the cluster of a kubeconfig's context: it is the kubectl plugin, or has --context or --kubeconfig.
	hasContext bool
}

func (t *target) add(cmd *cobra.Command, timeout time.Duration, timeoutHelp string) {
	flags := cmd.Flags()
	t.nats.role = "operator"
	t.nats.add(flags, natsUsage)
	t.clusterFlags.add(cmd, "run ebb in this process instead of using a deployed one, for this kind of cluster")
	flags.StringVar(&t.data, "data", "", "with --cluster: "+dataUsage)
	flags.StringVar(&t.config, "config", "", "with --cluster: the policy `FILE`, whose limits and steps then apply; --data remembers it")
	flags.DurationVar(&t.timeout, "timeout", timeout, timeoutHelp)
	flags.BoolVar(&t.readAll, "read-all", false, "with --cluster: read the whole cluster, whatever the command needs")
	cmd.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return cmp.Or(t.readDefault(cmd), t.checkSelector(cmd)) }
	t.addCompletion(cmd)
	for _, name := range []string{"sim-nodes", "sim-allocs-per-node", "sim-start-delay", "adopt-cluster", "read-all"} {
		flags.Lookup(name).Hidden = true
	}
}

// focusOn limits what the command reads with --cluster, unless it has a selector, which may choose any node.
func (t *target) focusOn(nodes []string, selector string) {
	if selector == "" && !t.readAll {
		t.focus = &driver.Focus{Names: nodes}
	}
}

const (
	timeoutUsage     = "give up after this long"
	messageUsage     = "the reason for the request, for other operators to see"
	selectorUsage    = "choose the nodes that match this label `SELECTOR`, such as KEY=VALUE"
	requestedByUsage = "`WHO` is asking, as shown in status and events (default: your user and host)"
)

var errTimeout = errors.New("timed out")

// use validates the flags, and calls work with a connection to the target and a context that ends at the timeout.
func (t *target) use(cmd *cobra.Command, work func(context.Context, *connection) error) error {
	if t.timeout < 0 {
		return exitf(exitUsage, "--timeout is negative: %s", t.timeout)
	}
	if t.kind == "" {
		if err := refuseWith(cmd, "a deployed ebb; it is for --cluster", localFlagNames...); err != nil {
			return err
		}
	}
	if err := readEnv(cmd.Flags(), natsFlagNames...); err != nil {
		return err
	}
	t.impatient = !cmd.Flags().Changed("timeout")
	return t.dial(cmd, work)
}

// dial does the same as use, for flags that have already been read and validated.
func (t *target) dial(cmd *cobra.Command, work func(context.Context, *connection) error) (err error) {
	s := &stack{log: zerolog.Nop(), nats: t.nats, adopt: t.adopt}
	c := &connection{screen: newScreen(cmd), targetFlags: targetFlags(cmd), kubectlFlags: givenFlags(cmd, "kubeconfig", "context"), clustered: t.kind != ""}
	ctx := s.begin(cmd.Context())
	defer func() { err = cmp.Or(s.stop(), err) }()
	if t.kind != "" {
		if err := t.startLocal(cmd, s); err != nil {
			return err
		}
	}
	if s.server != nil {
		c.local = &localEbb{connection: c, stack: s, kind: t.kind}
	}
	// A guest's host has the same cluster, unless --data has chosen the host.
	if t.hasContext && (t.kind == "" || t.kind == "kubernetes" && s.hostURL != "" && t.data != "") {
		if work, err = t.onlyInContext(cmd, work); err != nil {
			return err
		}
	}
	start := time.Now()
	if c.nc, err = s.connect(cmd.Name()); err != nil {
		return err
	}
	defer c.nc.Close()

	defer c.background.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	if t.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.timeout, fmt.Errorf("%w after %s", errTimeout, words.Duration(t.timeout)))
		defer cancel()
	}
	if s.server != nil {
		if err := s.supervise(ctx, func(error) {}); err != nil {
			return err
		}
		defer s.awaitGuests(ctx)
		return c.run(ctx, work)
	}
	if s.hostURL != "" {
		endWithHost(c.nc, end)
	}
	if !t.impatient {
		end = nil
	}
	c.search = &search{screen: c.screen, nc: c.nc, found: make(chan struct{})}
	c.background.Go(func() { c.search.run(ctx, start, end) })
	return c.search.explain(ctx, c.run(ctx, work), func() string { return t.withoutDeployed(cmd) })
}

// run opens the client, and calls work.
func (c *connection) run(ctx context.Context, work func(context.Context, *connection) error) error {
	ctx, err := c.open(ctx)
	if err != nil {
		return err
	}
	return work(ctx, c)
}

// targetFlags returns the flags that select this command's ebb. It leaves out logins, and an address of NATS that has one.
func targetFlags(cmd *cobra.Command) string {
	return givenFlags(cmd, "cluster", "data", "kubeconfig", "context", "nats")
}

func givenFlags(cmd *cobra.Command, names ...string) (flags string) {
	for _, name := range names {
		if f := cmd.Flags().Lookup(name); cmd.Flags().Changed(name) && (name != "nats" || !strings.Contains(f.Value.String(), "@")) {
			flags += " " + words.Command("--"+name, f.Value.String())
		}
	}
	return flags
}

// addTargetFlags completes the commands in the blockers' remedies, so that they reach this command's ebb or its cluster.
// risks are the risky options of the blockers' drain.
func (c *connection) addTargetFlags(blockers []*ebbv1.Blocker, risks []string) {
	for _, b := range blockers {
		for _, remedy := range b.WaysOut {
			if strings.HasPrefix(remedy.Command, "kubectl ") {
				remedy.Command += c.kubectlFlags
			}
			if !strings.HasPrefix(remedy.Command, "ebb ") {
				continue
			}
			isDrain := strings.HasPrefix(remedy.Command, "ebb drain ") && remedy.Flags != ""
			invokeRemedy(b, remedy)
			// A second drain cannot use the ebb of the first, though any other command can.
			if c.clustered && isDrain {
				remedy.What += " (Ctrl-C first)"
				remedy.Command += repeatedFlags(remedy, risks)
			}
			remedy.Command += c.targetFlags
		}
	}
}

// repeatedFlags returns the risky flags that a remedy's command must repeat in order to resume a suspended drain.
func repeatedFlags(remedy *ebbv1.WayOut, risks []string) (flags string) {
	if remedy.Flags == "" {
		return ""
	}
	for _, risk := range rules.UnconfirmedRisks(risks, &ebbv1.DrainRequest{Now: remedy.Flags == "--now"}) {
		if flag := explain.FlagName(risk); !strings.Contains(remedy.Flags, flag) {
			flags += " " + flag
		}
	}
	return flags
}

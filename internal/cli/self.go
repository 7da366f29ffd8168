package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/nomad"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// selfDrainGrace is how long after its deadline a self-drain gives up.
	selfDrainGrace = 5 * time.Second
	fallbackPoll   = time.Second
)

type selfFlags struct {
	nats                      natsFlags
	fallback                  clusterFlags
	node, bootID              string
	deadline, within, timeout time.Duration
}

func newSelfDrain() *cobra.Command {
	f := &selfFlags{nats: natsFlags{role: "requester"}}
	cmd := &cobra.Command{
		Use:   "self-drain",
		Short: "Drain this machine as it shuts down",
		Long: `Drain this machine as it shuts down. The command waits for the drain, which skips queues,
limits and windows, but respects disruption budgets. With --within it also skips pauses, and moves
pods that have an emptyDir. The node is --node, or NODE_NAME, or that of a node's login,
or that of the local Nomad agent. After the next boot, 'ebb restore --self' puts it back in service.`,
		Example: `  ebb self-drain --deadline 10m --cluster nomad
  ebb self-drain --within 2m`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.node, "node", "", "this machine's node")
	flags.DurationVar(&f.within, "within", 0, "the time left until the machine is terminated, whether or not the drain has ended")
	f.addOptions(flags, rules.DefaultDeadline)
	f.nats.add(flags, natsUsage)
	return cmd
}

// addOptions adds the flags that an agent's drain at shutdown has too.
func (f *selfFlags) addOptions(flags *pflag.FlagSet, deadline time.Duration) {
	f.fallback.apiRate = defaultAPIRate
	flags.DurationVar(&f.deadline, "deadline", deadline, "how long the drain may take")
	addStopFlags(flags)
	flags.DurationVar(&f.timeout, "timeout", 10*time.Second, "give up if the request cannot be stored in this long")
	flags.Var((*clusterKind)(&f.fallback.kind), "cluster",
		"nomad or kubernetes: the cluster to poll directly if ebb becomes unreachable after the request is stored (default $EBB_CLUSTER)")
	f.fallback.addKubernetes(flags)
}

// ownNode returns the name or id of this machine's node, or nodeOfLogin.
func (f natsFlags) ownNode(ctx context.Context, given string) (string, error) {
	if name := cmp.Or(given, os.Getenv("NODE_NAME")); name != "" {
		return name, nil
	} else if f.isNode() {
		return nodeOfLogin, nil
	}
	agent, err := nomad.FromEnv(rate.NewLimiter(rate.Inf, 1))
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		var id string
		if id, err = agent.LocalNode(ctx); err == nil {
			return id, nil
		}
	}
	return "", exitf(exitUsage, "which node is this? Give --node or NODE_NAME, since the local Nomad agent could not be asked: %v", err)
}

func (f *selfFlags) request(cmd *cobra.Command) (r *ebbv1.DrainRequest, limit time.Duration, err error) {
	r, limit = &ebbv1.DrainRequest{Id: newRequestID(), ShuttingDown: true, Message: "shutting down", RequestedBy: whoAmI()}, f.deadline
	given := cmd.Flags().Changed
	switch {
	case given("within") && (given("deadline") || f.within < 0):
		return nil, 0, exitf(exitUsage, "--within is the time that the machine has left, in place of --deadline")
	case f.timeout <= 0:
		return nil, 0, exitf(exitUsage, "--timeout must be more than 0")
	case given("within"):
		r.TerminatesAt, limit = timestamppb.New(time.Now().Add(f.within)), f.within
	default:
		r.Deadline = durationpb.New(f.deadline)
	}
	if f.bootID != "" {
		r.Meta = map[string]string{rules.BootIDKey: f.bootID}
	}
	if err := cmp.Or(applyOnDeadline(cmd.Flags(), r), applyStopFlags(cmd.Flags(), r)); err != nil {
		return nil, 0, err
	}
	node, err := f.nats.ownNode(cmd.Context(), f.node)
	if r.Nodes = []string{node}; err != nil {
		return nil, 0, err
	}
	return r, limit, checked(r, rules.CheckDrainRequest(r, explain.FlagName))
}

func (f *selfFlags) run(cmd *cobra.Command) error {
	if err := readEnv(cmd.Flags(), natsFlagNames...); err != nil {
		return err
	}
	// The boot id only lets an agent restore the node, so a machine that has none is drained all the same.
	f.bootID, _ = readBootID(defaultBootIDFile)
	return f.drain(cmd)
}

func (f *selfFlags) drain(cmd *cobra.Command) error {
	r, limit, err := f.request(cmd)
	if err != nil {
		return err
	}
	drv, err := f.openFallback(cmd)
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(cmd.Context())
	defer end(nil)
	defer time.AfterFunc(limit+selfDrainGrace, func() { end(exitf(exitNoAnswer, "self-drain exceeded deadline")) }).Stop()
	storeTimer := time.AfterFunc(f.timeout, func() {
		end(fmt.Errorf("%w after %s, with the request not stored", errTimeout, words.Duration(f.timeout)))
	})
	defer storeTimer.Stop()

	cmd.SetContext(ctx)
	stored := false
	err = (&target{nats: f.nats, clusterFlags: clusterFlags{kubernetes: f.fallback.kubernetes}, hasContext: isPlugin()}).dial(cmd, func(ctx context.Context, c *connection) error {
		c.nameOwnNode(r.Nodes)
		before, err := c.lastEvent(ctx)
		if err != nil {
			return err
		}
		answer, err := submit(ctx, c, c.ebb.Drain, r, func() error {
			if stored = true; storeTimer.Stop() && drv != nil {
				c.background.Go(func() { c.fallBack(ctx, drv, f.fallback.kind, r, end) })
			}
			return nil
		})
		if err != nil {
			return err
		}
		return c.follow(ctx, answer, before, nil)
	})
	if exit, ok := errors.AsType[*exitError](err); ok && !stored && exit.code == exitFailed {
		exit.code = exitNoAnswer
	}
	if errors.Is(context.Cause(ctx), errNodeEmpty) {
		return nil
	}
	return err
}

// openFallback returns the cluster to poll when ebb does not answer, or nil. A default that cannot be used must not keep the node from being drained.
func (f *selfFlags) openFallback(cmd *cobra.Command) (driver.Driver, error) {
	if err := f.fallback.readDefault(cmd); err != nil || f.fallback.kind == "" {
		return nil, err
	}
	cluster, err := f.fallback.open()
	if err == nil {
		return driver.Link(cluster).Driver(), nil
	} else if !cmd.Flags().Changed("cluster") {
		newScreen(cmd).note("warning: the cluster will not be polled if ebb becomes unreachable: %v", err)
		err = nil
	}
	return nil, err
}

var errNodeEmpty = errors.New("the cluster says that the node is empty")

// fallBack polls the cluster directly whenever ebb does not answer, and calls end when nothing is left on the node.
func (c *connection) fallBack(ctx context.Context, drv driver.Driver, kind string, r *ebbv1.DrainRequest, end func(error)) {
	for retry.Sleep(ctx, fallbackPoll) {
		if c.try(ctx, func(ctx context.Context) error {
			_, err := c.bus.Status(ctx, &ebbv1.StatusQuery{AnswerOnly: true})
			return err
		}) == nil {
			continue
		}
		left, err := countRemaining(ctx, drv, r)
		switch {
		case err != nil:
			c.wait("ebb is out of reach, and so is the cluster: " + err.Error())
		case left == 0:
			c.result("%s: ebb is out of reach, and %v", r.Nodes[0], errNodeEmpty)
			end(errNodeEmpty)
		default:
			c.wait("ebb is out of reach; the cluster has " + words.Count(left, words.Alloc(kind)) + " left on the node")
		}
	}
}

func countRemaining(ctx context.Context, drv driver.Driver, r *ebbv1.DrainRequest) (int, error) {
	finder, ok := drv.(driver.Finder)
	if !ok {
		return 0, errors.New("this kind of cluster cannot be queried from another process")
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := finder.Find(ctx, r.Nodes[0])
	if err != nil {
		return 0, err
	}
	found, err := drv.Inspect(ctx, node)
	if r.GetIgnoreSystem() {
		found.Exempt += found.System
	}
	// An alloc whose disk or volume is still in use has not finished leaving.
	return len(found.Allocs) - found.Exempt + len(found.Needs), err
}

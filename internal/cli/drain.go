package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

type drainFlags struct {
	target
	deadline, settle                                     time.Duration
	noDeadline, now, update, detach, force, dryRun, json bool
	message, requestedBy, podSelector                    string
	meta                                                 []string
	schedule                                             scheduleFlags
}

func newDrain() *cobra.Command {
	f := &drainFlags{}
	cmd := &cobra.Command{
		Use:   "drain NODE... | -l SELECTOR",
		Short: "Drain nodes, and show the progress until the drains end",
		Long: `Drain nodes, and show the progress until the drains end. Give each node's name, its id or a
unique prefix of its id. If a node already has a drain, the request joins that drain.

Ctrl-C and --timeout end the command, but the drain continues. With --cluster they suspend
the drain, and the same command resumes it.`,
		Example: `  ebb drain client1
  ebb drain client1 client2 --deadline 10m --on-deadline fail -m "kernel patch" --meta ticket=OPS-7
  ebb drain -l pool=gpu --concurrency 5 --one-at-a-time-by zone --hold-until restored --detach
  ebb drain --cluster nomad client1
  ebb drain --cluster kubernetes node-1 --delete-emptydir-data`,
		RunE: action(func(cmd *cobra.Command, nodes []string) error {
			if f.dryRun {
				return f.plan(cmd, nodes)
			}
			request, err := f.request(cmd, nodes)
			if err = cmp.Or(refuseWith(cmd, "a real drain; see --dry-run and 'ebb events --json'", "json"), err); err != nil {
				return err
			}
			return f.use(cmd, func(ctx context.Context, c *connection) error { return c.drain(ctx, request, f.detach) })
		}),
	}
	f.addTo(cmd, "stop showing progress and exit after this long")
	cmd.Flags().Var((*dryRun)(&f.dryRun), "dry-run", "change nothing, and show the plan as 'ebb plan' does")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "true"
	return cmd
}

func (f *drainFlags) addTo(cmd *cobra.Command, timeoutHelp string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.DurationVar(&f.deadline, "deadline", rules.DefaultDeadline, "how long each node's drain may take")
	flags.BoolVar(&f.noDeadline, "no-deadline", false, "let each node's drain take as long as it needs")
	flags.BoolVar(&f.now, "now", false, "skip the queue and stop every alloc in the usual order, ignoring disruption budgets")
	addStopFlags(flags)
	flags.StringVar(&f.podSelector, "pod-selector", "", "move only the pods that match this label `SELECTOR`")
	flags.Bool("ignore-daemonsets", true, "accepted as in kubectl; DaemonSet pods always stay")
	flags.DurationVar(&f.settle, "settle", rules.DefaultSettle, "how long to wait for replacements to be healthy once a node is empty")
	flags.BoolVar(&f.update, "update", false, "if a node already has a drain, replace its options with the flags given here")
	f.schedule.add(flags)
	flags.StringVarP(&f.message, "message", "m", "", messageUsage)
	flags.StringVar(&f.requestedBy, "requested-by", "", "`WHO` is requesting the drain, as shown in status and events (default: your user and host)")
	flags.StringArrayVar(&f.meta, "meta", nil, "`KEY=VALUE` to include in the event that ends the drain; may be repeated")
	flags.BoolVar(&f.detach, "detach", false, "exit once the request is accepted")
	flags.BoolVar(&f.force, "force", false, "")
	flags.Bool("disable-eviction", false, "")
	flags.Lookup("force").Hidden, flags.Lookup("disable-eviction").Hidden = true, true
	completeFlag(cmd, "on-deadline", "force", "fail")
	completeFlag(cmd, "hold-until", "drained", "restored")
	flags.BoolVar(&f.json, "json", false, "print the plan as a PlanReply in protobuf JSON")
	f.add(cmd, 0, timeoutHelp)
}

// request builds the request. It leaves an option unset unless its flag was given,
// because only the options that are set count when the request joins an existing drain.
func (f *drainFlags) request(cmd *cobra.Command, nodes []string) (*ebbv1.DrainRequest, error) {
	switch {
	case f.force:
		return nil, exitf(exitUsage, "--force means opposite things in Nomad and kubectl. For Nomad's, which stops everything at once, use --now; "+
			"kubectl's, which evicts pods that have no controller, is --evict-unmanaged on Kubernetes")
	case cmd.Flags().Changed("disable-eviction"):
		return nil, exitf(exitUsage, "for kubectl's --disable-eviction, use --now, or --on-deadline force to try within the budgets first")
	case f.detach && f.kind != "" && !f.dryRun:
		return nil, exitf(exitUsage, "--detach does not go with --cluster: the drain runs in this process")
	}
	r := &ebbv1.DrainRequest{
		Id: newRequestID(), Nodes: nodes, NoDeadline: f.noDeadline, Now: f.now, Update: f.update,
		Message: f.message, RequestedBy: cmp.Or(f.requestedBy, whoAmI()), Meta: map[string]string{},
	}
	given := cmd.Flags().Changed
	if given("deadline") {
		r.Deadline = durationpb.New(f.deadline)
	}
	if given("settle") {
		r.Settle = durationpb.New(f.settle)
	}
	if given("pod-selector") {
		r.PodSelector = &f.podSelector
	}
	if err := cmp.Or(f.schedule.apply(cmd.Flags(), r), applyStopFlags(cmd.Flags(), r), applyOnDeadline(cmd.Flags(), r)); err != nil {
		return nil, err
	}
	for _, pair := range f.meta {
		key, value, ok := strings.Cut(pair, "=")
		if _, repeated := r.Meta[key]; !ok || repeated {
			return nil, exitf(exitUsage, "--meta %q must be KEY=VALUE, and no key may be repeated", pair)
		}
		r.Meta[key] = value
	}
	return r, checked(r, rules.CheckDrainRequest(r, explain.FlagName))
}

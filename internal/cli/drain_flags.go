package cli

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// drainFlags are the flags of the drain and plan commands.
type drainFlags struct {
	target
	// r receives the flags that need no conversion.
	r                                        ebbv1.DrainRequest
	deadline, settle, spacing, returnTimeout time.Duration
	detach, dryRun, json, ignoreDeployed     bool
	podSelector, holdUntil                   string
	meta                                     []string
	concurrency                              concurrency
}

// concurrency is the value of --concurrency.
type concurrency struct {
	nodes            int
	auto, allowsAuto bool
}

func (c *concurrency) Set(value string) (err error) {
	if c.auto, c.nodes = value == "auto", 0; c.auto && !c.allowsAuto {
		return errors.New("only 'ebb roll' takes auto")
	} else if !c.auto {
		var nodes int64
		nodes, err = strconv.ParseInt(value, 0, 0)
		c.nodes = int(nodes)
	}
	return err
}

func (c *concurrency) String() string { return strconv.Itoa(c.nodes) }

func (*concurrency) Type() string { return "N" }

func (f *drainFlags) addTo(cmd *cobra.Command, timeoutHelp string) {
	flags, r := cmd.Flags(), &f.r
	flags.SortFlags = false
	flags.DurationVar(&f.deadline, "deadline", rules.DefaultDeadline, "how long each node's drain may take")
	flags.BoolVar(&r.NoDeadline, "no-deadline", false, "let each node's drain take as long as it needs")
	flags.BoolVar(&r.Now, "now", false, "skip the queue and stop every pod or allocation in the usual order, ignoring disruption budgets")
	addStopFlags(flags)
	flags.StringVar(&f.podSelector, "pod-selector", "", "move only the pods that match this label `SELECTOR`")
	flags.Bool("ignore-daemonsets", true, "accepted as in kubectl; DaemonSet pods always stay")
	flags.DurationVar(&f.settle, "settle", rules.DefaultSettle, "how long to wait for replacements to be healthy once a node is empty")
	flags.BoolVar(&r.Update, "update", false, "if a node already has a drain, apply the flags given here to its other requests too")

	flags.StringVarP(&r.Selector, "selector", "l", "", selectorUsage)
	f.concurrency.nodes = 1
	flags.Var(&f.concurrency, "concurrency", "how many of these nodes drain at a time")
	flags.DurationVar(&f.spacing, "spacing", 0, "the minimum time between the starts of two drains")
	flags.StringVar(&r.OneAtATimeBy, "one-at-a-time-by", "", "never drain nodes with different values of this `LABEL` at the same time")
	flags.BoolVar(&r.CordonFirst, "cordon-first", false, "cordon all the nodes at the start, so that no work moves twice")
	flags.StringVar(&f.holdUntil, "hold-until", "drained", "when a node frees its --concurrency slot for the next node: drained or restored")
	flags.DurationVar(&f.returnTimeout, "return-timeout", rules.DefaultReturnTimeout,
		"with --hold-until restored: how long to wait for a node to return; a node that takes longer counts as failed")
	r.MaxFailures = flags.Uint32("max-failures", 1, "pause after this many nodes have failed, been forced or not returned; 0 never pauses")

	flags.StringVar(&r.Id, "id", "", "the request's `ID`, for wait, pause, resume and cancel (default: a random one)")
	flags.StringVarP(&r.Message, "message", "m", "", messageUsage)
	flags.StringVar(&r.RequestedBy, "requested-by", "", requestedByUsage)
	flags.StringArrayVar(&f.meta, "meta", nil, "`KEY=VALUE` to include in the event that ends the drain; may be repeated")
	flags.BoolVar(&f.detach, "detach", false, "exit once the request is accepted")
	flags.BoolVar(&f.ignoreDeployed, "ignore-deployed", false, "with --cluster: go ahead although an ebb that is deployed on the cluster has a pause or limits")
	// Only --force=false gets this far. checkSpelling refuses any other use.
	flags.Bool("force", false, "")
	flags.Lookup("force").Hidden = true
	completeFlag(cmd, "on-deadline", "force", "fail")
	completeFlag(cmd, "hold-until", "drained", "restored")
	addJSON(cmd, &f.json, "print the request's events on stdout, one JSON object a line; for a plan, print a PlanReply")
	f.add(cmd, 0, timeoutHelp)
}

// ifGiven returns value if the flag was given, and otherwise nil.
// An option must stay unset without its flag, because only the options that are set count when a request joins an existing drain.
func ifGiven[T any](flags *pflag.FlagSet, name string, value *T) *T {
	if !flags.Changed(name) {
		return nil
	}
	return value
}

// request validates the flags, and returns the request that they describe.
func (f *drainFlags) request(cmd *cobra.Command, nodes []string) (*ebbv1.DrainRequest, error) {
	r, err := f.options(cmd, nodes)
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 && strings.TrimSpace(r.Selector) == "" {
		return nil, exitf(exitUsage, noNodesGiven)
	}
	return r, checked(r, rules.CheckDrainRequest(r, explain.FlagName))
}

// options converts the flags, and leaves it to the rules to check the result.
func (f *drainFlags) options(cmd *cobra.Command, nodes []string) (*ebbv1.DrainRequest, error) {
	flags, r := cmd.Flags(), &f.r
	r.HoldUntil = ebbv1.HoldUntil(ebbv1.HoldUntil_value["HOLD_UNTIL_"+strings.ToUpper(f.holdUntil)])
	switch {
	case f.detach && f.kind != "" && !f.dryRun:
		return nil, exitf(exitUsage, "--detach does not go with --cluster: the drain runs in this process")
	case f.concurrency.nodes < 1 && !f.concurrency.auto:
		return nil, exitf(exitUsage, "--concurrency must be at least 1")
	case r.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_UNSPECIFIED:
		return nil, exitf(exitUsage, "--hold-until %q is neither drained nor restored", f.holdUntil)
	}
	r.Id, r.Nodes, r.RequestedBy = cmp.Or(r.Id, newRequestID()), nodes, cmp.Or(r.RequestedBy, whoAmI())
	r.Concurrency, r.Spacing = uint32(min(f.concurrency.nodes, rules.MaxNodes)), durationpb.New(f.spacing)
	r.Deadline = ifGiven(flags, "deadline", durationpb.New(f.deadline))
	r.Settle = ifGiven(flags, "settle", durationpb.New(f.settle))
	r.ReturnTimeout = ifGiven(flags, "return-timeout", durationpb.New(f.returnTimeout))
	r.PodSelector = ifGiven(flags, "pod-selector", &f.podSelector)
	if err := cmp.Or(applyStopFlags(flags, r), applyOnDeadline(flags, r)); err != nil {
		return nil, err
	}
	r.Meta = map[string]string{}
	for _, pair := range f.meta {
		key, value, ok := strings.Cut(pair, "=")
		if _, repeated := r.Meta[key]; !ok || repeated {
			return nil, exitf(exitUsage, "--meta %q must be KEY=VALUE, and no key may be repeated", pair)
		}
		r.Meta[key] = value
	}
	return r, nil
}

// addStopFlags adds the flags that say which allocs may be stopped, and how. The drain, plan and self-drain commands share them.
func addStopFlags(flags *pflag.FlagSet) {
	flags.String("on-deadline", "", "what to do at the deadline: force or fail (default: force for Nomad nodes given by name, otherwise fail)")
	flags.Bool("ignore-system", false, "leave the allocations of system jobs running")
	flags.Bool("surge", false, "start replacements first for the Deployments whose strategy allows it")
	flags.Bool("no-room-check", false, "move copies even when no node has capacity for their replacements, as a cluster autoscaler needs")
	flags.Bool("stop-batch", false, "stop batch work rather than let it finish")
	flags.Bool("evict-unmanaged", false, "evict pods that have no controller, and will not be replaced")
	flags.Bool("delete-emptydir-data", false, "evict pods that have an emptyDir, whose data is lost")
	flags.Bool("evict-protected", false, "evict pods that have a protecting annotation, such as safe-to-evict=false or do-not-disrupt=true")
	flags.Bool("exclude-from-load-balancers", false, "take the node out of external load balancers until it is uncordoned")
	flags.String("grace-period", "-1", "how long each pod has to exit, in `SECONDS` or as a duration; if negative, the pod's own grace period applies")
}

func applyStopFlags(flags *pflag.FlagSet, r *ebbv1.DrainRequest) error {
	optional := func(name string) *bool {
		value, _ := flags.GetBool(name)
		return ifGiven(flags, name, &value)
	}
	r.StopBatch, r.DeleteEmptydirData = optional("stop-batch"), optional("delete-emptydir-data")
	r.EvictUnmanaged, r.EvictProtected = optional("evict-unmanaged"), optional("evict-protected")
	r.Surge, r.NoRoomCheck, r.IgnoreSystem = optional("surge"), optional("no-room-check"), optional("ignore-system")
	r.ExcludeFromLoadBalancers, _ = flags.GetBool("exclude-from-load-balancers")
	text, _ := flags.GetString("grace-period")
	grace, err := time.ParseDuration(text)
	if _, notSeconds := strconv.Atoi(text); notSeconds == nil {
		grace, err = time.ParseDuration(text + "s")
	}
	if err != nil {
		return exitf(exitUsage, "--grace-period %q is neither seconds nor a duration such as 2m", text)
	}
	if grace >= 0 {
		r.GracePeriod = durationpb.New(grace)
	}
	return nil
}

func applyOnDeadline(flags *pflag.FlagSet, r *ebbv1.DrainRequest) error {
	value, _ := flags.GetString("on-deadline")
	if r.OnDeadline = ebbv1.OnDeadline(ebbv1.OnDeadline_value["ON_DEADLINE_"+strings.ToUpper(value)]); r.OnDeadline == 0 && flags.Changed("on-deadline") {
		return exitf(exitUsage, "--on-deadline %q is neither force nor fail", value)
	}
	return nil
}

package cli

import (
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// addStopFlags adds the flags that say which allocs may be stopped, and how. The drain, plan and self-drain commands share them.
func addStopFlags(flags *pflag.FlagSet) {
	flags.String("on-deadline", "", "what to do at the deadline: force or fail (default: force for Nomad nodes given by name, otherwise fail)")
	flags.Bool("ignore-system", false, "leave system allocs running")
	flags.Bool("surge", false, "start replacements first for the Deployments whose strategy allows it")
	flags.Bool("no-room-check", false, "move copies even when no node has capacity for their replacements, as a cluster autoscaler needs")
	flags.Bool("stop-batch", false, "stop batch work rather than let it finish")
	flags.Bool("evict-unmanaged", false, "evict pods that have no controller, and will not be replaced")
	flags.Bool("delete-emptydir-data", false, "evict pods that have an emptyDir, whose data is lost")
	flags.Bool("evict-protected", false, "evict pods that have a protecting annotation, such as safe-to-evict=false or do-not-disrupt=true")
	flags.Bool("exclude-from-load-balancers", false, "take the node out of external load balancers until it is uncordoned")
	flags.String("grace-period", "-1", "how long each pod has to exit, in `SECONDS` or as a duration; if negative, the pod's own grace period applies")
}

// ifGiven returns the value of a boolean flag, or nil if the flag was not given.
func ifGiven(flags *pflag.FlagSet, name string) *bool {
	if !flags.Changed(name) {
		return nil
	}
	value, _ := flags.GetBool(name)
	return &value
}

func applyStopFlags(flags *pflag.FlagSet, r *ebbv1.DrainRequest) error {
	r.StopBatch, r.DeleteEmptydirData = ifGiven(flags, "stop-batch"), ifGiven(flags, "delete-emptydir-data")
	r.EvictUnmanaged, r.EvictProtected = ifGiven(flags, "evict-unmanaged"), ifGiven(flags, "evict-protected")
	r.Surge, r.NoRoomCheck, r.IgnoreSystem = ifGiven(flags, "surge"), ifGiven(flags, "no-room-check"), ifGiven(flags, "ignore-system")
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

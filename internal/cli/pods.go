package cli

import (
	"strconv"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// podFlags say which allocs may be stopped, and how.
type podFlags struct {
	stopBatch, evictUnmanaged, deleteEmptyDir, evictProtected bool
	surge, noRoomCheck, excludeFromLoadBalancers              bool
	gracePeriod                                               string
}

func (f *podFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&f.surge, "surge", false, "start replacements first for the Deployments whose strategy allows it")
	flags.BoolVar(&f.noRoomCheck, "no-room-check", false, "move copies even when their replacements have nowhere to go, as a cluster autoscaler needs")
	flags.BoolVar(&f.stopBatch, "stop-batch", false, "stop batch work rather than let it finish")
	flags.BoolVar(&f.evictUnmanaged, "evict-unmanaged", false, "evict pods that have no controller, and will not be replaced")
	flags.BoolVar(&f.deleteEmptyDir, "delete-emptydir-data", false, "evict pods that have an emptyDir, whose data is lost")
	flags.BoolVar(&f.evictProtected, "evict-protected", false, "evict pods that have a protecting annotation, such as safe-to-evict=false or do-not-disrupt=true")
	flags.BoolVar(&f.excludeFromLoadBalancers, "exclude-from-load-balancers", false, "take the node out of external load balancers until it is uncordoned")
	flags.StringVar(&f.gracePeriod, "grace-period", "-1", "`SECONDS`, or a duration, for each pod to exit in; if negative, its own")
}

func (f *podFlags) apply(flags *pflag.FlagSet, r *ebbv1.DrainRequest) error {
	ifGiven := func(flag string, value bool) *bool {
		if !flags.Changed(flag) {
			return nil
		}
		return &value
	}
	r.StopBatch, r.DeleteEmptydirData = ifGiven("stop-batch", f.stopBatch), ifGiven("delete-emptydir-data", f.deleteEmptyDir)
	r.EvictUnmanaged, r.EvictProtected = ifGiven("evict-unmanaged", f.evictUnmanaged), ifGiven("evict-protected", f.evictProtected)
	r.Surge, r.NoRoomCheck = ifGiven("surge", f.surge), ifGiven("no-room-check", f.noRoomCheck)
	r.ExcludeFromLoadBalancers = f.excludeFromLoadBalancers
	grace, err := time.ParseDuration(f.gracePeriod)
	if _, notSeconds := strconv.Atoi(f.gracePeriod); notSeconds == nil {
		grace, err = time.ParseDuration(f.gracePeriod + "s")
	}
	if err != nil {
		return exitf(exitUsage, "--grace-period %q is neither seconds nor a duration such as 2m", f.gracePeriod)
	}
	if grace >= 0 {
		r.GracePeriod = durationpb.New(grace)
	}
	return nil
}

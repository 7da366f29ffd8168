package cli

import (
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// scheduleFlags say which nodes a request has, and how they take turns.
type scheduleFlags struct {
	id, selector, zoneLabel, holdUntil string
	concurrency                        int
	maxFailures                        uint32
	spacing, returnTimeout             time.Duration
	cordonFirst                        bool
}

func (f *scheduleFlags) add(flags *pflag.FlagSet) {
	flags.StringVarP(&f.selector, "selector", "l", "", "in place of names: drain the nodes that match this label `SELECTOR`")
	flags.IntVar(&f.concurrency, "concurrency", 1, "how many of these nodes drain at a time")
	flags.DurationVar(&f.spacing, "spacing", 0, "the least time between their starts")
	flags.StringVar(&f.zoneLabel, "one-at-a-time-by", "", "never drain nodes with different values of this `LABEL` at the same time")
	flags.BoolVar(&f.cordonFirst, "cordon-first", false, "cordon all the nodes at the outset, so that each alloc moves once")
	flags.StringVar(&f.holdUntil, "hold-until", "drained", "when a node gives its place to the next: drained, or restored")
	flags.DurationVar(&f.returnTimeout, "return-timeout", rules.DefaultReturnTimeout, "how long a node that is held until restored has to be back")
	flags.Uint32Var(&f.maxFailures, "max-failures", 1, "pause after this many nodes have failed, been forced or not come back; 0 for never")
	flags.StringVar(&f.id, "id", "", "the request's `ID`, for pause, resume and cancel (default: a random one)")
}

func (f *scheduleFlags) apply(flags *pflag.FlagSet, r *ebbv1.DrainRequest) error {
	hold := ebbv1.HoldUntil(ebbv1.HoldUntil_value["HOLD_UNTIL_"+strings.ToUpper(f.holdUntil)])
	switch {
	case f.concurrency < 1:
		return exitf(exitUsage, "--concurrency must be at least 1")
	case hold == ebbv1.HoldUntil_HOLD_UNTIL_UNSPECIFIED:
		return exitf(exitUsage, "--hold-until %q is neither drained nor restored", f.holdUntil)
	case len(r.Nodes) == 0 && strings.TrimSpace(f.selector) == "":
		return exitf(exitUsage, "name at least one node, or give a selector with -l")
	}
	r.Selector, r.OneAtATimeBy, r.CordonFirst, r.HoldUntil = f.selector, f.zoneLabel, f.cordonFirst, hold
	r.Concurrency, r.MaxFailures, r.Spacing = uint32(min(f.concurrency, rules.MaxNodes)), &f.maxFailures, durationpb.New(f.spacing)
	if flags.Changed("return-timeout") {
		r.ReturnTimeout = durationpb.New(f.returnTimeout)
	}
	if f.id != "" {
		r.Id = f.id
	}
	return nil
}

package cli

import (
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// scheduleFlags say which nodes a request selects, and when each of them may start.
type scheduleFlags struct {
	id, selector, zoneLabel, holdUntil string
	concurrency                        int
	maxFailures                        uint32
	spacing, returnTimeout             time.Duration
	cordonFirst                        bool
}

func (f *scheduleFlags) add(flags *pflag.FlagSet) {
	flags.StringVarP(&f.selector, "selector", "l", "", "drain the nodes that match this label `SELECTOR`, instead of naming them")
	flags.IntVar(&f.concurrency, "concurrency", 1, "how many of these nodes drain at a time")
	flags.DurationVar(&f.spacing, "spacing", 0, "the minimum time between the starts of two nodes' drains")
	flags.StringVar(&f.zoneLabel, "one-at-a-time-by", "", "never drain nodes with different values of this `LABEL` at the same time")
	flags.BoolVar(&f.cordonFirst, "cordon-first", false, "cordon all the nodes at the start, so that each alloc moves once")
	flags.StringVar(&f.holdUntil, "hold-until", "drained", "when a node frees its --concurrency slot for the next node: drained or restored")
	flags.DurationVar(&f.returnTimeout, "return-timeout", rules.DefaultReturnTimeout, "with --hold-until restored: how long to wait for a node to return; a node that takes longer counts as failed")
	flags.Uint32Var(&f.maxFailures, "max-failures", 1, "pause after this many nodes have failed, been forced or not returned; 0 never pauses")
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

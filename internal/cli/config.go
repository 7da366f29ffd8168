package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newConfig() *cobra.Command {
	const example = "  ebb config check policy.yaml"
	cmd := &cobra.Command{Use: "config", Short: "Work with the policy file", Example: example, Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(&cobra.Command{
		Use: "check FILE", Short: "Validate a policy file, and describe the policy", Example: example, Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			contents, err := config.Load(args[0])
			if err == nil {
				s := newScreen(cmd)
				describePolicy(s, contents.Policy)
				describeSteps(s, contents)
				describeTargets(s, contents.Notify)
			}
			return usageError(err)
		}),
	})
	return cmd
}

func describePolicy(s *screen, p *ebbv1.Policy) {
	share := func(share *ebbv1.Share) string {
		if share.Percent {
			return fmt.Sprintf("%d%% of the nodes", share.Amount)
		}
		return words.Count(share.Amount, "node")
	}
	if s.result("the policy is valid"); proto.Size(p) == 0 {
		s.result("it has no limits and no triggers")
	}
	if p.MaxDraining != nil {
		s.result("at most %s draining at a time", share(p.MaxDraining))
	}
	if p.Spacing != nil {
		s.result("starts at least %s apart", words.Duration(p.Spacing.AsDuration()))
	}
	if p.NoRoomCheck {
		s.result("copies move whether or not there is capacity for their replacements")
	}
	if p.ExcludeFromLoadBalancers {
		s.result("draining nodes are excluded from external load balancers")
	}
	if p.Protection != nil && len(p.Protection.Annotations) == 0 {
		s.result("no annotation protects a pod")
	}
	for _, annotation := range p.GetProtection().GetAnnotations() {
		s.result("the annotation %s protects a pod", annotation)
	}
	for _, w := range p.Windows {
		days := "every day"
		for i, day := range w.Days {
			if i == 0 {
				days = "on"
			}
			days += " " + time.Weekday(day).String()[:3]
		}
		s.result("a window %s from %02d:%02d to %02d:%02d, %s", days, w.From/60, w.From%60, w.To/60, w.To%60, cmp.Or(w.Timezone, "UTC"))
	}
	describeReboots(s, p.Reboots)
	for _, t := range p.Triggers {
		kind := "a trigger"
		if t.DryRun {
			kind = "a dry run"
		}
		s.result("%s for %s, after %s: %s apart, at most %s cordoned, deadline %s, %s", kind, state.TriggerName(t), words.Duration(t.Lasted.AsDuration()),
			words.Duration(t.Spacing.AsDuration()), share(t.MaxCordoned), words.Duration(t.Deadline.AsDuration()), words.Count(t.Retries, "retry"))
		if t.Tag != nil {
			removal := "withdraws the request, and lifts the trigger's cordon"
			if t.NoWithdraw {
				removal = "changes nothing"
			}
			s.result("  it fires only on %s; removing the %s %s", rules.ClusterFor(t.Tag.Kind), words.Enum(t.Tag.Kind), removal)
		}
	}
}

// describeSteps also warns of what a step lacks on this machine. That is not an error, since the step runner may run elsewhere.
func describeSteps(s *screen, c config.Contents) {
	for i, step := range c.Steps {
		stored, scope := c.Policy.Steps[i], ""
		if stored.Selector != "" {
			scope = " on nodes with " + stored.Selector
		}
		if step.At == ebbv1.StepPoint_STEP_POINT_MOVE {
			scope += ", for workloads with ebb.before-move: " + step.Name
		}
		s.result("the step %s at %s%s: %s, timeout %s, %s", step.Name, words.Enum(step.At), scope, step.Action, words.Duration(step.Timeout), words.Count(stored.Retries, "retry"))
		if err := step.Action.Check(); err != nil {
			s.note("warning: the step %s could not run on this machine: %v", step.Name, err)
		}
	}
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"

	"github.com/ebb/ebb/internal/command"
)

const defaultStepTimeout = 30 * time.Minute

// rollSteps lists the steps of the roll command in order. Each has a flag with its name.
var rollSteps = []struct {
	*ebbv1.StepSpec
	usage string
}{
	{&ebbv1.StepSpec{Name: "only-if", Point: ebbv1.StepPoint_STEP_POINT_START, Skips: true}, "skip the node if this `COMMAND` fails with a code below 126"},
	{&ebbv1.StepSpec{Name: "before", Point: ebbv1.StepPoint_STEP_POINT_START}, "run this `COMMAND` before the node is drained"},
	{&ebbv1.StepSpec{Name: "exec", Point: ebbv1.StepPoint_STEP_POINT_EMPTY}, "run this `COMMAND` once the node is empty"},
	{&ebbv1.StepSpec{Name: "reboot", Point: ebbv1.StepPoint_STEP_POINT_EMPTY, Reboots: true}, "then run this `COMMAND`, and wait until the node has restarted"},
	{&ebbv1.StepSpec{Name: "verify", Point: ebbv1.StepPoint_STEP_POINT_RETURNED}, "run this `COMMAND` when the node is back, before it is restored"},
}

// rollFlags are the flags of the roll command.
type rollFlags struct {
	drainFlags
	all, noSteering, showOutput, retryFailed bool
	retries                                  uint32
	stepTimeout, stepTime                    time.Duration
}

func (f *rollFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.all, "all", false, "roll every node that is up")
	for _, step := range rollSteps {
		flags.Var(new(onceString), step.Name, step.usage)
	}
	flags.Uint32Var(&f.retries, "retries", 0, "how many more times to run a command that has failed or was interrupted")
	flags.DurationVar(&f.stepTimeout, "step-timeout", defaultStepTimeout, `how long a command may run, and how long it may answer "not yet"`)
	flags.BoolVar(&f.retryFailed, "retry-failed", false, "if the roll has failed nodes, try them again from the step that failed")
	flags.BoolVar(&f.showOutput, "show-output", false, "print the commands' output as it comes, and not only the end of a failed one's")
	flags.BoolVar(&f.noSteering, "no-steering", false, "do not taint or cordon the nodes whose turn is still to come; work may then move more than once")
	flags.DurationVar(&f.stepTime, "step-time", 0, "how long the commands and the reboot take on one node, for the estimate of the time")
	f.concurrency.allowsAuto = true
	f.drainFlags.addTo(cmd, "start no other step after this long, and exit when the running ones have ended")
	addDryRun(cmd, &f.dryRun, "change nothing and run no command; show the order, the waves, what would block and the time")
	for name, usage := range map[string]string{
		"concurrency":    "how many nodes are out of service at a time, or auto for as many as budgets and capacity allow",
		"on-deadline":    "what to do at a drain's deadline: force or fail (default fail)",
		"return-timeout": "how long to wait for a node to restart, and then to take work again",
		"max-failures":   "start no other node after this many have failed or been forced; 0 for no limit",
		"update":         "with the --id of a roll and no command: apply the flags given here to its drains of the named nodes, and exit",
		"now":            "with --update: force those drains, ignoring disruption budgets",
		"id":             "the roll's `ID`; the same command with the same id carries on (default: a random one)",
	} {
		flags.Lookup(name).Usage = usage
	}
	flags.Lookup("settle").DefValue = "0"
	// These are refused with the reason.
	for _, name := range []string{"cordon-first", "hold-until", "pod-selector", "detach"} {
		flags.Lookup(name).Hidden = true
	}
}

// onceString is a flag that may be given only once. A second command must not silently replace the first.
type onceString struct{ value *string }

func (s *onceString) Set(value string) error {
	if s.value != nil {
		return errors.New("the flag is given twice; join the commands with &&")
	}
	s.value = &value
	return nil
}

func (s *onceString) String() string { return *cmp.Or(s.value, new("")) }

func (*onceString) Type() string { return "string" }

func givesSteps(cmd *cobra.Command) bool {
	for _, step := range rollSteps {
		if cmd.Flags().Changed(step.Name) {
			return true
		}
	}
	return false
}

// steps returns the steps whose flags were given.
func (f *rollFlags) steps(cmd *cobra.Command) (steps []command.Step, _ error) {
	for _, step := range rollSteps {
		flag := cmd.Flags().Lookup(step.Name)
		if text := flag.Value.String(); flag.Changed && strings.TrimSpace(text) == "" {
			return nil, exitf(exitUsage, "--%s is empty", step.Name)
		} else if flag.Changed {
			steps = append(steps, command.Step{Spec: step.StepSpec, Text: text, Timeout: f.stepTimeout})
		}
	}
	if len(steps) == 0 && !f.dryRun {
		return nil, exitf(exitUsage, "give a command to run on each node, such as --exec or --reboot; to only empty nodes, use 'ebb drain'")
	}
	return steps, nil
}

// job validates the flags, and returns the roll that they describe.
func (f *rollFlags) job(cmd *cobra.Command, nodes []string) (*rollJob, error) {
	switch {
	case f.detach:
		return nil, exitf(exitUsage, "--detach does not go with a roll, whose commands run in this process")
	case f.stepTimeout <= 0:
		return nil, exitf(exitUsage, "--step-timeout must be more than 0")
	case f.retryFailed && !cmd.Flags().Changed("id"):
		return nil, exitf(exitUsage, "--retry-failed needs the --id of the roll that has failed")
	case cmd.Flags().Changed("id") && f.r.Id == "":
		return nil, exitf(exitUsage, "--id is empty")
	}
	drain, err := f.options(cmd, nodes)
	if err != nil {
		return nil, err
	}
	// A roll that carries on takes this command's flags in any case.
	mustExist := drain.Update
	drain.Update = false
	if drain.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_RESTORED || !cmd.Flags().Changed("hold-until") {
		drain.HoldUntil = ebbv1.HoldUntil_HOLD_UNTIL_UNSPECIFIED
	}
	r := &ebbv1.RollRequest{Id: drain.Id, Drain: drain, All: f.all, AutoConcurrency: f.concurrency.auto, NoSteering: f.noSteering, StepTime: durationpb.New(f.stepTime)}
	limits := &ebbv1.RunnerReport{RunnerId: "this", Retries: f.retries, StepTimeout: durationpb.New(f.stepTimeout)}
	if err := checked(r, cmp.Or(rules.CheckRollRequest(r, explain.FlagName), rules.CheckRunnerReport(limits))); err != nil {
		return nil, err
	}
	steps, err := f.steps(cmd)
	for _, step := range steps {
		r.Steps = append(r.Steps, step.Spec)
	}
	run := func(ctx context.Context, grant *ebbv1.StepGrant, show func(string)) *ebbv1.StepResult {
		return steps[slices.IndexFunc(steps, func(s command.Step) bool { return s.Spec.Name == grant.Run.Step })].Run(ctx, r.Id, grant, show)
	}
	return &rollJob{request: r, retries: f.retries, timeout: f.stepTimeout, run: run, showOutput: f.showOutput, retryFailed: f.retryFailed, mustExist: mustExist}, err
}

package rules

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// MaxRollConcurrency keeps the nodes that are under way within one reply to a runner.
	MaxRollConcurrency = 200
	// MaxRetries is the most retries that a runner may ask for.
	MaxRetries = 100
	maxSteps   = 8
)

var stepName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,31}$`)

// CheckRollRequest returns what makes a roll invalid on any cluster. spell gives a field's name as the sender knows it.
func CheckRollRequest(r *ebbv1.RollRequest, spell func(field string) string) error {
	if r.UpdateOf != "" {
		return checkRollUpdate(r, spell)
	}
	d := proto.CloneOf(cmp.Or(r.Drain, &ebbv1.DrainRequest{}))
	chooses := len(d.Nodes) > 0 || strings.TrimSpace(d.Selector) != ""
	refuse := func(field, why string) error { return fmt.Errorf("%s does not go with a roll, %s", spell(field), why) }
	switch {
	case r.Id == state.AgentRollID:
		return fmt.Errorf("the id %s belongs to the reboots that agents ask for; choose another", r.Id)
	case r.All == chooses:
		return fmt.Errorf("say what to roll with exactly one of: nodes, %s, %s", spell("selector"), spell("all"))
	case d.Now || IsShutdown(d):
		return refuse("now", "which keeps to its limits and budgets")
	case d.Update:
		return refuse("update", "which waits until other drains of a node have ended")
	case d.CordonFirst:
		return refuse("cordon_first", "which steers replacements to finished nodes by itself")
	case d.HoldUntil == ebbv1.HoldUntil_HOLD_UNTIL_DRAINED:
		return refuse("hold_until", "in which a node keeps its slot until it is restored")
	case d.GetPodSelector() != "":
		return refuse("pod_selector", "whose steps need an empty node")
	case d.Concurrency > MaxRollConcurrency:
		return fmt.Errorf("a roll takes at most %d nodes at a time", MaxRollConcurrency)
	case r.AutoConcurrency && d.Concurrency > 0:
		return fmt.Errorf("%s and %s contradict each other", spell("auto_concurrency"), spell("concurrency"))
	}
	if d.Id, d.HoldUntil = r.Id, ebbv1.HoldUntil_HOLD_UNTIL_RESTORED; r.All {
		d.Nodes = []string{"all"}
	}
	return cmp.Or(CheckDrainRequest(d, spell), checkSteps(r.Steps), checkDuration(spell("step_time"), r.StepTime))
}

func checkSteps(steps []*ebbv1.StepSpec) error {
	if len(steps) > maxSteps {
		return fmt.Errorf("the roll has %d steps, and the limit is %d", len(steps), maxSteps)
	}
	for i, step := range steps {
		_, known := ebbv1.StepPoint_name[int32(step.Point)]
		switch name := words.Clip(step.Name, 100); {
		case !stepName.MatchString(step.Name):
			return fmt.Errorf("the step name %q must be up to 32 lower-case letters, digits and dashes, and begin with a letter", name)
		case slices.ContainsFunc(steps[:i], func(other *ebbv1.StepSpec) bool { return other.Name == step.Name }):
			return fmt.Errorf("two steps have the name %s", name)
		case !known || step.Point == ebbv1.StepPoint_STEP_POINT_UNSPECIFIED:
			return fmt.Errorf("the point of the step %s is not start, empty or returned", name)
		case i > 0 && step.Point < steps[i-1].Point:
			return fmt.Errorf("the step %s is listed after a step that would run later", name)
		case step.Skips && step.Point != ebbv1.StepPoint_STEP_POINT_START:
			return fmt.Errorf("the step %s can skip a node only at the start", name)
		case step.Reboots && (step.Point != ebbv1.StepPoint_STEP_POINT_EMPTY || i+1 < len(steps) && steps[i+1].Point == step.Point):
			return fmt.Errorf("the step %s reboots, and so must be the last at the point empty", name)
		}
	}
	return nil
}

// RollDrain returns the nodes, limits and drain options of a valid roll, with the defaults in which a roll differs from a drain.
func RollDrain(r *ebbv1.RollRequest) *ebbv1.DrainRequest {
	d := proto.CloneOf(cmp.Or(r.Drain, &ebbv1.DrainRequest{}))
	d.Id, d.HoldUntil = r.Id, ebbv1.HoldUntil_HOLD_UNTIL_UNSPECIFIED
	d.OnDeadline, d.ReturnTimeout = cmp.Or(d.OnDeadline, ebbv1.OnDeadline_ON_DEADLINE_FAIL), cmp.Or(d.ReturnTimeout, durationpb.New(DefaultReturnTimeout))
	// An empty node serves nothing, so its steps need not wait for the replacements. The budgets still hold the next node's stops.
	d.Settle = cmp.Or(d.Settle, durationpb.New(0))
	return d
}

// CheckRunnerReport returns what makes a runner's report invalid.
func CheckRunnerReport(r *ebbv1.RunnerReport) error {
	switch {
	case r.RunnerId == "":
		return errors.New("the report has no runner_id")
	case r.Retries > MaxRetries:
		return fmt.Errorf("retries is over the limit of %d", MaxRetries)
	case len(r.Claims)+len(r.Results) > 2*MaxRollConcurrency:
		return errors.New("the report has more claims and results than a roll can have")
	default:
		return cmp.Or(checkID(r.RunnerId), checkSize("runner_name", len(r.RunnerName), limits.MaxIDBytes), checkDuration("step_timeout", r.StepTimeout))
	}
}

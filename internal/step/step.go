// Package step runs the steps of the policy: commands, HTTP calls and Prometheus queries.
// A step's definition never leaves the process that has read it, and no result quotes a command, a URL or a secret.
package step

import (
	"context"
	"errors"
	"time"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A Step is the part of a step of the policy that its runner needs.
type Step struct {
	Name string
	At   ebbv1.StepPoint
	// Timeout limits one run.
	Timeout time.Duration
	Action  Action
}

// An Action is what a step does: a Command, an HTTP or a Prometheus.
type Action interface {
	// Check returns the first thing that a run needs and this process lacks, such as a secret. It runs nothing, and calls nobody.
	Check() error
	// String says what kind of action this is, and shows nothing that could be secret.
	String() string
	run(ctx context.Context, s Step, grant *ebbv1.StepGrant) *ebbv1.StepResult
}

// Spec returns the step's name and point.
func (s Step) Spec() *ebbv1.StepSpec { return &ebbv1.StepSpec{Name: s.Name, Point: s.At} }

// Run runs the step for one claim, and ends it early when ctx ends.
func (s Step) Run(ctx context.Context, grant *ebbv1.StepGrant) *ebbv1.StepResult {
	limited, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	result := s.Action.run(limited, s, grant)
	if result.Run = grant.Run; errors.Is(ctx.Err(), context.Canceled) && result.Outcome != ebbv1.StepOutcome_STEP_OUTCOME_DONE {
		result.Outcome, result.Message = ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN, "was interrupted"
	}
	return result
}

func done() *ebbv1.StepResult {
	return &ebbv1.StepResult{Outcome: ebbv1.StepOutcome_STEP_OUTCOME_DONE}
}

func notYet(message string) *ebbv1.StepResult {
	return &ebbv1.StepResult{Outcome: ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET, Message: message}
}

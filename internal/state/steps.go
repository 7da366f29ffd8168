package state

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxSteps keeps the gates that are written at once for one node within a commit.
const maxSteps = 32

// Step is a step of the policy with its selector parsed.
type Step struct {
	*ebbv1.PolicyStep
	selector labels.Selector
}

// addStep compiles a step. One whose selector is invalid applies to all nodes, since leaving it out would open its gates.
func (p *Policy) addStep(step *ebbv1.PolicyStep) error {
	name, point := step.Spec.GetName(), step.Spec.GetPoint()
	selector, err := ParseSelector(step.Selector)
	switch {
	case name == "" || point < ebbv1.StepPoint_STEP_POINT_START || point > ebbv1.StepPoint_STEP_POINT_RETURNED:
		return fmt.Errorf("the step %q needs a name and a point", name)
	case p.StepNamed(name) != nil:
		return fmt.Errorf("there are two steps named %s", name)
	case len(p.steps) == maxSteps:
		return fmt.Errorf("there are more than %d steps", maxSteps)
	case err != nil:
		selector = labels.Everything()
	}
	p.steps = append(p.steps, &Step{step, selector})
	return err
}

// Covers reports whether the step's selector matches a node.
func (s *Step) Covers(node *ebbv1.Node) bool { return s.selector.Matches(labels.Set(node.GetLabels())) }

// StepNamed returns the step with this name, or nil.
func (p *Policy) StepNamed(name string) *Step {
	for _, step := range p.steps {
		if step.Spec.Name == name {
			return step
		}
	}
	return nil
}

// Step returns the step with this name if it is at this point, or nil.
func (p *Policy) Step(name string, point ebbv1.StepPoint) *Step {
	if step := p.StepNamed(name); step != nil && step.Spec.Point == point {
		return step
	}
	return nil
}

// StepsAt returns the steps of a point that apply to a node, in order.
func (p *Policy) StepsAt(point ebbv1.StepPoint, node *ebbv1.Node) (steps []*Step) {
	for _, step := range p.steps {
		if step.Spec.Point == point && step.Covers(node) {
			steps = append(steps, step)
		}
	}
	return steps
}

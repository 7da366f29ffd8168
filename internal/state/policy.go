package state

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Policy is a stored policy, made ready for use. The zero Policy has no limits.
type Policy struct {
	*ebbv1.Policy
	windows          []window
	CompiledTriggers []*Trigger
}

// Trigger is a trigger, made ready for use.
type Trigger struct {
	*ebbv1.Trigger
	// Name is its condition and selector, which tell it from any other.
	Name     string
	selector labels.Selector
}

// CompilePolicy makes p ready for use. With an error, it leaves out what is wrong.
func CompilePolicy(p *ebbv1.Policy) (*Policy, error) {
	policy := &Policy{Policy: p}
	var errs []error
	for _, w := range p.GetWindows() {
		zone, err := time.LoadLocation(w.Timezone)
		errs = append(errs, err)
		// A window that cannot be read must not pass for no windows at all.
		policy.windows = append(policy.windows, window{w, cmp.Or(zone, time.UTC)})
	}
	for _, t := range p.GetTriggers() {
		selector, err := ParseSelector(t.Selector)
		name := TriggerName(t)
		if err == nil && policy.TriggerNamed(name) != nil {
			err = fmt.Errorf("there are two triggers for %s", name)
		}
		if errs = append(errs, err); err == nil {
			policy.CompiledTriggers = append(policy.CompiledTriggers, &Trigger{t, name, selector})
		}
	}
	return policy, errors.Join(errs...)
}

// TriggerName is a trigger's condition and selector. Its other settings can change, and it is still the same.
func TriggerName(t *ebbv1.Trigger) string {
	name := t.ConditionType + "=" + t.ConditionStatus
	if t.Selector != "" {
		name += " on " + t.Selector
	}
	return name
}

func (p *Policy) TriggerNamed(name string) *Trigger {
	for _, t := range p.CompiledTriggers {
		if t.Name == name {
			return t
		}
	}
	return nil
}

const triggerPrefix = "trigger:"

// ScheduleOf is the id of a request's schedule.
func ScheduleOf(requestID string) string { return "request:" + requestID }

// ScheduleID is the id of the schedule that all its drains share.
func (t *Trigger) ScheduleID() string { return triggerPrefix + t.Name }

// TriggerOf is the trigger that has this schedule, or nil.
func (p *Policy) TriggerOf(scheduleID string) *Trigger {
	if name, ok := strings.CutPrefix(scheduleID, triggerPrefix); ok {
		return p.TriggerNamed(name)
	}
	return nil
}

// ShareOf is how many nodes a share of total is.
func ShareOf(share *ebbv1.Share, total int) int {
	if share.GetPercent() {
		return max(total*int(share.Amount)/100, 1)
	}
	return max(int(share.GetAmount()), 1)
}

// ParseSelector reads a label selector from outside.
func ParseSelector(text string) (labels.Selector, error) {
	// Kubernetes's parser stops at a NUL, and what comes before one matches more than was meant.
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("it has a NUL character")
	}
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, errors.New(words.Clip(err.Error(), 1024))
	}
	return selector, nil
}

// Covers reports whether the trigger's selector matches a node.
func (t *Trigger) Covers(node *ebbv1.Node) bool { return t.selector.Matches(labels.Set(node.Labels)) }

func (t *Trigger) ConditionOn(node *ebbv1.Node) *ebbv1.Condition {
	for _, c := range node.Conditions {
		if c.Type == t.ConditionType && strings.EqualFold(c.Status, t.ConditionStatus) && t.Covers(node) {
			return c
		}
	}
	return nil
}

package state

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // The image of ebb has no zone files.

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Policy is a stored policy with its time zones and selectors parsed. The zero Policy has no limits.
type Policy struct {
	*ebbv1.Policy
	windows          Windows
	steps            []*Step
	CompiledTriggers []*Trigger
}

// Trigger is a trigger with its selector parsed.
type Trigger struct {
	*ebbv1.Trigger
	// Name consists of the trigger's condition or tag and its selector, and is unique.
	Name     string
	selector labels.Selector
}

// CompilePolicy parses a policy. With an error it still returns a policy, which leaves out the invalid parts.
func CompilePolicy(p *ebbv1.Policy) (*Policy, error) {
	policy := &Policy{Policy: p}
	var errs []error
	for _, w := range p.GetWindows() {
		zone, err := time.LoadLocation(w.Timezone)
		errs = append(errs, err)
		// A window with an unknown time zone is kept, because a policy without windows would allow any time.
		policy.windows = append(policy.windows, window{w, cmp.Or(zone, time.UTC)})
	}
	for _, t := range p.GetTriggers() {
		selector, err := ParseSelector(t.Selector)
		name := TriggerName(t)
		if err == nil && policy.TriggerNamed(name) != nil {
			err = fmt.Errorf("there are two triggers for %s", name)
		}
		if err == nil && t.Tag != nil && (t.ConditionType != "" || t.Tag.Kind == ebbv1.TagKind_TAG_KIND_UNSPECIFIED || t.Tag.Key == "") {
			err = fmt.Errorf("the trigger for %s needs a tag with a kind and a key, and no condition", name)
		}
		if errs = append(errs, err); err == nil {
			policy.CompiledTriggers = append(policy.CompiledTriggers, &Trigger{t, name, selector})
		}
	}
	for _, step := range p.GetSteps() {
		errs = append(errs, policy.addStep(step))
	}
	return policy, errors.Join(errs...)
}

// TriggerName returns a trigger's condition or tag, and its selector. A trigger keeps its identity when its other settings change.
func TriggerName(t *ebbv1.Trigger) string {
	name := t.ConditionType + "=" + t.ConditionStatus
	if t.Tag != nil {
		name = patternText(t.Tag)
	}
	if t.Selector != "" {
		name += " on " + t.Selector
	}
	return name
}

// TriggerNamed returns the trigger with this name, or nil.
func (p *Policy) TriggerNamed(name string) *Trigger {
	for _, t := range p.CompiledTriggers {
		if t.Name == name {
			return t
		}
	}
	return nil
}

const triggerPrefix = "trigger:"

// ScheduleOf returns the id of a request's schedule.
func ScheduleOf(requestID string) string { return "request:" + requestID }

// ScheduleID returns the id of the schedule that all of the trigger's drains share.
func (t *Trigger) ScheduleID() string { return triggerPrefix + t.Name }

// TriggerOf returns the trigger that has this schedule, or nil.
func (p *Policy) TriggerOf(scheduleID string) *Trigger {
	if name, ok := strings.CutPrefix(scheduleID, triggerPrefix); ok {
		return p.TriggerNamed(name)
	}
	return nil
}

// ShareOf returns a count or a percentage of total as a number of nodes, which is at least 1.
func ShareOf(share *ebbv1.Share, total int) int {
	if share.GetPercent() {
		return max(total*int(share.Amount)/100, 1)
	}
	return max(int(share.GetAmount()), 1)
}

// ParseSelector parses a label selector that a user has given.
func ParseSelector(text string) (labels.Selector, error) {
	// Kubernetes's parser stops at a NUL, and the part before it would match more than was meant.
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("it has a NUL character")
	}
	selector, err := labels.Parse(text)
	if err != nil {
		// The rest is a list of examples and a regular expression.
		cause, _, _ := strings.Cut(err.Error(), " (e.g. ")
		return nil, errors.New(words.Clip(cause, 1024))
	}
	return selector, nil
}

// Covers reports whether the trigger's selector matches a node.
func (t *Trigger) Covers(node *ebbv1.Node) bool { return t.selector.Matches(labels.Set(node.Labels)) }

// Since returns the time since which a node has had the trigger's condition or tag. It returns false if the node does not have it.
func (t *Trigger) Since(node *ebbv1.Node) (time.Time, bool) {
	if t.Tag != nil {
		tag := t.TagOn(node)
		return tag.GetSince().AsTime(), tag != nil
	}
	for _, c := range node.Conditions {
		if c.Type == t.ConditionType && strings.EqualFold(c.Status, t.ConditionStatus) && t.Covers(node) {
			return c.Since.AsTime(), true
		}
	}
	return time.Time{}, false
}

// DroppedLimits returns the keys of the policy file that limit drains in one policy, and are missing from the next.
func DroppedLimits(from, to *ebbv1.Policy) (keys []string) {
	for _, limit := range []struct {
		key      string
		had, has bool
	}{
		{"max_draining", from.GetMaxDraining() != nil, to.GetMaxDraining() != nil},
		{"spacing", from.GetSpacing() != nil, to.GetSpacing() != nil},
		{"windows", len(from.GetWindows()) > 0, len(to.GetWindows()) > 0},
		{"protecting_annotations", from.GetProtection() != nil, to.GetProtection() != nil},
		{"reboots", from.GetReboots() != nil, to.GetReboots() != nil},
		{"the windows of reboots", len(from.GetReboots().GetWindows()) > 0, len(to.GetReboots().GetWindows()) > 0 || to.GetReboots() == nil},
	} {
		if limit.had && !limit.has {
			keys = append(keys, limit.key)
		}
	}
	for _, had := range from.GetSteps() {
		if !slices.ContainsFunc(to.GetSteps(), func(has *ebbv1.PolicyStep) bool { return has.Spec.GetName() == had.Spec.GetName() }) {
			keys = append(keys, "the step "+had.Spec.GetName())
		}
	}
	return keys
}

package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// choosePolicy returns random limits and triggers, or nil. Windows and the ages of conditions follow
// the wall clock, so a run whose clocks jump has neither windows nor triggers.
func choosePolicy(e *engine, clocksJump bool) *ebbv1.Policy {
	if !e.chance(0.4) {
		return nil
	}
	policy := &ebbv1.Policy{NoRoomCheck: e.chance(0.15)}
	if e.chance(0.5) {
		policy.MaxDraining = chooseShare(e)
	}
	if e.chance(0.4) {
		policy.Spacing = durationpb.New(e.between(time.Second, 10*time.Second))
	}
	if !clocksJump && e.chance(0.25) {
		// A run begins at midnight UTC on a Tuesday. The first window closes a minute later, and the second opens a minute after that.
		// The third would be open in between, were it not for its day.
		policy.Windows = []*ebbv1.Window{
			{Days: []uint32{uint32(time.Monday)}, From: 23 * 60, To: 1},
			{From: 60 + 2, To: 5 * 60, Timezone: "Europe/Berlin"},
			{Days: []uint32{uint32(time.Wednesday)}, From: 0, To: 2 * 60},
		}[e.IntN(2):]
	}
	for _, condition := range []string{"KernelDeadlock", "DiskFull"} {
		if !clocksJump && e.chance(0.5) {
			policy.Triggers = append(policy.Triggers, chooseTrigger(e, condition))
		}
	}
	return policy
}

func chooseShare(e *engine) *ebbv1.Share {
	return pick(e, &ebbv1.Share{Amount: 1 + e.Uint32N(2)}, &ebbv1.Share{Amount: 10 + e.Uint32N(60), Percent: true})
}

func chooseTrigger(e *engine, condition string) *ebbv1.Trigger {
	upTo := func(most time.Duration) *durationpb.Duration { return durationpb.New(pick(e, 0, e.between(0, most))) }
	return &ebbv1.Trigger{
		ConditionType: condition, ConditionStatus: "True", Lasted: upTo(15 * time.Second), Spacing: upTo(15 * time.Second),
		MaxCordoned: chooseShare(e), DryRun: e.chance(0.2), StopBatch: e.chance(0.3),
		Deadline:   pick(e, nil, durationpb.New(e.between(ms, 3*time.Second)), durationpb.New(e.between(ms, 25*time.Second))),
		OnDeadline: pick(e, ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED, ebbv1.OnDeadline_ON_DEADLINE_FAIL, ebbv1.OnDeadline_ON_DEADLINE_FORCE),
		Retries:    e.Uint32N(3), Backoff: durationpb.New(e.between(time.Second, 5*time.Second)),
	}
}

// raiseCondition gives a node the condition of one of the triggers, and sometimes clears it later.
func (w *workload) raiseCondition() {
	name := pick(&w.engine, w.nodes...)
	w.setCondition(name, pick(&w.engine, w.policy.Triggers...).ConditionType)
	if w.chance(0.5) {
		w.later(w.between(0, 25*time.Second), func() { w.setCondition(name, "") })
	}
}

// setCondition replaces a node's condition. With "" it sets the first trigger's condition to False.
func (w *workload) setCondition(name, condition string) {
	if !slices.Contains(w.nodes, name) {
		return
	}
	w.note("the condition of %s is now %q", name, condition)
	if w.checker.Condition(name, condition); condition == "" {
		w.cluster.SetCondition(name, w.policy.Triggers[0].ConditionType, "False")
	} else {
		w.cluster.SetCondition(name, condition, "True")
	}
}

// clearConditions clears every node's condition, and waits for the triggers to give their nodes back.
func (w *workload) clearConditions() {
	if len(w.policy.GetTriggers()) > 0 {
		for _, name := range w.nodes {
			w.later(0, func() { w.setCondition(name, "") })
		}
		w.awaitSettled(w.checker.WhyUnsettled)
	}
}

package simulation

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/core/coordinator"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var tagKeys = []string{"drain", "retire"}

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
	for _, key := range tagKeys {
		if !clocksJump && e.chance(0.3) {
			t := chooseTrigger(e, "")
			t.ConditionStatus, t.Tag, t.NoWithdraw = "", &ebbv1.TagPattern{Kind: ebbv1.TagKind_TAG_KIND_LABEL, Key: key}, e.chance(0.3)
			t.Lasted = pick(e, nil, nil, t.Lasted)
			policy.Triggers = append(policy.Triggers, t)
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

// raiseCondition gives a node the condition or the tag of one of the triggers, and sometimes clears it later. A tag may then be set again.
func (w *workload) raiseCondition() {
	name, t := pick(&w.engine, w.nodes...), pick(&w.engine, w.policy.Triggers...)
	w.setCondition(name, t)
	wait := w.between(0, 25*time.Second)
	if w.chance(0.5) {
		w.later(wait, func() { w.setCondition(name, nil) })
	}
	if t.Tag != nil && w.chance(0.5) {
		w.later(wait+pick(&w.engine, ms, w.between(ms, 20*time.Second)), func() { w.setCondition(name, t) })
	}
}

// setCondition gives a node the condition or the tag of a trigger in place of any other. With nil it leaves the node with neither.
// A tag is set as docs/triggers.md says, together with the removal of any result.
func (w *workload) setCondition(name string, t *ebbv1.Trigger) {
	if !slices.Contains(w.nodes, name) {
		return
	}
	key := t.GetTag().GetKey()
	w.note("%s now has the condition %q and the tag %q", name, t.GetConditionType(), key)
	w.checker.Condition(name, cmp.Or(key, t.GetConditionType()))
	if key == "" {
		w.cluster.Tag(name, "", "", false)
	}
	if t.GetConditionType() == "" {
		w.cluster.SetCondition(name, "KernelDeadlock", "False")
	} else {
		w.cluster.SetCondition(name, t.ConditionType, "True")
	}
	if key != "" {
		w.checker.RemovesResult(name)
		w.cluster.Tag(name, key, "true", true)
	}
}

// noteTagStatuses tells the checker what each node says about its tag. It is called after every action on the cluster.
func (w *world) noteTagStatuses() {
	if len(w.policy.GetTriggers()) > 0 {
		for _, name := range w.workload.nodes {
			result, text := w.cluster.TagStatus(name)
			w.checker.TagStatus(name, result, text)
		}
	}
}

// editPolicy gives the coordinators' files other limits. Each coordinator notices in its own time, and the file of some is never updated.
func (w *world) editPolicy() {
	next := proto.CloneOf(w.policy)
	next.MaxDraining, next.Spacing = pick(&w.engine, nil, chooseShare(&w.engine)), durationpb.New(w.between(time.Second, 10*time.Second))
	w.note("the policy file now has the %s", describe(next))
	w.checker.PolicyWritten(next)
	for _, p := range w.processes {
		if _, ok := p.service.(*coordinatorShell); ok && w.chance(0.7) {
			w.later(w.between(0, 3*time.Second), func() {
				w.note("%s reloads its policy", p.name)
				w.reloads[p] = coordinator.PolicyRead{Policy: next, ReadAt: w.now(), Reloaded: true}
			})
		}
	}
}

// ownPolicy returns the policy of a coordinator's process. One whose file was not updated acts as if it had only just started.
func (c *coordinatorShell) ownPolicy() coordinator.PolicyRead {
	if read, reloaded := c.reloads[c.process]; reloaded {
		return read
	}
	written := c.now().Add(-c.elapsed - time.Hour)
	return coordinator.PolicyRead{Policy: c.policy, ReadAt: c.beganAt, WrittenAt: written}
}

// whyPolicyUnsettled returns "" unless a leader has reloaded a policy that is not stored.
func (w *world) whyPolicyUnsettled(c *coordinatorShell) string {
	if _, reloaded := w.reloads[c.process]; reloaded {
		return w.checker.WhyPolicyIsOld()
	}
	return ""
}

// clearConditions clears every node's condition, and waits for the triggers to give their nodes back.
func (w *workload) clearConditions() {
	if len(w.policy.GetTriggers()) > 0 {
		for _, name := range w.nodes {
			w.later(0, func() { w.setCondition(name, nil) })
		}
		w.awaitSettled(w.checker.WhyUnsettled)
	}
}

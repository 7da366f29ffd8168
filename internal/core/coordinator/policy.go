package coordinator

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxReplaced is how many replaced policies the log remembers.
	maxReplaced = 64
	// droppedNoteLife is how long status mentions a limit that the policy has lost.
	droppedNoteLife = time.Hour
	// maxSkew is how far another coordinator's clock may be ahead of this one's.
	maxSkew = 5 * time.Second
)

// PolicyRead is the process's own policy. The shell may repeat it at any time.
type PolicyRead struct {
	// Policy is the last one that was accepted. It must compile, and may be nil.
	Policy *ebbv1.Policy
	// ReadAt is when the process accepted it, and Reloaded is set unless that was when the process started.
	ReadAt   time.Time
	Reloaded bool
	// WrittenAt is the time of the file that the process started with. It is zero for any other policy.
	WrittenAt time.Time
	// Problem is why the file's present contents were refused, or "".
	Problem string
}

func (e PolicyRead) handle(l *Loop) {
	reloaded := !e.ReadAt.Equal(l.own.ReadAt)
	if l.own = e; l.core == nil {
		return
	}
	if l.core.policy.problem = e.Problem; reloaded {
		l.core.Now = l.now.Wall
		l.core.storePolicy(e)
		l.scheduleStep()
	}
}

// policyState is what a leader has to report about its own policy.
type policyState struct {
	problem string
	// outdated is set while the stored policy is in force in place of the leader's own.
	outdated bool
	// dropped has the limits that the last such change took away.
	dropped   []string
	droppedAt time.Time
}

// adoptPolicy stores a new leader's own policy, unless the stored one is newer.
func (c *Coordinator) adoptPolicy(own PolicyRead) {
	c.policy.problem = own.Problem
	if c.policy.outdated = !c.inForce(own.Policy) && older(own, c.State.Fleet.PolicySource, c.Now); !c.policy.outdated {
		c.storePolicy(own)
	}
}

// older reports whether a process's own policy is older than the stored one. A process that has only just started may still have an old file.
// That shows in a policy that a reload has replaced, in a file that has not been written since.
func older(own PolicyRead, stored *ebbv1.PolicySource, now time.Time) bool {
	if stored == nil {
		return false
	}
	storedAt := stored.ReadAt.AsTime()
	// A time in the future means that the clock has been set back. It would make every policy look old.
	readEarlier := own.ReadAt.Before(storedAt) && !storedAt.After(now.Add(maxSkew))
	return readEarlier || !own.WrittenAt.IsZero() && own.WrittenAt.Before(storedAt) && slices.Contains(stored.Replaced, digestOf(own.Policy))
}

// storePolicy puts the leader's own policy in force, and records when it was read.
func (c *Coordinator) storePolicy(own PolicyRead) {
	if c.policy.outdated = false; c.inForce(own.Policy) {
		return
	}
	if !own.ReadAt.IsZero() {
		digest, replaced := digestOf(own.Policy), slices.Clone(c.State.Fleet.PolicySource.GetReplaced())
		if own.Reloaded {
			replaced = append(replaced, digestOf(c.State.Policy.Policy))
		}
		replaced = slices.DeleteFunc(replaced, func(other uint64) bool { return other == digest })
		c.State.Fleet.PolicySource = &ebbv1.PolicySource{ReadAt: timestamppb.New(own.ReadAt), Replaced: replaced[max(len(replaced)-maxReplaced, 0):]}
		c.SaveFleet()
	}
	c.SetPolicy(own.Policy)
}

func (c *Coordinator) inForce(policy *ebbv1.Policy) bool {
	return proto.Equal(cmp.Or(policy, &ebbv1.Policy{}), cmp.Or(c.State.Policy.Policy, &ebbv1.Policy{}))
}

func digestOf(policy *ebbv1.Policy) uint64 {
	// A policy that compiles can be encoded.
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(policy)
	digest := fnv.New64a()
	digest.Write(data)
	return digest.Sum64()
}

// SetPolicy replaces the policy with the next commit. The policy must be one that compiles.
func (c *Coordinator) SetPolicy(policy *ebbv1.Policy) {
	if c.inForce(policy) {
		return
	}
	c.policy.dropped, c.policy.droppedAt = state.DroppedLimits(c.State.Policy.Policy, policy), c.Now
	if c.State.Policy.GetSpacing().AsDuration() == 0 && policy.GetSpacing().AsDuration() > 0 {
		c.noteLastStart()
	}
	c.Write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Policy{Policy: cmp.Or(policy, &ebbv1.Policy{})}})
	c.queues.WakeAll()
	c.drains.Touch(c.State.Gates.NodeIDs()...)
}

// noteLastStart makes a new spacing count from the last start, which is not stored while there is no spacing.
func (c *Coordinator) noteLastStart() {
	for d := range c.State.AllDrains() {
		if d.StartedAt.AsTime().After(c.State.Fleet.LastStartedAt.AsTime()) {
			c.State.Fleet.LastStartedAt = d.StartedAt
			c.SaveFleet()
		}
	}
}

// PolicyProblems reports whether the leader's own policy is older than the one in force, and counts the triggers that cannot fire on this cluster.
func (c *Coordinator) PolicyProblems() (outdated bool, inapplicable int) {
	return c.policy.outdated, len(rules.Inapplicable(c.Snapshot))
}

// PolicyNotes says where the policy in force is not what an operator may take it to be.
func (c *Coordinator) PolicyNotes() (notes []string) {
	if c.policy.problem != "" {
		notes = append(notes, "the policy file is refused, and the last good policy stays in force: "+c.policy.problem)
	}
	return append(notes, c.PolicyWarnings()...)
}

// PolicyWarnings returns those of the PolicyNotes that only a leader can know.
func (c *Coordinator) PolicyWarnings() (notes []string) {
	if c.policy.outdated {
		notes = append(notes, "the leading coordinator's own policy is older than the stored one, which stays in force; "+
			"update its policy file, or send it SIGHUP to put the file in force as it is")
	}
	if len(c.policy.dropped) > 0 && c.Now.Sub(c.policy.droppedAt) < droppedNoteLife {
		notes = append(notes, "the policy has changed, and no longer has "+strings.Join(c.policy.dropped, ", "))
	}
	for _, t := range rules.Inapplicable(c.Snapshot) {
		notes = append(notes, explain.Inapplicable(c.Snapshot, t))
	}
	return notes
}

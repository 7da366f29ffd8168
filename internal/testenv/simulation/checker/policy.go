package checker

import (
	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// policyJudge checks that an edit of the policy file comes into force, and is never undone by a coordinator that has the old file.
// It assumes that a run has at most one edit, which changes only max_draining and spacing.
type policyJudge struct {
	run     *run
	written *ebbv1.Policy
	stored  bool
}

// PolicyWritten records the edit.
func (c *policyJudge) PolicyWritten(policy *ebbv1.Policy) { c.written = policy }

// PolicyStored checks a policy that a coordinator has stored. The events of the same commit are judged by it.
func (c *policyJudge) PolicyStored(policy *ebbv1.Policy) {
	switch edited := c.written != nil && proto.Equal(policy, c.written); {
	case c.stored && !edited:
		c.run.failFleet("a coordinator brought back the policy from before the edit")
	case !c.stored && edited:
		c.run.Tally["reload of the policy"]++
		if c.stored = true; c.run.Policy.Spacing == nil {
			c.run.spacedFrom = c.run.now()
		}
		// The other judges tell triggers apart by their addresses.
		next := proto.CloneOf(policy)
		next.Triggers, c.run.Policy = c.run.Policy.Triggers, next
	}
}

// WhyPolicyIsOld is called once a leader has read the edit. It returns "" if the edit is in force.
func (c *policyJudge) WhyPolicyIsOld() string {
	if !c.stored {
		return "the leader has reloaded its policy file, and the old policy is still in force"
	}
	return ""
}

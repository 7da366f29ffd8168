package step

import (
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// workloadVariables have a value only at STEP_POINT_MOVE.
var workloadVariables = []string{"EBB_WORKLOAD", "EBB_ALLOC", "EBB_ALLOC_ID"}

// variables returns what a command finds in its environment, and what a query may refer to.
func variables(at ebbv1.StepPoint, grant *ebbv1.StepGrant) map[string]string {
	return map[string]string{
		"EBB_STEP":             grant.GetRun().GetStep(),
		"EBB_STEP_AT":          words.Enum(at),
		"EBB_IDEMPOTENCY_KEY":  grant.GetRun().GetGateId(),
		"EBB_NODE":             grant.GetNodeName(),
		"EBB_NODE_ID":          grant.GetRun().GetNodeId(),
		"EBB_NODE_ADDRESS":     grant.GetNodeAddress(),
		"EBB_NODE_PROVIDER_ID": grant.GetNodeProviderId(),
		"EBB_DRAIN_ID":         grant.GetDrainId(),
		"EBB_REQUEST":          grant.GetRequest().GetId(),
		"EBB_WORKLOAD":         grant.GetAlloc().GetJob(),
		"EBB_ALLOC":            grant.GetAlloc().GetName(),
		"EBB_ALLOC_ID":         grant.GetAlloc().GetId(),
	}
}

package cli

import (
	"context"

	"github.com/ebb/ebb/internal/config"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/coordinator"
)

// policyFile is the file of --config. The zero policyFile stands for none.
type policyFile struct {
	policy *ebbv1.Policy
}

func openPolicyFile(path string) (f policyFile, err error) {
	if path != "" {
		f.policy, err = config.Load(path)
	}
	return f, err
}

// runCoordinator runs a coordinator that has this policy.
func (f policyFile) runCoordinator(ctx context.Context, c coordinator.Config) error {
	c.Policy = f.policy
	return coordinator.Run(ctx, c)
}

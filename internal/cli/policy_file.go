package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/ebb/ebb/internal/config"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/coordinator"
)

// policyFile is the file of --config. The zero policyFile stands for none.
type policyFile struct {
	policy *ebbv1.Policy
	// path is empty for a file that can be read only once, such as a pipe.
	path    string
	hangups chan os.Signal
}

// openPolicyFile checks the file before anything starts. From then on SIGHUP reloads it, and does not end the process.
func openPolicyFile(path string) (f policyFile, err error) {
	if path == "" {
		return f, nil
	}
	if f.policy, err = config.Load(path); err != nil {
		return f, err
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		f.path, f.hangups = path, make(chan os.Signal, 1)
		signal.Notify(f.hangups, syscall.SIGHUP)
	}
	return f, nil
}

// runCoordinator runs a coordinator that has this policy.
func (f policyFile) runCoordinator(ctx context.Context, c coordinator.Config) error {
	c.Policy, c.PolicyFile, c.Reload = f.policy, f.path, f.hangups
	return coordinator.Run(ctx, c)
}

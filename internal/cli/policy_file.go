package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/services/coordinator"
	"github.com/ebb/ebb/services/notifier"
	"github.com/ebb/ebb/services/steprunner"
)

// policyFile is the file of --config. The zero policyFile stands for none.
type policyFile struct {
	config.Contents
	// path is empty for a file that can be read only once, such as a pipe.
	path string
}

// openPolicyFile checks the file before anything starts. From then on SIGHUP reloads it, and does not end the process.
func openPolicyFile(path string) (f policyFile, err error) {
	if path == "" {
		return f, nil
	}
	if f.Contents, err = config.Load(path); err != nil {
		return f, err
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		f.path = path
		f.hangups()
	}
	return f, nil
}

// hangups returns a new channel that gets each SIGHUP, or nil if the file cannot be read again. Each service needs one of its own.
func (f policyFile) hangups() <-chan os.Signal {
	if f.path == "" {
		return nil
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	return signals
}

// runCoordinator runs a coordinator that has this policy.
func (f policyFile) runCoordinator(ctx context.Context, c coordinator.Config) error {
	c.Policy, c.PolicyFile, c.Reload = f.Policy, f.path, f.hangups()
	return coordinator.Run(ctx, c)
}

// runStepRunner runs a step runner that has this policy.
func (f policyFile) runStepRunner(ctx context.Context, c steprunner.Config) error {
	c.Policy, c.PolicyFile, c.Reload = f.Contents, f.path, f.hangups()
	return steprunner.Run(ctx, c)
}

// runNotifier runs a notifier that has this policy.
func (f policyFile) runNotifier(ctx context.Context, c notifier.Config) error {
	c.Policy, c.PolicyFile, c.Reload = f.Contents, f.path, f.hangups()
	return notifier.Run(ctx, c)
}

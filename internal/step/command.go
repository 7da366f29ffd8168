package step

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/ebb/ebb/internal/command"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A Command is a shell command.
type Command struct {
	Text string
	// PassEnv names the variables of this process that the command gets, besides the basic ones.
	PassEnv []string
}

// basicVariables are all that a command inherits by default. The others may hold the credentials for the cluster or for NATS.
var basicVariables = []string{"PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"}

func (Command) String() string { return "a command" }

// Check implements Action.
func (c Command) Check() error {
	if _, err := os.Stat(command.Shell); err != nil {
		return fmt.Errorf("a command needs a shell: %w", err)
	}
	for _, name := range c.PassEnv {
		if _, ok := os.LookupEnv(name); !ok {
			return fmt.Errorf("the environment variable %s is not set", name)
		}
	}
	return nil
}

func (c Command) run(ctx context.Context, s Step, grant *ebbv1.StepGrant) *ebbv1.StepResult {
	// A command that runs without one of its variables could do the wrong thing.
	if err := c.Check(); err != nil {
		return notYet("cannot be started: " + err.Error())
	}
	var env []string
	for _, name := range slices.Concat(basicVariables, c.PassEnv) {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	for name, value := range variables(s.At, grant) {
		env = append(env, name+"="+value)
	}
	return command.Step{Spec: s.Spec(), Text: c.Text, Timeout: s.Timeout, Env: env}.Run(ctx, grant.Request.GetId(), grant, nil)
}

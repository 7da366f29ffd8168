package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/ebb/ebb/internal/command"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Sentinel checks whether the machine needs a reboot. It returns "" if not, and otherwise a text that changes when the need arises anew.
type Sentinel func(ctx context.Context) (string, error)

// SentinelFile returns a Sentinel for a file whose presence asks for a reboot. root is the directory that has the machine's files, or "".
func SentinelFile(root, path string) Sentinel {
	return func(context.Context) (string, error) {
		// On most systems /var/run is an absolute link, which has to be followed within root.
		inRoot, err := securejoin.SecureJoin(cmp.Or(root, string(filepath.Separator)), path)
		if err != nil {
			return "", err
		}
		info, err := os.Stat(inRoot)
		if errors.Is(err, fs.ErrNotExist) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		return "a file written at " + info.ModTime().UTC().Format(time.RFC3339Nano), nil
	}
}

// SentinelCommand returns a Sentinel for a command that asks for a reboot by exiting with 0.
func SentinelCommand(step command.Step, node string) Sentinel {
	return func(ctx context.Context) (string, error) {
		switch result := step.Run(ctx, state.AgentRollID, &ebbv1.StepGrant{Run: &ebbv1.StepRun{}, NodeName: node}, nil); result.Outcome {
		case ebbv1.StepOutcome_STEP_OUTCOME_DONE:
			return "a command", nil
		case ebbv1.StepOutcome_STEP_OUTCOME_FAILED:
			return "", nil
		default:
			return "", fmt.Errorf("the command %s", strings.TrimSuffix(result.Message+": "+strings.TrimSpace(result.Output), ": "))
		}
	}
}

// sentinelResult returns the result of the sentinel step for what a check has found.
func sentinelResult(run *ebbv1.StepRun, sentinel string, err error) *ebbv1.StepResult {
	switch {
	case err != nil:
		return &ebbv1.StepResult{Run: run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET, Message: "could not be checked: " + err.Error()}
	case sentinel == "":
		return &ebbv1.StepResult{Run: run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_FAILED, Message: "is gone"}
	default:
		return &ebbv1.StepResult{Run: run, Outcome: ebbv1.StepOutcome_STEP_OUTCOME_DONE}
	}
}

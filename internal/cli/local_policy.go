package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/config"
)

// policyPathFile is the file in a data directory that has the path of the last --config.
const policyPathFile = "policy-path"

// localPolicy returns the policy for a command with --cluster, whose data directory is dir. The directory remembers --config,
// because a later command that left the flag out would drop the steps that its drains still wait for.
func (t *target) localPolicy(cmd *cobra.Command, dir string) (f policyFile, err error) {
	record, path, given := filepath.Join(dir, policyPathFile), t.config, cmd.Flags().Changed("config")
	if !given {
		remembered, err := os.ReadFile(record)
		if path = string(remembered); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return f, err
		}
	}
	if path != "" {
		if f.Contents, err = config.Load(path); err != nil && given {
			return f, usageError(err)
		} else if err != nil {
			return f, exitf(exitUsage, "%v; an earlier command gave this file as --config, so give another, or --config '' for none", err)
		}
		// A command drains only the nodes that it was asked to.
		f.Policy.Triggers = nil
		if path, err = filepath.Abs(path); err != nil {
			return f, err
		}
	}
	if given {
		if err := os.WriteFile(record, []byte(path), 0o600); err != nil {
			return f, fmt.Errorf("remember --config: %w", err)
		}
	} else if path != "" {
		newScreen(cmd).note("using the policy file %s, which an earlier command gave as --config", path)
	}
	return f, nil
}

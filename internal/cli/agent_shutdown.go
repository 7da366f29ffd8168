package cli

import (
	"context"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// shutdownDeadline is the default deadline of an agent's drain at shutdown. The systemd unit allows a minute more.
const shutdownDeadline = 10 * time.Minute

// shutdownFlags are the agent's flags that replace 'ebb self-drain' and 'ebb restore --self'.
type shutdownFlags struct {
	drain   bool
	options string
}

func (f *shutdownFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&f.drain, "drain-at-shutdown", false, "under systemd: drain the node when anyone else shuts the machine down, and restore it after the next boot")
	flags.StringVar(&f.options, "self-drain-flags", "", "with --drain-at-shutdown: `FLAGS` of 'ebb self-drain', separated by spaces (default \"--deadline 10m\")")
}

// shutdownDrain is a self-drain that runs if the agent ends because its machine does.
type shutdownDrain struct {
	selfFlags
	cmd *cobra.Command
}

// prepare validates the self-drain now, since nobody reads an error during a shutdown. It returns nil if there is to be none.
func (f *shutdownFlags) prepare(agent *cobra.Command, nats natsFlags, bootID string) (*shutdownDrain, error) {
	if !f.drain && f.options != "" {
		return nil, exitf(exitUsage, "--self-drain-flags needs --drain-at-shutdown")
	} else if !f.drain {
		return nil, nil
	}
	if _, err := exec.LookPath("systemctl"); err != nil {
		return nil, exitf(exitUsage, "--drain-at-shutdown needs systemd: %v", err)
	}
	// The real node may not be known until the coordinator has answered.
	d := &shutdownDrain{selfFlags{nats: nats, bootID: bootID, node: "node"}, &cobra.Command{Use: "self-drain"}}
	d.cmd.SetOut(agent.OutOrStdout())
	d.cmd.SetErr(agent.ErrOrStderr())
	d.addOptions(d.cmd.Flags(), shutdownDeadline)
	d.cmd.Flags().SetOutput(io.Discard)
	err := d.cmd.Flags().Parse(strings.Fields(f.options))
	if err == nil {
		err = cobra.NoArgs(d.cmd, d.cmd.Flags().Args())
	}
	if err == nil {
		_, _, err = d.request(d.cmd)
	}
	if err == nil && d.fallback.kind != "" {
		_, err = d.fallback.open()
	}
	if err != nil {
		return nil, exitf(exitUsage, "--self-drain-flags: %v", err)
	}
	return d, nil
}

// systemStopping reports whether systemd is shutting the machine down, and not only stopping the agent.
func systemStopping(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	// The command's exit code is 0 only for the state "running".
	out, err := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	if len(out) == 0 {
		return false, exitf(exitFailed, "the node is not drained, since systemctl did not say whether the machine is shutting down: %v", err)
	}
	return strings.TrimSpace(string(out)) == "stopping", nil
}

// runIfStopping drains the node if the machine is shutting down.
func (d *shutdownDrain) runIfStopping(ctx context.Context, log zerolog.Logger, node string) error {
	if stopping, err := systemStopping(ctx); !stopping {
		return err
	}
	log.Info().Msg("the machine is shutting down, so its node is drained")
	d.node = node
	d.cmd.SetContext(context.WithoutCancel(ctx))
	return d.drain(d.cmd)
}

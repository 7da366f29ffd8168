// Package cli is the ebb command line.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/words"
)

// The exit codes, other than 0.
const (
	exitFailed   = 1
	exitUsage    = 2
	exitNoAnswer = 3
	// exitSignalled plus the number of a signal is what a shell shows for a process that the signal has killed.
	exitSignalled = 128
)

// exitError is an error with an exit code. If its message is empty, the failure has already been printed.
type exitError struct {
	code    int
	message string
}

func (e *exitError) Error() string { return e.message }

func exitf(code int, format string, args ...any) error {
	return &exitError{code, fmt.Sprintf(asInvoked(format), args...)}
}

// Main runs a command, and returns its exit code.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Restore the default handling after the first signal, so that a second one kills the process.
	context.AfterFunc(ctx, stop)

	root := newRoot()
	if isPlugin() {
		adaptToPlugin(root)
	}
	if runsAs(completerFile) {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, rest, _ := root.Find(args)
	err := checkSpelling(cmd, rest)
	if err == nil {
		cmd, err = root.ExecuteContextC(ctx)
	}
	if err == nil {
		return 0
	}
	exit, ours := errors.AsType[*exitError](err)
	if !ours {
		// Every command's own errors have a code, so this one is from parsing the command line.
		exit = &exitError{exitUsage, fmt.Sprintf("%s (see '%s --help')", strings.Join(strings.Fields(err.Error()), " "), cmd.CommandPath())}
	}
	if exit.message != "" {
		_, _ = fmt.Fprintln(stderr, "ebb:", words.Printable(exit.message))
	}
	return exit.code
}

// withExitCode gives err an exit code, unless err is nil or already has one.
func withExitCode(code int, err error) error {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit
	} else if err != nil {
		return &exitError{code, err.Error()}
	}
	return nil
}

func usageError(err error) error { return withExitCode(exitUsage, err) }

// tooOld returns the error for a deployed ebb of the first release, which lacks what a command needs.
func tooOld(lacks string) error {
	return exitf(exitFailed, "the deployed ebb is of a release that %s; upgrade it first", lacks)
}

// action adapts a command's work to cobra. An error that has no exit code gets exitFailed.
func action(run func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error { return withExitCode(exitFailed, run(cmd, args)) }
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "ebb",
		Short: "Empty the nodes of a cluster without taking services down",
		Long: `ebb empties the nodes of a cluster without taking services down, and tells other
services when a node is safe to switch off.

A command talks to a deployed ebb, or with --cluster runs an ebb of its own. EBB_CLUSTER is the default for --cluster,
unless a flag or a variable points to a deployed ebb: an address such as NATS_URL, a login, EBB_DATA, EBB_LISTEN or EBB_HTTP.
A server that listens on 127.0.0.1:4222 counts as a deployed ebb too.

With links to it named kubectl-ebb and kubectl_complete-ebb on the PATH, ebb is a kubectl plugin. The plugin acts on kubectl's
current context, and ignores EBB_CLUSTER, EBB_KUBECONFIG and EBB_CONTEXT. The plugin, or a command with --context or --kubeconfig,
uses a deployed ebb only if that ebb drives the context's cluster.

Exit codes: 0 done; 1 failed, cancelled, blocked or unsafe; 2 bad usage or rejected; 3 no answer in time.`,
		Example: `  ebb demo
  ebb drain --cluster nomad client1
  ebb roll --cluster kubernetes --all --id december --reboot 'ssh "$EBB_NODE" sudo systemctl reboot'`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newDemo(), newServe(), newPlan(), newDrain(), newRoll(), newAgent(), newReport(), newWait(), newSelfDrain(), newStatus(), newCheck(), newEvents(), newCancel(), newRestore(),
		newCordon(), newUncordon(), newPause(), newResume(), newRepair(), newConfig(), newReady(), newPassword(), newCredentials(), newVersion())
	root.SetGlobalNormalizationFunc(acceptOutput)
	return root
}

// version is set by the linker in a release archive.
var version string

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print ebb's version",
		Example: "  ebb version",
		Args:    cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			info, _ := debug.ReadBuildInfo()
			newScreen(cmd).result("ebb %s %s", cmp.Or(version, info.Main.Version), info.GoVersion)
		},
	}
}

// refuseWith returns a usage error if any of the flags is set. The error says that the flag conflicts with what.
func refuseWith(cmd *cobra.Command, what string, flags ...string) error {
	for _, flag := range flags {
		if cmd.Flags().Changed(flag) {
			return exitf(exitUsage, "--%s does not go with %s", flag, what)
		}
	}
	return nil
}

// completeFlag makes shell completion offer these values for a flag.
func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

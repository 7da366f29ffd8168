package cli

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/store/streams"
)

// These commands replace curl and cat, which ebb's container image does not have.

func newReady() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:     "ready",
		Short:   "Print a process's /readyz, and exit 0 if it is ready",
		Example: "  ebb ready --http 127.0.0.1:8080",
		Args:    cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if err := readEnv(cmd.Flags()); err != nil {
				return err
			}
			host, port, err := net.SplitHostPort(address)
			if err != nil {
				return exitf(exitUsage, "--http must be the HOST:PORT that the process serves on: %v", err)
			}
			return printReadiness(cmd, "http://"+net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port)+"/readyz")
		}),
	}
	cmd.Flags().StringVar(&address, "http", "", "the process's own --http `HOST:PORT` (default $EBB_HTTP)")
	return cmd
}

func printReadiness(cmd *cobra.Command, url string) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return exitf(exitUsage, "--http: %v", err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	for line := range strings.Lines(string(body)) {
		newScreen(cmd).result("%s", strings.TrimSpace(line))
	}
	if err == nil && response.StatusCode != http.StatusOK {
		return &exitError{code: exitFailed}
	}
	return err
}

func newPassword() *cobra.Command {
	var dir string
	var reset bool
	cmd := &cobra.Command{
		Use:       "password " + strings.Join(streams.Roles, "|"),
		Short:     "Print the password that the embedded NATS server has for a role",
		Example:   "  ebb password requester --secrets /etc/ebb/secrets",
		ValidArgs: streams.Roles,
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if err := readEnv(cmd.Flags(), "secrets"); err != nil {
				return err
			}
			if dir == "" {
				return exitf(exitUsage, "give the server's --secrets directory")
			}
			if reset {
				defer newScreen(cmd).note("the server makes a new password when it next starts, and accepts the old one until then")
				return os.Remove(filepath.Join(dir, args[0]))
			}
			password, err := natsd.ReadPassword(filepath.Join(dir, args[0]))
			if err == nil {
				newScreen(cmd).result("%s", password)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&reset, "reset", false, "delete the password instead of printing it")
	cmd.Flags().StringVar(&dir, "secrets", "", "the server's own --secrets `DIR` (default $EBB_SECRETS)")
	return cmd
}

package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newCredentials() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credentials",
		Short: "Issue, list and revoke the logins of nodes, people and services",
		Long: `Issue, list and revoke the logins of nodes, people and services.
These commands change a directory that the embedded NATS server reads. They need no restart, and work while it is stopped.`,
		Example: "  ebb credentials add --node client1 --out client1.creds --secrets /etc/ebb/secrets",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newCredentialsAdd(), newCredentialsList(), newCredentialsRevoke())
	return cmd
}

// loginsFlags say where the server looks for issued logins.
type loginsFlags struct{ secrets, logins string }

// addTo gives cmd the flags, and has it call run with the directory that they name.
func (f *loginsFlags) addTo(cmd *cobra.Command, run func(login.Dir) error) {
	cmd.Flags().StringVar(&f.secrets, "secrets", "", "the server's own --secrets `DIR` (default $EBB_SECRETS)")
	cmd.Flags().StringVar(&f.logins, "logins", "", "the server's own --logins `DIR`, if it has one (default $EBB_LOGINS)")
	cmd.Args = cobra.NoArgs
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		if err := readEnv(cmd.Flags(), "secrets", "logins"); err != nil {
			return err
		}
		if err := f.check(); err != nil {
			return err
		}
		return run(login.DirOf(f.secrets, f.logins))
	})
}

// check refuses a mistyped directory, which no server would read.
func (f *loginsFlags) check() error {
	switch {
	case f.logins != "":
		_, err := os.ReadDir(f.logins)
		return usageError(err)
	case f.secrets == "":
		return exitf(exitUsage, "give the server's --secrets directory")
	}
	if _, err := os.Stat(filepath.Join(f.secrets, natsd.OwnUser)); err != nil {
		return exitf(exitUsage, "--secrets is not the directory of a server that has started: %v", err)
	}
	return nil
}

func newCredentialsAdd() *cobra.Command {
	var node, name, role, out string
	cmd := &cobra.Command{
		Use:   "add (--node NAME | --name NAME --role ROLE) --out FILE",
		Short: "Issue a login, and write its credentials file",
		Long: `Issue a login, and write its credentials file.
Commands take the file with --creds, and ebb keeps no copy. A holder's earlier logins stay valid.
A node's login can drain, reboot and restore that node, and read its status.`,
		Example: `  ebb credentials add --node client1 --out client1.creds --secrets /etc/ebb/secrets
  ebb credentials add --name alice --role operator --out alice.creds --secrets /etc/ebb/secrets`,
	}
	cmd.Flags().StringVar(&node, "node", "", "the `NAME` or the whole id of the node")
	cmd.Flags().StringVar(&name, "name", "", "the `NAME` of the person or service")
	cmd.Flags().StringVar(&role, "role", "", "with --name: "+strings.Join(streams.Roles, ", "))
	cmd.Flags().StringVar(&out, "out", "", "the new credentials `FILE`, or - for stdout")
	completeFlag(cmd, "role", streams.Roles...)
	new(loginsFlags).addTo(cmd, func(dir login.Dir) error {
		caller, err := holder(node, name, role)
		if err != nil {
			return err
		} else if out == "" {
			return exitf(exitUsage, "give --out FILE, or --out - for stdout")
		}
		issued, err := dir.Add(caller, time.Now(), func(content []byte) error { return writeCredentials(cmd, out, content) })
		if err != nil {
			return fmt.Errorf("issue the login: %w", err)
		}
		newScreen(cmd).note("issued a login to %s, with the key %s", explain.Caller(caller), issued.Key)
		return nil
	})
	return cmd
}

// holder returns who a new login is for.
func holder(node, name, role string) (*ebbv1.Caller, error) {
	switch {
	case (node == "") == (name == "") || node != "" && role != "":
		return nil, exitf(exitUsage, "give either --node NAME, or --name NAME and --role ROLE")
	case node != "":
		return &ebbv1.Caller{Role: ebbv1.Role_ROLE_NODE, Name: node}, usageError(login.CheckName(node))
	case !slices.Contains(streams.Roles, role):
		return nil, exitf(exitUsage, "--role %q is not one of %s", role, strings.Join(streams.Roles, ", "))
	}
	parsed, _ := wire.ParseRole(role)
	return &ebbv1.Caller{Role: parsed, Name: name}, usageError(login.CheckName(name))
}

func writeCredentials(cmd *cobra.Command, path string, content []byte) error {
	if path == "-" {
		_, err := cmd.OutOrStdout().Write(content)
		return err
	}
	err := login.WriteNew(path, content, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return exitf(exitUsage, "%s exists, and may be the only copy of a login; choose another --out", path)
	}
	return err
}

func newCredentialsList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the logins that have been issued and not revoked",
		Example: "  ebb credentials list --secrets /etc/ebb/secrets",
	}
	new(loginsFlags).addTo(cmd, func(dir login.Dir) error {
		logins, err := dir.List()
		rows := [][]string{{"ROLE", "NAME", "ISSUED", "KEY"}}
		for _, l := range logins {
			rows = append(rows, []string{words.Enum(l.Role), l.Name, l.Issued.Format(time.RFC3339), l.Key})
		}
		newScreen(cmd).results(table("", rows))
		return err
	})
	return cmd
}

func newCredentialsRevoke() *cobra.Command {
	var node, name, key string
	cmd := &cobra.Command{
		Use:   "revoke --node NAME | --name NAME | --key KEY",
		Short: "Revoke logins, and end their connections",
		Long: `Revoke every login of one holder, or the one with a key that 'ebb credentials list' shows. The server refuses
them at once, and ends their connections within about a second. Requests that they have already made go on.`,
		Example: "  ebb credentials revoke --node client1 --secrets /etc/ebb/secrets",
	}
	cmd.Flags().StringVar(&node, "node", "", "revoke the logins of the node with this `NAME`")
	cmd.Flags().StringVar(&name, "name", "", "revoke the logins of the person or service with this `NAME`")
	cmd.Flags().StringVar(&key, "key", "", "revoke only the login with this `KEY`")
	cmd.MarkFlagsOneRequired("node", "name", "key")
	cmd.MarkFlagsMutuallyExclusive("node", "name", "key")
	new(loginsFlags).addTo(cmd, func(dir login.Dir) error {
		logins, unread := dir.List()
		logins = slices.DeleteFunc(logins, func(l login.Login) bool {
			if wire.IsNode(l.Caller()) {
				return l.Key != key && l.Name != node
			}
			return l.Key != key && l.Name != name
		})
		if len(logins) == 0 && unread == nil {
			return exitf(exitUsage, "no login was issued for %q; see 'ebb credentials list'", node+name+key)
		}
		for _, l := range logins {
			if err := dir.Revoke(l.ID); err != nil {
				return fmt.Errorf("revoke the login of %s: %w", explain.Caller(l.Caller()), err)
			}
			newScreen(cmd).result("revoked the login of %s, with the key %s", explain.Caller(l.Caller()), l.Key)
		}
		return unread
	})
	return cmd
}

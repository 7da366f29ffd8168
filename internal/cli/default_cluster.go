package cli

import (
	"cmp"
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/internal/words"
)

// clusterKind is the value of --cluster.
type clusterKind string

func (k *clusterKind) Set(value string) error {
	if *k = clusterKind(value); value == "k8s" {
		*k = "kubernetes"
	}
	return nil
}

func (k *clusterKind) String() string { return string(*k) }

func (*clusterKind) Type() string { return "KIND" }

// readDefault gives --cluster its default, unless the flag is on the command line. That is Kubernetes for the kubectl plugin, and otherwise EBB_CLUSTER.
func (f *clusterFlags) readDefault(cmd *cobra.Command) error {
	if cmd.Flags().Changed("cluster") {
		return nil
	}
	if isPlugin() {
		f.kind = cmp.Or(f.kind, "kubernetes")
	} else if err := readEnv(cmd.Flags(), "cluster"); err != nil {
		return err
	}
	if f.kind != "kubernetes" {
		return nil
	}
	return readContextEnv(cmd)
}

// readContextEnv reads the variables that belong to EBB_CLUSTER. Without them the command could act on another cluster than the one that was meant.
// The plugin ignores them, since it follows kubectl.
func readContextEnv(cmd *cobra.Command) error {
	if isPlugin() {
		return nil
	}
	return readEnv(cmd.Flags(), contextFlagNames...)
}

var (
	// localFlagNames are the flags that mean something only with --cluster.
	localFlagNames   = []string{"data", "config", "api-rate", "adopt-cluster", "ignore-deployed"}
	contextFlagNames = []string{"kubeconfig", "context"}
)

// readDefault gives --cluster its default, unless the command is meant for a deployed ebb. A deployment sets EBB_CLUSTER for 'ebb serve',
// and a command in its container must not start a second ebb.
func (t *target) readDefault(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	t.hasContext = isPlugin() || slices.ContainsFunc(contextFlagNames, given)
	switch local := slices.ContainsFunc(localFlagNames, given); {
	case given("cluster"):
		return nil
	case slices.ContainsFunc(natsFlagNames, given) || given("self"):
	case len(deployedVariables()) > 0 && (!local || !isPlugin()):
	case !local && hasDefaultCluster() && servedHere():
	default:
		if err := t.clusterFlags.readDefault(cmd); err != nil || t.kind != "" {
			return err
		}
	}
	if !t.hasContext {
		return nil
	}
	return readContextEnv(cmd)
}

func hasDefaultCluster() bool { return isPlugin() || os.Getenv("EBB_CLUSTER") != "" }

// servedHere reports whether a server listens on the default address of NATS. An 'ebb serve' with default settings does, and may have been
// started with the same EBB_CLUSTER.
func servedHere() bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", defaultListen)
	return err == nil && conn.Close() == nil
}

// deployedVariables returns the variables that are set and that point to a deployed ebb. Each is an address, a login, or a setting of 'ebb serve'.
func deployedVariables() []string {
	names := []string{"NATS_URL", "NATS_USER", "NATS_CREDS"}
	for _, flag := range slices.Concat(natsFlagNames, []string{"data", "listen", "http"}) {
		names = append(names, envName(flag))
	}
	return slices.DeleteFunc(names, func(name string) bool { return os.Getenv(name) == "" })
}

// withoutDeployed says how the command can do without a deployed ebb.
func (t *target) withoutDeployed(cmd *cobra.Command) string {
	flag := "--cluster nomad or --cluster kubernetes"
	if kind := os.Getenv("EBB_CLUSTER"); t.hasContext {
		flag = "--cluster kubernetes"
	} else if kind != "" {
		flag = words.Command("--cluster", kind)
	}
	const lead = "To let this command run an ebb of its own, "
	switch variables := deployedVariables(); {
	case slices.ContainsFunc(natsFlagNames, cmd.Flags().Changed):
		return lead + "give " + flag + " in place of the flags for NATS"
	case hasDefaultCluster() && len(variables) > 0:
		return lead + "give " + flag + ", or run 'unset " + strings.Join(variables, " ") + "'"
	case hasDefaultCluster() && servedHere():
		return lead + "give " + flag + ", which has no default while a server listens on " + defaultListen
	default:
		return lead + "give " + flag
	}
}

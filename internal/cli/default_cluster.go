package cli

import (
	"cmp"
	"context"
	"net"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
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

// readDefault gives --cluster its default, unless the flag is on the command line: EBB_CLUSTER, and else Kubernetes for the kubectl plugin.
func (f *clusterFlags) readDefault(cmd *cobra.Command) error {
	if cmd.Flags().Changed("cluster") {
		return nil
	}
	if err := readEnv(cmd.Flags(), "cluster"); err != nil {
		return err
	}
	if isPlugin() {
		f.kind = cmp.Or(f.kind, "kubernetes")
	}
	if f.kind != "kubernetes" {
		return nil
	}
	// These belong to EBB_CLUSTER. Without them the command could act on another cluster than the one that was meant.
	return readEnv(cmd.Flags(), "kubeconfig", "context")
}

// localFlagNames are the flags that mean something only with --cluster.
var localFlagNames = []string{"data", "config", "api-rate", "adopt-cluster", "kubeconfig", "context", "ignore-deployed"}

// readDefault gives --cluster its default, unless the command is meant for a deployed ebb. A deployment sets EBB_CLUSTER for 'ebb serve',
// and a command in its container must not start a second ebb.
func (t *target) readDefault(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	switch local := slices.ContainsFunc(localFlagNames, given); {
	case slices.ContainsFunc(natsFlagNames, given) || given("self"):
		return nil
	case deployedVariable() != "" && (!local || !isPlugin()):
		return nil
	case !local && !given("cluster") && os.Getenv("EBB_CLUSTER") != "" && servedHere():
		return nil
	default:
		return t.clusterFlags.readDefault(cmd)
	}
}

// servedHere reports whether a server listens on the default address of NATS. An 'ebb serve' with default settings does, and may have been
// started with the same EBB_CLUSTER.
func servedHere() bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", defaultListen)
	return err == nil && conn.Close() == nil
}

// deployedVariable returns a variable that is set and that points to a deployed ebb, or "". It is an address, a login, or a setting of 'ebb serve'.
func deployedVariable() string {
	names := []string{"NATS_URL", "NATS_USER", "NATS_CREDS"}
	for _, flag := range slices.Concat(natsFlagNames, []string{"data", "listen", "http"}) {
		names = append(names, envName(flag))
	}
	if i := slices.IndexFunc(names, func(name string) bool { return os.Getenv(name) != "" }); i >= 0 {
		return names[i]
	}
	return ""
}

// unusedDefault says why a command that has found no ebb did not use the default of --cluster. It is empty if there is no default.
func unusedDefault() string {
	if name := deployedVariable(); name != "" && (isPlugin() || os.Getenv("EBB_CLUSTER") != "") {
		return ". --cluster has no default while " + name + " is set"
	}
	if os.Getenv("EBB_CLUSTER") != "" && servedHere() {
		return ". --cluster has no default while a server listens on " + defaultListen
	}
	return ""
}

package cli

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/services/bridge"
)

// maxSimAllocs is several times the largest cluster that anyone has published.
const maxSimAllocs = 10_000_000

const defaultAPIRate = 100

// clusterFlags say which cluster a bridge drives.
type clusterFlags struct {
	kind       string
	apiRate    float64
	adopt      bool
	sim        bridge.SimulatorConfig
	kubernetes bridge.KubernetesConfig
	journal    string
}

func (f *clusterFlags) add(cmd *cobra.Command, usage string) {
	flags := cmd.Flags()
	flags.Var((*clusterKind)(&f.kind), "cluster", usage+": nomad, kubernetes (or k8s) or sim (default $EBB_CLUSTER)")
	completeFlag(cmd, "cluster", "nomad", "kubernetes", "sim")
	flags.Float64Var(&f.apiRate, "api-rate", defaultAPIRate, "the maximum number of calls per second to the cluster's API")
	flags.BoolVar(&f.adopt, "adopt-cluster", false, "use the stored state even if it appears to belong to another cluster")
	f.addKubernetes(flags)
	_ = cmd.RegisterFlagCompletionFunc("context", f.completeContext)
	f.addSim(flags)
	// This flag is for the benchmarks, and may change without notice.
	flags.StringVar(&f.journal, "sim-journal", "", "append each change in the simulated cluster to this `FILE`")
	flags.Lookup("sim-journal").Hidden = true
}

func (f *clusterFlags) addKubernetes(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubernetes.Kubeconfig, "kubeconfig", "", "for Kubernetes: the kubeconfig `FILE` (default: as for kubectl, or the pod's service account)")
	flags.StringVar(&f.kubernetes.Context, "context", "", "for Kubernetes: the kubeconfig's context (default: its current one)")
}

func (f *clusterFlags) addSim(flags *pflag.FlagSet) {
	flags.IntVar(&f.sim.Nodes, "sim-nodes", 5, "nodes in a new simulated cluster")
	flags.IntVar(&f.sim.AllocsPerNode, "sim-allocs-per-node", 6, "allocations on each node of a new simulated cluster")
	flags.DurationVar(&f.sim.StartDelay, "sim-start-delay", time.Second, "how long a simulated allocation takes to be healthy")
}

// open returns the cluster that the flags name. Every error is a usage error.
func (f *clusterFlags) open() (c bridge.Cluster, err error) {
	if f.apiRate <= 0 || math.IsNaN(f.apiRate) {
		return c, exitf(exitUsage, "--api-rate must be more than 0")
	}
	f.apiRate = min(f.apiRate, math.MaxFloat64)
	if f.kind != "kubernetes" && f.kubernetes.Kubeconfig+f.kubernetes.Context != "" {
		return c, exitf(exitUsage, "--kubeconfig and --context go with --cluster kubernetes")
	}
	switch f.kind {
	case "nomad":
		c, err = bridge.Nomad(bridge.NomadConfig{APIRate: f.apiRate})
	case "kubernetes":
		// client-go's log is discarded, because the same problems reach the bridge as errors.
		klog.SetLogger(logr.Discard())
		f.kubernetes.APIRate, f.kubernetes.PodUID = f.apiRate, os.Getenv("EBB_POD_UID")
		c, err = bridge.Kubernetes(f.kubernetes)
	case "sim":
		if f.sim.Nodes < 1 || f.sim.AllocsPerNode < 0 || f.sim.StartDelay < 0 {
			return c, exitf(exitUsage, "--sim-nodes must be at least 1, and --sim-allocs-per-node and --sim-start-delay not negative")
		}
		if max(f.sim.AllocsPerNode, 1) > maxSimAllocs/f.sim.Nodes {
			return c, exitf(exitUsage, "the simulator is limited to %d nodes or allocations", maxSimAllocs)
		}
		f.sim.APIRate = f.apiRate
		c, err = f.simulator()
	case "":
		return c, exitf(exitUsage, "say which cluster to drive: --cluster nomad, kubernetes or sim")
	default:
		return c, exitf(exitUsage, "--cluster %q is not nomad, kubernetes or sim", f.kind)
	}
	return c, usageError(err)
}

func (f *clusterFlags) simulator() (bridge.Cluster, error) {
	c := bridge.Simulator(f.sim)
	if f.journal == "" {
		return c, nil
	}
	file, err := os.OpenFile(f.journal, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return c, fmt.Errorf("--sim-journal: %w", err)
	}
	driver.Link(c).Driver().(*sim.Fleet).Witness(sim.Journal(file))
	return c, nil
}

const dataUsage = "directory for ebb's state (default: one for each cluster, under $XDG_STATE_HOME/ebb or ~/.local/state/ebb)"

var notInFileNames = regexp.MustCompile(`^\w+://|[^\w.]+`)

// dataDir returns the given directory, or else a default that is named for the cluster's kind and address.
// Two ebbs for one cluster therefore contend for one lock, and two clusters never share state.
func dataDir(given, kind, address string) (string, error) {
	if given != "" {
		return given, nil
	}
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("find a directory for ebb's state; give one with --data: %w", err)
		}
		state = filepath.Join(home, ".local", "state")
	}
	address = strings.Replace(address, "//localhost:", "//127.0.0.1:", 1)
	return filepath.Join(state, "ebb", kind+notInFileNames.ReplaceAllString(address, "-")), nil
}

package bridge

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/kubernetes"
	"github.com/ebb/ebb/internal/driver/nomad"
	"github.com/ebb/ebb/internal/driver/sim"
)

// Cluster is a cluster for the bridge to drive. [Nomad], [Kubernetes] and [Simulator] make one.
type Cluster driver.Link

// Address returns where the cluster is reached, without credentials.
func (c Cluster) Address() string { return driver.Link(c).Driver().Address() }

const (
	defaultRate = 100
	burst       = 100
)

func newLimiter(callsPerSecond float64) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(cmp.Or(callsPerSecond, defaultRate)), burst)
}

// NomadConfig has the settings for a Nomad cluster that Nomad's environment variables do not cover.
type NomadConfig struct {
	// APIRate is the most calls a second, 100 if zero.
	APIRate float64
}

// Nomad returns the cluster that NOMAD_ADDR, NOMAD_TOKEN and Nomad's other variables describe.
func Nomad(c NomadConfig) (Cluster, error) {
	limiter := newLimiter(c.APIRate)
	drv, err := nomad.FromEnv(limiter)
	if err != nil {
		return Cluster{}, fmt.Errorf("set up the Nomad client: %w", err)
	}
	return Cluster(driver.NewLink(drv, limiter)), nil
}

// KubernetesConfig says how to reach a Kubernetes cluster. The zero value finds it as kubectl does, or from within a pod.
type KubernetesConfig struct {
	Kubeconfig, Context string
	// PodUID is the pod that the bridge runs in, if any. It is evicted only when another node could run it.
	PodUID string
	// APIRate is the most calls a second, 100 if zero.
	APIRate float64
}

// Kubernetes returns the cluster that c describes.
func Kubernetes(c KubernetesConfig) (Cluster, error) {
	limiter := newLimiter(c.APIRate)
	drv, err := kubernetes.New(kubernetes.Config{Kubeconfig: c.Kubeconfig, Context: c.Context, PodUID: c.PodUID}, limiter)
	if err != nil {
		return Cluster{}, err
	}
	return Cluster(driver.NewLink(drv, limiter)), nil
}

// SimulatorConfig sizes a simulated cluster.
type SimulatorConfig struct {
	Nodes, AllocsPerNode int
	// StartDelay is how long an alloc takes to be healthy. It exits in a quarter of that.
	StartDelay time.Duration
	// APIRate is the most calls a second, 100 if zero.
	APIRate float64
}

// Simulator returns a simulated cluster, whose nodes are node-1, node-2 and so on. It is stored in the mirror, so Nodes and AllocsPerNode are
// ignored once a mirror exists.
func Simulator(c SimulatorConfig) Cluster {
	return Cluster(driver.NewLink(sim.NewFleet(c.Nodes, c.AllocsPerNode, c.StartDelay), newLimiter(c.APIRate)))
}

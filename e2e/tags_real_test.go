//go:build realcluster

package e2e

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// whileBridgeIsDown stops the bridge, calls during, and starts a new bridge.
func (s *clusterStack) whileBridgeIsDown(during func()) {
	s.Helper()
	s.terminate("bridge")
	during()
	s.services["bridge"] = s.cluster.StartBridge(s.Ebb)
	s.ready()
}

func TestKubernetesKubectlAsksForADrainAndWaitsForIt(t *testing.T) {
	s, k := onKubernetes(t)
	k.Run(web, "n1", "n2")
	s.configure(`triggers:
  - {label: example.com/drain=true, spacing: 0s}
  - {annotation: example.com/retire, withdraw: false}
  - {taint: "example.com/broken:PreferNoSchedule"}
  - {meta: drain}
`)
	s.statusOutputSays("the trigger for meta drain never fires: meta is for nomad, and this cluster is kubernetes")
	kubectl := func(line string) string { return k.Kubectl(strings.Fields(line)...) }
	await := func(node, result string) {
		kubectl(`wait node/` + node + ` --for=jsonpath={.metadata.labels.ebb\.drain-result}=` + result + ` --timeout=1m`)
	}
	const ask = "label --overwrite node/n1 example.com/drain=true ebb.drain-result-"

	kubectl(ask)
	await("n1", "complete")
	s.wantNode("n1", true)
	first := s.drainStatus("n1").DrainId

	// The label stays, and neither a restore nor a restart makes it ask again.
	s.ebb("restore n1").Exits(0)
	equal(t, "the result after a restore", kubectl(`get node/n1 -o jsonpath={.metadata.labels.ebb\.drain-result}`), "cancelled")
	s.whileBridgeIsDown(func() { kubectl("annotate node/n2 example.com/retire=now") })
	await("n2", "complete")
	s.wantNode("n2", true)
	kubectl("annotate node/n2 example.com/retire-")
	equal(t, "the last drain of n1", s.drainStatus("n1").DrainId, first)

	s.whileBridgeIsDown(func() { kubectl(ask) })
	await("n1", "complete")
	s.wantNode("n1", true)
	equal(t, "whether the result is of the first drain", strings.Contains(kubectl("get node/n1 -o jsonpath={.metadata.annotations}"), first), false)
	kubectl("uncordon n1")
	await("n1", "cancelled")

	kubectl("taint node n1 example.com/broken=disk:PreferNoSchedule")
	await("n1", "complete")
	kubectl("label node/n1 example.com/drain-")
	kubectl("taint node n1 example.com/broken-")
	testenv.Await(t, "n1 to be in service, with no status", func() bool {
		return kubectl(`get node/n1 -o jsonpath={.spec.unschedulable}{.metadata.labels.ebb\.drain-result}{.metadata.annotations.ebb\.drain-status}`) == ""
	})
	s.wantNode("n2", true)
}

func TestKubernetesAResultIsNeverWrittenOrLeftOnANodeThatHasChanged(t *testing.T) {
	t.Parallel()
	k := testenv.NewKubernetes(t, testenv.KubernetesOptions{})
	drv := newDriver(t, strings.TrimPrefix(k.Env[0], "KUBECONFIG="))
	read := func(path string) string { return k.Kubectl("get", "node/n1", "-o", "jsonpath={"+path+"}") }
	const result = `.metadata.labels.ebb\.drain-result`
	node := &ebbv1.Node{Id: read(".metadata.uid"), Name: "n1", TagStatus: &ebbv1.TagStatus{NodeVersion: read(".metadata.resourceVersion")}}
	complete := &ebbv1.TagStatus{Result: "complete", Text: "complete: the node is empty"}

	testenv.Check(t, drv.SetCordon(t.Context(), node, "d1", true))
	testenv.Check(t, drv.SetTagStatus(t.Context(), node, complete))
	equal(t, "the result for an earlier version of the node", read(result), "")

	k.Kubectl("label", "node/n1", "ebb.drain-result=complete")
	testenv.Check(t, drv.SetCordon(t.Context(), node, "d1", false))
	equal(t, "the result once the cordon is lifted", read(result), "cancelled")
}

func TestNomadMetaAsksForADrainAndGetsItsResult(t *testing.T) {
	s, nomad := onNomad(t)
	nomad.Run(web, "n1", "n2")
	s.configure("triggers: [{meta: drain=true, spacing: 0s}, {label: drain}]")
	s.statusOutputSays("the trigger for label drain never fires")
	const resultKey, statusKey = "unique.ebb.drain-result", "unique.ebb.drain-status"
	ask := func() {
		_, err := nomad.API.Nodes().Meta().Apply(&api.NodeMetaApplyRequest{NodeID: nomad.NodeID("n1"), Meta: map[string]*string{"drain": new("true"), resultKey: nil}}, nil)
		testenv.Check(t, err)
	}
	await := func(result string) (status string) {
		testenv.Await(t, "the result "+result, func() bool {
			read, err := nomad.API.Nodes().Meta().Read(nomad.NodeID("n1"), nil)
			testenv.Check(t, err)
			status = read.Meta[statusKey]
			return read.Meta[resultKey] == result
		})
		return status
	}

	ask()
	first := await("complete")
	s.wantNode("n1", true)

	// The servers have yet to learn of the result, so only the status shows that it was removed.
	s.whileBridgeIsDown(ask)
	equal(t, "whether the result is of the first drain", await("complete") == first, false)

	nomad.Cordon("n1", false)
	await("cancelled")
	s.wantNode("n1", false)
}

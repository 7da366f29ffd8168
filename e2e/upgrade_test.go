//go:build packaging

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// releasedCommit is the last release.
const releasedCommit = "0eb9557880578b21845f6efa730bb38cf204af5d"

const upgradeAllocsPerNode = 30

var upgradeNodes = flag.Int("upgrade-nodes", 700, "how many nodes, of 30 allocs each, the cluster of the upgrade test has")

// buildRelease builds the last release from the history of this checkout.
func buildRelease(t *testing.T) string {
	source := t.TempDir()
	testenv.Start(t, testenv.Source("."), nil, "bash", "-o", "pipefail", "-c",
		`git archive "$0" | tar -x -C "$1" || { echo "this test needs the commit $0; try git fetch --unshallow" >&2; exit 1; }`, releasedCommit, source).Exits(0)
	program := filepath.Join(source, "ebb")
	testenv.Go(t, source, nil, "build", "-buildvcs=false", "-o", program, "./cmd/ebb")
	return program
}

// upgrade is one installation. Its commands are those of the release, and its server is either build.
type upgrade struct {
	*stack
	current *testenv.Ebb
	server  *testenv.Service
}

// serve starts a server on the installation's data. With a delay of 1h, no alloc exits or turns healthy during the test.
func (u *upgrade) serve(build *testenv.Ebb, startDelay string) {
	u.Helper()
	u.server = build.Serve(nil, strings.Fields(fmt.Sprintf("--cluster sim --data data --api-rate 1e9 --sim-nodes %d --sim-allocs-per-node %d --sim-start-delay %s",
		*upgradeNodes, upgradeAllocsPerNode, startDelay))...).Ready()
}

func (u *upgrade) shutDown() { u.server.Signal(syscall.SIGTERM).Exits(0) }

func TestUpgradeFromTheRelease(t *testing.T) {
	release := buildRelease(t)
	for name, stop := range map[string]func(*upgrade){"shut down": (*upgrade).shutDown, "killed": func(u *upgrade) { u.server.Kill() }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := &upgrade{stack: bareStack(t)}
			u.Env = []string{"EBB_SECRETS=" + testenv.Secrets}
			u.current, u.Ebb = u.Ebb, u.WithProgram(release)
			u.workWithRelease()
			before := u.contents()
			equal(t, "the number of nodes", len(before.Nodes), *upgradeNodes)
			if len(before.Allocs) < *upgradeNodes*(upgradeAllocsPerNode-1) {
				t.Fatalf("the release has stored only %d allocs", len(before.Allocs))
			}
			stop(u)

			began := time.Now()
			u.serve(u.current, "1h")
			ready := time.Since(began)
			testenv.Await(t, "the purge of the jobs and allocs that have their own messages", func() bool {
				return u.storage.count(wire.Mirror, wire.MirrorPrefix+"job.*")+u.storage.count(wire.Mirror, wire.MirrorPrefix+"alloc.*") == 0
			})
			t.Logf("the upgrade was ready after %s, had purged after %s, and used %.0f MiB", ready, time.Since(began), u.server.PeakMiB())
			u.wantContents("after the upgrade", before)
			stop(u)

			began = time.Now()
			u.serve(u.current, "1h")
			t.Logf("the restart was ready after %s, and used %.0f MiB", time.Since(began), u.server.PeakMiB())
			u.wantContents("after the restart", before)
			u.shutDown()

			u.serve(u.current, "0")
			u.finishDrains()
			u.useReleasedCommands()
		})
	}
}

// workWithRelease leaves the release running, with drains that have ended, are under way, are scheduled and are paused.
// The nodes are far apart, so that they share no service, and far from the first nodes, which get the replacements.
func (u *upgrade) workWithRelease() {
	u.serve(u.Ebb, "0")
	u.ebb("drain node-100 node-110 --id done --concurrency 2 --meta ticket=OPS-1").Exits(0)
	u.ebb("restore node-110").Exits(0)
	u.ebb("drain nowhere --id rejected").Exits(2)
	u.shutDown()

	u.serve(u.Ebb, "1h")
	u.ebb("drain node-120 --id failed --deadline 500ms --on-deadline fail").Exits(1)
	u.ebb("drain node-130 node-140 --id open --detach").Exits(0)
	u.ebb("drain node-150 --id paused --detach").Exits(0)
	u.ebb("drain node-160 --id cancelled --detach").Exits(0)
	for _, node := range []string{"node-130", "node-150", "node-160"} {
		u.awaitStops(node)
	}
	u.ebb("pause --request paused").Exits(0)
	u.ebb("cancel node-160").Exits(0)
	u.statusSays("node-160", "not cordoned")
}

// awaitStops waits until a node's drain has stopped all that its budgets allow.
func (u *upgrade) awaitStops(node string) {
	testenv.Await(u, "the stops on "+node, func() bool {
		d := u.drainStatus(node)
		return d.Phase == ebbv1.Phase_PHASE_DRAINING && !slices.ContainsFunc(d.Blockers, func(b *ebbv1.Blocker) bool {
			return b.Reason == ebbv1.BlockReason_BLOCK_REASON_WATCHER || b.Reason == ebbv1.BlockReason_BLOCK_REASON_CLUSTER_CALL
		})
	})
}

// contents is what an installation holds: the mirror as its stream has it, and the rest as the released commands print it. The maps go by id.
type contents struct {
	Nodes, Jobs, Allocs map[string]string
	Drains              []string
	Answers             map[string]string
	// Events may grow.
	Events []string
}

func (u *upgrade) contents() contents {
	c := contents{Nodes: map[string]string{}, Jobs: map[string]string{}, Allocs: map[string]string{}, Answers: map[string]string{}}
	for _, msg := range u.storage.messages(wire.Mirror) {
		record := decodeStored(u, msg.Subject, msg.Data).(*ebbv1.MirrorRecord)
		for _, r := range append(batchRecords(u, record.GetBatch()), record) {
			c.add(r)
		}
	}
	var status ebbv1.StatusReply
	testenv.Check(u, protojson.Unmarshal([]byte(u.ebb("status --json").Exits(0).HideOutput().Stdout()), &status))
	for _, d := range status.Drains {
		c.Drains = append(c.Drains, fmt.Sprint(&ebbv1.DrainStatus{
			DrainId: d.DrainId, Node: d.Node, Phase: d.Phase, Requests: d.Requests, RequestedAt: d.RequestedAt, StartedAt: d.StartedAt,
			Deadline: d.Deadline, OnDeadline: d.OnDeadline, Jobs: d.Jobs, Ending: d.Ending, Revoked: d.Revoked, Cordoned: d.Cordoned,
		}))
	}
	nc := u.Connect(u.As("observer"))
	defer nc.Close()
	b, err := bus.Open(u.Context(), nc)
	testenv.Check(u, err)
	for _, id := range []string{"done", "rejected", "failed", "open", "paused", "cancelled"} {
		reply, err := b.Status(u.Context(), &ebbv1.StatusQuery{RequestId: id})
		if testenv.Check(u, err); reply.Answer == nil {
			u.Errorf("the request %s has no answer", id)
		}
		c.Answers[id] = fmt.Sprint(reply.GetAccepted(), reply.GetRejected())
	}
	awaitCopies(u.stack, len(u.storage.events()))
	c.Events = slices.Collect(strings.Lines(u.ebb("events --no-follow --json").Exits(0).HideOutput().Stdout()))
	return c
}

func (c contents) add(r *ebbv1.MirrorRecord) {
	set := func(records map[string]string, id string, fields ...any) {
		if records[id] = fmt.Sprintln(fields...); r.Removed {
			delete(records, id)
		}
	}
	switch n, j, a := r.GetNode(), r.GetJob(), r.GetAlloc(); {
	case n != nil:
		set(c.Nodes, n.Id, n.Name, n.Cordoned, n.Labels)
	case j != nil:
		set(c.Jobs, j.Id, j.Name, j.Class, j.Count, j.MaxParallel)
	case a != nil:
		set(c.Allocs, a.Id, a.Name, a.JobId, a.NodeId, a.State, a.Since.AsTime(), a.Replaces)
	}
}

func (u *upgrade) wantContents(when string, want contents) {
	u.Helper()
	got := u.contents()
	if got.Events = got.Events[:min(len(got.Events), len(want.Events))]; maps.Equal(got.Allocs, want.Allocs) && maps.Equal(got.Jobs, want.Jobs) {
		// To compare these again with a diff would take seconds.
		got.Allocs, got.Jobs, want.Allocs, want.Jobs = nil, nil, nil, nil
	}
	equal(u, "the contents "+when, got, want)
}

// finishDrains checks that the drains which the release has left open end once each, and that no accepted request runs again.
func (u *upgrade) finishDrains() {
	u.statusSays("node-140", "complete")
	u.statusSays("node-150", "the request is paused")
	u.storage.publish(bus.DrainRequest, `{"id":"done","nodes":["node-170"]}`)
	u.ebb("resume --request paused").Exits(0)
	u.statusSays("node-150", "complete")
	equal(u, "the endings", u.storage.events().endings(), []string{
		"node-100: empty", "node-110: empty", "node-120: deadline", "node-130: empty", "node-140: empty", "node-150: empty", "node-160: cancelled",
	})
	for _, node := range []string{"node-130", "node-140", "node-150"} {
		equal(u, "the allocs that left "+node, u.drainStatus(node).Ending.AllocsLeft, upgradeAllocsPerNode)
	}
	u.ebb("status node-170").Exits(0).Says("node-170 has no drain")
}

// useReleasedCommands checks the output and the exit codes of the release's commands against the current server.
func (u *upgrade) useReleasedCommands() {
	u.ebb("check node-100").Exits(0).Says("safe")
	u.ebb("check node-110").Exits(1).Says("not safe")
	u.ebb("restore node-100 node-120").Exits(0).Says("node-100: in service", "node-120: in service")
	u.ebb("plan node-200").Exits(0).Says("node-200")
	u.ebb("drain node-200 --meta ticket=OPS-2").Exits(0).Says("node-200: complete")
	u.ebb("check node-200 --json").Exits(0).Says(`"safe":true`)
	u.ebb("drain nowhere").Exits(2).Says(`unknown node "nowhere"`)

	u.ebb("pause").Exits(0).Says("paused")
	u.ebb("drain node-210 --timeout 300ms").Exits(3)
	cancelled := u.ebb("drain node-220").Says("paused")
	u.ebb("cancel node-220").Exits(0).Says("node-220: drain cancelled; in service")
	cancelled.Exits(1).Says("node-220: cancelled on request")
	u.ebb("cancel --request none").Exits(2)
	u.ebb("resume").Exits(0).Says("resumed")
	u.ebb("status node-210 --watch").Exits(0).Says("complete")
	u.ebb("status").Exits(0).Says("NODE", "node-200", "since put back in service")

	// The release knows nothing of a roll's events, and must still read the others.
	u.current.Run("roll", "node-230", "--exec", "true").Exits(0)
	events := u.ebb("events --all --json")
	u.ebb("drain node-240 --id last").Exits(0)
	events.Says(`"meta":{"ticket":"OPS-1"}`, `"meta":{"ticket":"OPS-2"}`, `"requestId":"last"`)
	u.ebb("events --no-follow").Exits(0).Says("drain.complete", "node-230", "node-240")
}

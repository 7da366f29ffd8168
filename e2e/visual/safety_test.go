//go:build browser

package visual

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv"
)

func TestPageIsGreenOnlyForANodeThatIsSafeToSwitchOff(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 4)
	policy := t.TempDir() + "/policy.yaml"
	testenv.Check(t, os.WriteFile(policy, []byte("steps: [{name: backup, at: empty, selector: db, command: "+strconv.Quote(heldStep("backup"))+"}]"), 0o600))
	fleet.Label("node-4", "db", "yes")
	s := newStack(t, c.StartBridge, "EBB_CONFIG="+policy)
	s.start("steprunner")
	s.ebb("drain node-1 node-2 node-3 --concurrency 3").Exits(0)
	s.ebb("drain node-4 --detach").Exits(0)
	s.ebb("restore node-2").Exits(0)
	fleet.Run(sim.Job{Name: "late"}, "node-3")
	b := s.open("nats")

	b.Shows(row("node-2"), "since put back in service")
	b.Shows(row("node-3"), "still cordoned; not safe to switch off")
	b.Shows(row("node-4"), "waiting for backup", "not safe to switch off")
	equal(t, "the green rows", b.Texts(".row:has(.badge[data-state=drained]) h3"), "node-1")
	equal(t, "the drained nodes of the fleet", b.Texts(".fleet tbody tr:first-child [data-label=drained]"), "1")

	s.release("backup", 3, "node-4")
	s.ebb("cordon node-2 --requested-by storage-team -m overheating").Exits(0)
	b.Shows("#started "+row("node-4")+" .badge", "blocked")
	b.Shows(row("node-2"), "and cordoned again", "Cordon requested by storage-team", "“overheating”")
}

func TestPageActsOnlyOnTheDrainThatItShowed(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 3)
	runUnmovable(fleet, "node-1")
	s := newStack(t, c.StartBridge, withAPI)
	s.ebb("drain node-1 --id first --detach").Exits(0)
	b := s.openAs("operator", s.services["nats"].URL())
	b.Shows(row("node-1"), "blocked")
	b.Press(button("Cancel the work on node-1"))
	b.Shows("dialog[open]", "Cancel the work on node-1?")

	// The reason has a right-to-left override, which must not reverse the note that follows it.
	s.ebb("cancel node-1 -m \u202ereason").Exits(0)
	b.Await(find(row("node-1")+" .notes bdi:last-child")+"?.innerText", "not cordoned")
	s.ebb("drain node-1 --id second --detach").Exits(0)
	b.Shows(row("node-1"), "in second", "blocked")
	b.Press("#proceed")
	b.Shows("#answer", "Not sent")
	equal(t, "whether the second drain was cancelled", strings.Contains(s.ebb("status node-1").Exits(0).Stdout(), "cancelled"), false)
}

func TestPageDoesNotCallABlockedRollRunning(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 4)
	runUnmovable(fleet, "node-1")
	s := newStack(t, c.StartBridge, withAPI)
	s.Run("roll", "node-1", "node-2", "--id", "december", "--concurrency", "2", "--exec", heldStep("exec"))
	b := s.openAs("operator", s.services["nats"].URL())
	const state = `document.querySelector(".request .summary .badge")?.lastChild.data`
	b.Await(state, "partly blocked")
	s.release("exec", 0, "node-2")
	b.Await(state, "blocked")
	b.Confirm("Cancel the work on node-1")
	b.Shows(row("node-1"), "cancelled")
}

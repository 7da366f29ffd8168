//go:build browser

package visual

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ebb/ebb/internal/driver/sim"
)

func TestPageFollowsARoll(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 12)
	var nodes []string
	for i := range 12 {
		nodes = append(nodes, fmt.Sprint("node-", i+1))
	}
	fleet.Run(sim.Job{Name: "shop/web", MaxParallel: 4, StartDelay: 100 * time.Millisecond}, nodes...)
	fleet.Run(sim.Job{Name: "shop/search", StartDelay: time.Hour}, "node-6", "node-6", "node-12")
	s := newStack(t, c.StartBridge, withAPI)
	s.release("exec", 0, nodes[:4]...)
	s.release("verify", 0, nodes[:3]...)
	s.Run(append([]string{
		"roll", "--id", "december", "--concurrency", "3", "--requested-by", "patch-bot", "-m", "kernel 6.12", "--meta", "ticket=OPS-1", "--user", "operator",
		"--exec", heldStep("exec"), "--verify", heldStep("verify"),
	}, nodes...)...)
	b := s.openAs("operator", s.services["nats"].URL())

	b.Shows(".request .summary", "Roll december", "3 of 12 nodes done", "3 under way", "6 to go", "remaining, until", "by patch-bot login: operator", "“kernel 6.12”", "ticket=OPS-1")
	b.Shows(".underWay "+row("node-4"), "running verify")
	b.Shows(".underWay "+row("node-5"), "running exec")
	b.Shows(".underWay "+row("node-6"), "draining", "allocations gone", "shop/search")
	equal(t, "the steps of node-4", b.Eval("[..."+find(row("node-4")+" .steps")+".children].map((step) => step.textContent)"), "drain (done),exec (done),verify (now),restore (to come)")
	equal(t, "the next nodes", b.Texts(".next h4"), strings.Join(nodes[6:], ","))
	equal(t, "the nodes that are done", b.Eval(`[...document.querySelectorAll(".finished h3")].map((name) => name.innerText).sort()`), "node-1,node-2,node-3")
	b.Await("document.title", "3 of 12 done · ebb")
	equal(t, "the progress for a screen reader", b.Eval(find("[role=progressbar]")+".ariaValueText"), "3 of 12 nodes done")
	equal(t, "the drains that are listed a second time", b.Texts("#started, #ended"), "")
	b.FitsEveryScreen("roll")

	// Nothing is sent without a confirmation, and the dialog gives the focus back.
	b.Press(button("Cancel the roll december"))
	b.Shows("dialog[open]", "This cannot be undone")
	b.FitsEveryScreen("question")
	b.Do(chromedp.KeyEvent(kb.Enter))
	b.Lacks("dialog[open]")
	equal(t, "the focus", b.Eval("document.activeElement.ariaLabel"), "Cancel the roll december")

	b.Press(button("Pause the roll december"))
	b.Do(chromedp.SendKeys("#reason", "lunch"))
	b.Press("#proceed")
	b.Shows(".request .summary", "paused (lunch) by the page (login: operator)")
	b.Confirm("Resume the roll december")
	b.Shows(".request .summary .badge", "running")
	b.Confirm("Cancel the roll december")
	b.Shows(".request .summary .badge", "cancelled")
}

func TestPageRaisesAlarmsForAHaltedRollAndANodeThatDidNotReturn(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 24)
	s := newStack(t, c.StartBridge, withAPI)
	s.Run("roll", "node-1", "node-2", "--id", "december", "--before", heldStep("before"), "--return-timeout", "1s")
	b := s.openAs("operator", s.services["nats"].URL())
	b.Shows(row("node-1"), "running before")
	equal(t, "the alarms of a roll that runs", b.Texts(".alarm"), "")
	fleet.SetObstacles("node-1", "a missing driver")
	s.ebb("drain node-24").Exits(0) // The mirror has the obstacle by the time that it shows this later cordon.
	s.release("before", 0, "node-1")
	b.Shows("#alerts", "The roll december has halted", "node-1 failed", "1 node did not return in time: node-1")
	b.Shows(".failed "+row("node-1")+" [data-step=failed]", "restore")
	b.Shows(".request .summary", "To carry on after that, run the roll's command again.")
	equal(t, "the reason of the roll's blocker", b.Texts(".summary .reason"), "failures")
	b.Await("document.title", "⚠ Roll halted · ⚠ 1 node did not return · 0 of 2 done · ebb")
	b.FitsEveryScreen("halted")

	// The alarms are in every view, and stay on the screen of a phone.
	b.Do(chromedp.EmulateViewport(360, 600))
	b.Eval(`location.hash = "find=node"`)
	b.Shows("#found", "Nodes that match 24")
	b.Eval("scrollTo(0, 1000)")
	equal(t, "whether the alarms are on the screen", b.Eval("scrollY > 600 && "+find(".alarm")+".getBoundingClientRect().top === 0"), "true")

	b.Press(`#alerts a[href="#request=december"]`)
	b.Shows("main", "Roll december")
	fleet.SetObstacles("node-1")
	b.Lacks(".alarm[data-key=overdue]")
	b.Shows("#alerts", "The roll december has halted")
	b.Confirm("Try the failed nodes of the roll december again")
	b.Lacks(".alarm")

	// A drain request can wait for its nodes too. Giving up on it does not end the alarm of a node that is down.
	s.ebb("drain node-3 node-4 --id disks --hold-until restored --return-timeout 1s --detach").Exits(0)
	b.Shows("#alerts", "1 node did not return in time: node-3")
	fleet.Kill("node-3")
	b.Eval(`location.hash = "request=disks"`)
	b.Shows(row("node-3"), "the node is down")
	b.Confirm("Cancel the request disks")
	b.Shows(row("node-4"), "cancelled")
	b.Shows("#alerts", "1 node did not return in time: node-3")
	fleet.Boot("node-3")
	b.Lacks(".alarm")
	b.Confirm("Restore node-3")
	b.Shows(row("node-3"), "since put back in service")
}

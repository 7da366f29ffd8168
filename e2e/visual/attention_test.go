//go:build browser

package visual

import (
	"testing"

	"github.com/chromedp/chromedp"
)

// fromTheTop is an expression for the headings of the page, in their order on the screen.
const fromTheTop = `[...document.querySelectorAll("main h2")]
	.sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top).map((heading) => heading.innerText)`

func TestPageShowsWhatNeedsAttentionBeforeWhatHasEnded(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 4)
	runUnmovable(fleet, "node-4")
	s := newStack(t, c.StartBridge)
	s.ebb("roll node-1 node-2 node-3 --id first --concurrency 3 --exec true").Exits(0)
	s.ebb("drain node-4 --detach").Exits(0)
	b := s.open("nats")
	b.Do(chromedp.EmulateViewport(390, 844))
	b.Shows("#started .badge", "blocked")
	equal(t, "the page after a roll", b.Eval(fromTheTop), "Under way 1,Roll first,Finished in first 3,Fleet 4 nodes")
	equal(t, "the reason", b.Texts("#started .reason"), "budget")
	for width := int64(320); width <= 430; width += 10 {
		b.Do(chromedp.EmulateViewport(width, 844))
		equal(t, "the flags that are on two lines", b.Eval(brokenFlags), "")
	}

	// The first roll's drains of node-2 and node-3 are not listed as drains.
	second := s.Run("roll", "node-1", "--id", "second", "--exec", heldStep("exec"))
	b.Shows(".underWay "+row("node-1"), "running exec")
	equal(t, "the page during a roll", b.Eval(fromTheTop), "Roll second,Other drains 1,Finished in second 0,Other rolls,Fleet 4 nodes")
	equal(t, "the link above the roll", b.Texts(".blocked-below:first-child a"), "node-4")

	// A roll that has failed with a node out of service stays above a later one.
	s.release("exec", 3, "node-1")
	second.Exits(1)
	s.ebb("roll node-3 --id third --exec true").Exits(0)
	b.Await(fromTheTop+".slice(0, 3)", "Roll second,Other drains 1,Roll third")
	b.FitsEveryScreen("three-rolls")
}

func TestPageRaisesAnAlarmWhenARollHasLostItsCommand(t *testing.T) {
	t.Parallel()
	c, _ := newFleet(t, 2)
	s := newStack(t, c.StartBridge)
	command := []string{"roll", "node-1", "node-2", "--id", "december", "--exec", heldStep("exec")}
	roll := s.Run(command...)
	b := s.open("nats")
	b.Shows(row("node-1"), "running exec")
	roll.Kill()
	s.release("exec", 0, "node-1") // The step's shell may have outlived the roll.
	b.Shows(".summary .reason", "runner")
	equal(t, "the alarms in the first minute", b.Texts(".alarm"), "")

	// From here on, each answer is dated a minute later.
	b.Eval(`Response.prototype.json = async function () {
		const body = JSON.parse(await this.text());
		body.overview.now = new Date(Date.parse(body.overview.now) + 60_000).toISOString();
		return body;
	}`)
	b.Shows("#alerts", "The roll december has lost its 'ebb roll' command, with 1 node out of service. Run that again with the same --id")
	b.Await("document.title", "⚠ Roll lost its command · 0 of 2 done · ebb")
	b.FitsEveryScreen("lost-command")
	s.Run(command...)
	b.Lacks(".alarm[data-key^=unattended]")
}

func TestPageMarksTheNodesThatARollHasLeftCordoned(t *testing.T) {
	t.Parallel()
	c, _ := newFleet(t, 3)
	s := newStack(t, c.StartBridge)
	roll := s.Run("roll", "node-1", "node-2", "--id", "december", "--exec", heldStep("exec"))
	b := s.open("nats")
	b.Shows(row("node-1"), "running exec")
	s.ebb("cordon node-1").Exits(0)
	s.release("exec", 0, "node-1", "node-2")
	roll.Exits(0)
	b.Shows(".request .summary", "complete", "2 of 2 nodes done, 1 left cordoned")
	b.Shows(".finished .row:first-child", "node-1", "done, left cordoned", "it stays cordoned")
	const green = `[...document.querySelectorAll(".headline:has(.badge[data-state=drained]) a")].map((name) => name.innerText).sort()`
	equal(t, "what is green", b.Eval(green), "node-2")
	b.FitsEveryScreen("left-cordoned")

	s.ebb("uncordon node-1").Exits(0)
	b.Await(green, "december,node-1,node-2")
}

//go:build browser

package visual

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv"
)

func TestPageFindsAndLinksNodesDrainsAndRequests(t *testing.T) {
	t.Parallel()
	// The Persian has a zero-width non-joiner, and the Japanese an ideographic space. Go's quoting escapes both.
	const persian, japanese = "به\u200cروزرسانی هسته 6.12", "カーネル\u3000更新"
	c, fleet := newFleet(t, 19)
	fleet.Run(sim.Job{Name: "web"}, "node-1")
	runUnmovable(fleet, "node-10")
	s := newStack(t, c.StartBridge)
	s.Run("drain", "node-1", "--now", "--id", "a/b #1", "-m", persian, "--meta", "理由="+japanese).Exits(0)
	s.ebb("drain node-10 node-11 node-12 node-13 node-14 node-15 node-16 node-17 node-18 node-19 --detach").Exits(0)
	b := s.open("nats")

	b.Do(chromedp.KeyEvent(kb.Tab+kb.Tab), chromedp.KeyEvent("node-1"))
	b.Shows("#found h2", "Nodes that match 11")
	equal(t, "the first match", b.Texts("#found .row:first-child h3"), "node-1")
	b.Do(chromedp.KeyEvent("x"))
	b.Shows("main", "Nothing matches “node-1x”")
	b.Reload()
	b.Shows("main", "Nothing matches “node-1x”")
	equal(t, "the search after a reload", b.Eval(find("#filter")+".value"), "node-1x")

	b.Press(".back a")
	b.Press("#ended h3 a")
	b.Shows("#found h2", "Node")
	b.Reload()
	b.Shows(".timeline", "“"+persian+"”", "理由="+japanese, "forced as asked")
	equal(t, "the direction of the reason", b.Eval(find(".timeline bdi:dir(rtl)")+".innerText"), persian)
	b.Shows(".row .badge[data-state=forced]", "forced as asked")
	equal(t, "whether it blames a deadline", strings.Contains(b.Texts("main"), "deadline"), false)
	b.FitsEveryScreen("node")

	b.Press(`a[href^="#drain="]`)
	b.Shows("#found h2", "Drain")
	b.Reload()
	b.Shows("#found", "node-1", "forced as asked")
	drain := b.Eval("location.href")
	b.Press(`a[href^="#request="]`)
	b.Shows(".request", "Request a/b #1")
	b.Reload()
	b.Shows(".request", "Request a/b #1", persian)
	equal(t, "the request's nodes", b.Texts(".row h3"), "node-1")

	s.ebb("drain node-1").Exits(0)
	b.Eval(`location.href = "` + drain + `"`)
	b.Shows("main", "ebb keeps only each node's latest drain")
}

func TestPageShowsAQueueInOrderWithTrueTimesAndEachCommandOnce(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 24)
	var waiting []string
	for i := range 22 {
		fleet.AddNodes(fmt.Sprint("w", i))
		waiting = append(waiting, fmt.Sprint("w", i))
	}
	runUnmovable(fleet, "node-2", "node-3", "node-4")
	s := newStack(t, c.StartBridge, "TZ=America/New_York")
	s.ebb("drain --spacing 20m --detach " + strings.Join(waiting, " ")).Exits(0)
	// The first node gives the request a typical time, from which the start of the last could be guessed.
	s.ebb("drain node-1 node-2 node-3 node-4 node-5 --concurrency 3 --detach").Exits(0)
	b := s.open("nats")
	_, err := chromedp.Call(b.Tab, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "Asia/Tokyo"})
	testenv.Check(t, err)
	b.Reload()

	b.Await(`document.querySelectorAll("#started .badge[data-state=blocked]").length`, "3")
	equal(t, "the top of the queue", b.Texts("#queue .row:nth-child(-n+3) h3"), "node-5,w1,w2")
	equal(t, "the start of a node that waits for a slot", b.Texts(row("node-5")+" .facts"), "when a slot is free")
	b.Shows(row("w2"), "not before", ", in 39m")

	b.Shows("#about", "Times are in Asia/Tokyo")
	started := b.Eval(`new Date(Date.parse(` + find(row("w0")+" .timeline li:nth-child(2) time") + `.dateTime) + 20 * 60_000).toISOString()`)
	next, err := time.Parse(time.RFC3339, started)
	testenv.Check(t, err)
	inTokyo := next.In(time.FixedZone("", 9*60*60)).Format(time.TimeOnly)
	b.Shows(row("w1")+" .facts", inTokyo)
	b.Shows(row("w1")+" .blockers", "the next is at", inTokyo)

	equal(t, "how often the same remedy is offered", strings.Count(b.Texts("main code"), "--now"), 1)
	b.Press(`a[aria-label="Remedies for node-4"]`)
	b.Shows("#found", "ebb drain node-4 --now")
	b.Press(".back a")
	s.ebb("pause").Exits(0)
	b.Shows("#warnings", "All drains are paused")
	b.Shows(row("node-4"), "paused")
	b.Await(`[...document.querySelectorAll(".fleet tfoot :is([data-label=blocked], [data-label=paused])")].map((cell) => cell.dataset.label + " " + cell.innerText)`, "paused 3")
	equal(t, "how often the page says how to resume", strings.Count(b.Texts("body"), "ebb resume"), 1)
}

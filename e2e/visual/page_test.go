//go:build browser

package visual

import (
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestPageShowsAFleet(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 24)
	slow := sim.Job{StartDelay: time.Hour, StopDelay: time.Second}
	run := func(name string, like sim.Job, nodes ...string) {
		like.Name = name
		fleet.Run(like, nodes...)
	}
	run("shop/web", sim.Job{StartDelay: 1500 * time.Millisecond, StopDelay: 700 * time.Millisecond}, "node-2", "node-2", "node-2", "node-11", "node-12", "node-20")
	run("shop/search", slow, "node-2", "node-2", "node-13", "node-21")
	run("billing/invoices", sim.Job{Class: ebbv1.Class_CLASS_BATCH}, "node-2")
	run("billing/ledger", slow, "node-3")
	run("shop/cache", sim.Job{StartDelay: time.Second, StopDelay: time.Second}, "node-3", "node-3", "node-14")
	fleet.Edit("billing/ledger", func(job *sim.Job) { job.MaxParallel = 0 })
	fleet.Kill("node-23")
	s := newStack(t, c.StartBridge)
	b := s.open("nats")
	b.Shows("main", "24 nodes", "No drain is under way")

	s.ebb("drain node-1").Exits(0)
	s.Run("drain", "node-2", "node-3", "--concurrency", "2", "--requested-by", "patch-bot", "-m", "kernel 6.12", "--detach").Exits(0)
	s.ebb("drain node-9 node-10 node-15 node-16 --spacing 20m --detach").Exits(0)
	b.Shows("#started .row", "node-3", "blocked", "Requested by patch-bot", "waiting will not help", "ebb drain node-3 --now")
	b.Shows("#started .row:last-child", "node-2", "4 of 6 allocations gone", "6 of 6; keeps 5", "3 of 4; keeps 3")
	b.Shows("#queue", "node-10", ", in 19m")
	b.Shows("#ended", "node-1", "complete")
	b.Await(`[...document.querySelector(".fleet tbody tr").cells].map((cell) => cell.innerText)`, "eu-west-1a,,1,1,0,1,0,5")
	words := b.Eval(`document.querySelector(".blockers .message").innerText`)
	testenv.Await(t, "ebb status to say what the page says", func() bool {
		status := s.ebb("status node-3").Exits(0).Stdout()
		return words != "" && strings.Contains(status, words) && strings.Contains(status, "ebb drain node-3 --now")
	})

	backgrounds := map[string]bool{}
	for _, scheme := range []string{"dark", "light"} {
		b.Prefer(scheme)
		backgrounds[b.Eval("getComputedStyle(document.body).backgroundColor")] = true
	}
	equal(t, "the backgrounds", len(backgrounds), 2)
	equal(t, "what was fetched from elsewhere", b.Eval(`performance.getEntriesByType("resource").filter((r) => !r.name.startsWith(origin))`), "")
	b.FitsEveryScreen("drains")
	b.Shows("#about", "The page is read-only: the HTTP API is off")
	equal(t, "the buttons that act, and the link to another login", b.Texts("[data-action], #about a"), "")
}

func TestPageShowsMarkupAsTextAndWorksByKeyboard(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror="document.title='owned'"><b>bold</b>`
	c := testenv.NewSim(t)
	c.Simulator().AddNodes(markup)
	c.Simulator().Label(markup, "zone", markup)
	c.Run(testenv.Workload{Name: markup, Class: ebbv1.Class_CLASS_BATCH}, markup, "n1")
	s := newStack(t, c.StartBridge)
	s.Run("drain", markup, "n1", "--concurrency", "2", "-m", markup, "--meta", markup, "--requested-by", markup, "--detach").Exits(0)
	b := s.open("coordinator")
	b.Shows("#started", markup+" is batch work", "Requested by "+markup, "n1")
	b.Shows(".fleet", markup)
	equal(t, "the elements made of it", b.Eval(`document.querySelectorAll("main img, main b").length`), "0")

	b.Do(chromedp.KeyEvent(kb.Tab+kb.Tab), chromedp.KeyEvent("<IMG"))
	b.Shows("#found h2", "Nodes that match 1")
	for tabs := 0; b.Eval("document.activeElement.innerText") != "Details"; tabs++ {
		if b.Do(chromedp.KeyEvent(kb.Tab)); tabs > 10 {
			t.Fatal("the details cannot be reached by keyboard")
		}
	}
	b.Do(chromedp.KeyEvent(kb.Enter))
	b.Shows(".timeline", "requested by "+markup)
	s.Run("drain", markup, "--id", "second", "--detach").Exits(0)
	b.Shows(".timeline", "in request second")
	equal(t, "the focus after an update", b.Eval("document.activeElement.innerText"), "Details")
	equal(t, "the elements made of it", b.Eval(`document.querySelectorAll("main img, main b").length`), "0")
}

func TestPageSaysWhenItCannotBeTrusted(t *testing.T) {
	t.Parallel()
	c := testenv.NewSim(t)
	s := newStack(t, c.StartBridge)
	b := s.open("deadline")
	c.Outage(func() {
		b.Shows("#warnings", "The mirror of the cluster is stale", "cannot reach the simulator")
		b.Await(find("#contact")+`.innerText + ", " + document.title`, "Not live, Not live · ebb")
	})
	b.Shows("#contact", "Live")

	// A phone wakes the page after a minute.
	b.Eval(`window.wake = (now = Date.now) => { Date.now = () => now() + 60_000; document.dispatchEvent(new Event("visibilitychange")); Date.now = now }`)
	equal(t, "the contact before the next answer", b.Eval("(wake(), "+find("#contact")+".innerText)"), "Connecting")
	b.Shows("#contact", "Live")

	b.Eval(`Number.prototype.toLocaleString = null`)
	b.Shows("#alerts", "the page cannot show ebb's answer")
	b.Shows("#contact", "Not live")
	b.Reload()

	s.services["coordinator"].Kill()
	b.Shows("#alerts", "Lost contact: no coordinator is answering", "What is shown is from")
	s.start("coordinator")
	b.Shows("#contact", "Live")

	s.services["nats"].Kill()
	b.Shows("#alerts", "Lost contact: cannot reach NATS")
	s.start("nats")
	b.Shows("#contact", "Live")

	// A frozen server keeps its connection open.
	s.services["deadline"].Signal(syscall.SIGSTOP)
	b.Shows("#alerts", "Lost contact: the server does not answer")
	s.services["deadline"].Signal(syscall.SIGCONT)
	b.Shows("#contact", "Live")
}

func TestPageStaysSmallAtTenThousandNodes(t *testing.T) {
	t.Parallel()
	s := newStack(t, func(e *testenv.Ebb) *testenv.Service {
		return e.Serve(nil, strings.Fields("bridge --cluster sim --sim-nodes 10000 --sim-allocs-per-node 2 --sim-start-delay 1h")...).Ready()
	})
	s.ebb("drain -l pool --concurrency 200 --detach").Exits(0).HideOutput()
	b := s.open("nats")
	b.Shows("main", "10,000 nodes", "Queue 9,800", "And 176 more")
	equal(t, "whether it has few elements", b.Eval(`document.querySelectorAll("*").length < 5000`), "true")
	b.Do(chromedp.KeyEvent(kb.Tab+kb.Tab), chromedp.KeyEvent("node-9999"))
	b.Shows("#found", "Nodes that match 1\n", "node-9999", "queued")
}

func TestPageOfTheDemoKeepsRollingAndHasABlockedDrain(t *testing.T) {
	t.Parallel()
	demo := testenv.NewEbb(t).Run("demo", "--web", "--sim-nodes", "3", "--sim-start-delay", "100ms").Says("Watch it at")
	b := newBrowser(t, regexp.MustCompile(`http://[\d.:]+`).FindString(demo.Stdout()))
	b.Shows("#started", "db-1", "blocked", "waiting will not help", "ebb drain db-1 --now")
	b.Shows("#rolls", "patch-", "complete")

	// A paused roll that has nodes to go cannot end before it is cancelled.
	b.Confirm("Pause all drains and rolls")
	b.Await(`/paused.*to go/s.test(document.querySelector(".request .summary").innerText)`, "true")
	id := b.Eval(find(".request h2 a") + ".innerText")
	b.Confirm("Cancel the roll " + id)
	b.Await(`document.querySelector(".request h2 a").innerText !== "`+id+`"`, "true")
	demo.Signal(syscall.SIGINT).Exits(0)
}

//go:build browser

package visual

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/testenv"
)

func TestPageKeepsWhatIsBeingReadInItsPlace(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 24)
	runUnmovable(fleet, "node-1", "node-2", "node-3")
	s := newStack(t, c.StartBridge)
	s.ebb("drain node-1 node-2 node-3 --concurrency 3 --detach").Exits(0)
	b := s.open("nats")
	b.Do(chromedp.EmulateViewport(700, 400))
	b.Await(`document.querySelectorAll("#started .badge[data-state=blocked]").length`, "3")

	// The drain completes while it is open, and so many others end after it that the list of ended drains has no place for it.
	b.Press(row("node-3") + " summary")
	b.Shows(row("node-3"), "cordoned")
	b.Eval(find(row("node-3")) + ".scrollIntoView()")
	top := "Math.round(" + find(row("node-3")) + ".getBoundingClientRect().top)"
	before := b.Eval(top)
	fleet.Purge("ledger-node-3")
	b.Shows("#started "+row("node-3")+" .badge", "complete")
	s.ebb("drain -l zone=eu-west-1b --concurrency 8").Exits(0)
	s.ebb("drain -l zone=eu-west-1c --concurrency 8").Exits(0)
	s.ebb("restore node-3").Exits(0)
	b.Shows("#started "+row("node-3"), "since put back in service", "cordoned")
	equal(t, "the focus", b.Eval("document.activeElement.ariaLabel"), "Details of node-3")
	b.Await("Math.abs("+top+" - "+before+") <= 2", "true")
	b.Press(row("node-3") + " summary")
	b.Eval("document.activeElement.blur()")
	b.Lacks(row("node-3"))

	// The drain ends while the pointer is on one of its commands, and another drain's command would take that place.
	b.Do(chromedp.EmulateViewport(1280, 740))
	b.Eval("scrollTo(0, 0)")
	b.Eval(`navigator.clipboard.writeText = async (text) => (window.copied = text)`)
	command := b.Eval(find(".remedies code") + ".innerText")
	centre := func(edge, size string) float64 {
		at, err := strconv.ParseFloat(b.Eval("((box) => box."+edge+" + box."+size+" / 2)("+find(".remedies button")+".getBoundingClientRect())"), 64)
		testenv.Check(t, err)
		return at
	}
	pointUntil := func(expression string) {
		testenv.Await(t, expression, func() bool {
			b.Do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, centre("x", "width"), centre("y", "height")))
			return b.Eval(expression) == "true"
		})
	}
	pointUntil(find("#contact") + `.innerText === "Held"`)
	fleet.Purge("ledger-" + b.Texts("#started .row:first-child h3"))
	pointUntil(`document.title === "1 blocked · ebb"`)
	b.Do(chromedp.MouseClickXY(centre("x", "width"), centre("y", "height")))
	b.Await("window.copied", command)
	b.Shows("#outcome", "Copied: "+command)
	b.Do(chromedp.MouseClickXY(1, 1), chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 1, 1))
	b.Shows("#started h2", "Under way 1")

	// A row that has the focus goes when its node does.
	b.Eval(`location.hash = "find=node-8"`)
	b.Shows("#found", "in service")
	b.Eval(find(row("node-8")) + ".focus()")
	fleet.Delete("node-8")
	b.Shows("main", "Nothing matches")

	// Two blockers of a node can have the same key.
	b.Eval(`import("./dom.js").then(({ fill, h }) => {
		const list = h("ul");
		for (const texts of ["ab", "cd"]) fill(list, [...texts].map((text) => h("li", { "data-key": "same" }, text)));
		window.updated = list.textContent;
	})`)
	b.Await("window.updated", "cd")
}

func TestPageWorksInManyTabsAndNamesItsLimit(t *testing.T) {
	t.Parallel()
	s := newStack(t, testenv.NewSim(t).StartBridge)
	b := s.open("nats")
	for range 6 {
		b = b.NewTab(s.services["nats"].URL())
		b.Shows("#contact", "Live")
	}
	var viewers sync.WaitGroup
	for i := range 40 {
		viewers.Go(func() {
			if reply := s.search(t.Context(), strconv.Itoa(i)); !strings.Contains(reply, `"overview"`) || strings.Contains(reply, "limit") {
				t.Errorf("one of 40 viewers got %q", reply)
			}
		})
	}
	viewers.Wait()

	leave := s.crowd()
	b.Shows("#alerts", "too many viewers", "32 different views each second, which is the limit")
	leave()
	b.Shows("#contact", "Live")
}

// search asks for a view as the page of another viewer would. It returns the reply or the error.
func (s *stack) search(ctx context.Context, text string) string {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.services["nats"].URL()+"/overview?find="+text, nil)
	request.SetBasicAuth("observer", s.Password("observer"))
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = reply.Body.Close() }()
	body, _ := io.ReadAll(reply.Body)
	return string(body)
}

// crowd asks for more different views than the server can update, until leave is called.
func (s *stack) crowd() (leave func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	pace := rate.NewLimiter(300, 100)
	var viewers sync.WaitGroup
	viewers.Go(func() {
		for n := 0; pace.Wait(ctx) == nil; n++ {
			viewers.Go(func() { s.search(ctx, strconv.Itoa(n)) })
		}
	})
	return func() {
		cancel()
		viewers.Wait()
	}
}

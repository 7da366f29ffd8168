//go:build browser

package visual

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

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
	equal(t, "where the row is on the screen", b.Eval(top), before)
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
	x, y := centre("x", "width"), centre("y", "height")
	point := func() { b.Do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y)) }
	point()
	fleet.Purge("ledger-" + b.Texts("#started .row:first-child h3"))
	testenv.Await(t, "the page to learn that the drain has ended", func() bool {
		point()
		return b.Eval("document.title") == "1 blocked · ebb"
	})
	b.Shows("#contact", "Held")
	b.Do(chromedp.MouseClickXY(x, y))
	b.Await("window.copied", command)
	b.Shows("#outcome", "Copied: "+command)
	b.Do(chromedp.MouseClickXY(1, 1), chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 1, 1))
	b.Shows("#started h2", "Under way 1")
}

func TestPageWorksInManyTabsAndNamesItsLimit(t *testing.T) {
	t.Parallel()
	s := newStack(t, testenv.NewSim(t).StartBridge)
	b := s.open("nats")
	for range 6 {
		b.NewTab(s.services["nats"].URL()).Shows("#contact", "Live")
	}
	// The server cannot tell these requests from those of 40 more viewers.
	b.Eval(`Promise.all(Array.from({ length: 40 }, () => fetch("overview", { cache: "no-store" }).then((reply) => reply.json())))
		.then((replies) => (window.served = replies.filter(({ overview }) => overview.cluster).length))`)
	b.Await("window.served", "40")

	crowd := s.crowd("nats")
	b.Eval(`location.hash = "node=n1"`)
	b.Shows("#alerts", "too many viewers", "32 different views each second, which is the limit")
	crowd()
	b.Shows("#contact", "Live")
}

// crowd asks a service for more different views than it can serve, until leave is called.
func (s *stack) crowd(service string) (leave func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	address, password := s.services[service].URL(), s.Password("observer")
	client, pace := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 200}}, time.NewTicker(2*time.Millisecond)
	var viewers sync.WaitGroup
	for i := range 100 {
		viewers.Go(func() {
			for n := 0; ; n++ {
				select {
				case <-ctx.Done():
					return
				case <-pace.C:
				}
				request, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s/overview?find=%d-%d", address, i, n), nil)
				request.SetBasicAuth("observer", password)
				if reply, err := client.Do(request); err == nil {
					_, _ = io.Copy(io.Discard, reply.Body)
					_ = reply.Body.Close()
				}
			}
		})
	}
	return func() {
		cancel()
		viewers.Wait()
		pace.Stop()
	}
}

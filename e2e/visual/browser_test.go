//go:build browser

package visual

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ebb/ebb/internal/testenv"
)

// browser is one tab of a headless Chromium that can reach only loopback.
type browser struct {
	tb testing.TB
	// Tab is the context for chromedp's own calls.
	Tab context.Context
}

// newBrowser opens a tab at the URL. It needs chromium on PATH.
func newBrowser(tb testing.TB, url string) *browser {
	tb.Helper()
	program, err := exec.LookPath("chromium")
	testenv.Check(tb, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.WindowSize(1440, 900),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(tb.Context()), options...)
	tb.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(allocator)
	tb.Cleanup(closeTab)
	b := &browser{tb, tab}
	b.Do(chromedp.Navigate(url))
	return b
}

// Do carries out actions.
func (b *browser) Do(actions ...chromedp.Action[chromedp.Void]) {
	b.tb.Helper()
	testenv.Check(b.tb, chromedp.Do(b.Tab, actions...))
}

// Eval is the value of a JavaScript expression, as a string.
func (b *browser) Eval(expression string) string {
	b.tb.Helper()
	value, err := chromedp.Run(b.Tab, chromedp.Evaluate[string]("String("+expression+")"))
	testenv.Check(b.tb, err)
	return value
}

// Shows waits until the visible text of the element that matches the selector contains all of the texts.
func (b *browser) Shows(selector string, texts ...string) {
	b.tb.Helper()
	var shown string
	defer func() {
		if b.tb.Failed() {
			b.tb.Log(shown)
		}
	}()
	for _, text := range texts {
		testenv.Await(b.tb, selector+" to show "+text, func() bool {
			shown = b.Eval("document.querySelector('" + selector + "')?.innerText")
			return strings.Contains(shown, text)
		})
	}
}

// Screenshot writes the whole page as a PNG.
func (b *browser) Screenshot(path string) {
	b.tb.Helper()
	image, err := chromedp.Run(b.Tab, chromedp.FullScreenshot(100))
	testenv.Check(b.tb, err)
	testenv.Check(b.tb, os.WriteFile(path, image, 0o600))
}

//go:build browser

package visual

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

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
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.WindowSize(1280, 900), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// Chromium would otherwise render its own address bar as web pages, at more cost than the page under test.
		chromedp.Flag("disable-features", "site-per-process,Translate,PreloadTopChromeWebUI,InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup"),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(tb.Context()), options...)
	tb.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(allocator)
	tb.Cleanup(closeTab)
	b := &browser{tb, tab}
	b.Do(chromedp.Navigate(url))
	return b
}

// NewTab opens another tab of the same browser.
func (b *browser) NewTab(url string) *browser {
	b.tb.Helper()
	tab, closeTab := chromedp.NewContext(b.Tab)
	b.tb.Cleanup(closeTab)
	other := &browser{b.tb, tab}
	other.Do(chromedp.Navigate(url))
	return other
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
			shown = b.Eval(find(selector) + "?.innerText")
			return strings.Contains(shown, text)
		})
	}
}

// find returns an expression for the first element that matches a selector.
func find(selector string) string { return "document.querySelector(" + strconv.Quote(selector) + ")" }

// Texts returns the visible text of each element that matches the selector, with commas between them.
func (b *browser) Texts(selector string) string {
	b.tb.Helper()
	return b.Eval("[...document.querySelectorAll(" + strconv.Quote(selector) + ")].map((element) => element.innerText)")
}

// Await waits until a JavaScript expression has this value.
func (b *browser) Await(expression, want string) {
	b.tb.Helper()
	defer func() {
		if b.tb.Failed() {
			b.tb.Log(b.Texts("body"))
		}
	}()
	testenv.Await(b.tb, expression+" to be "+want, func() bool { return b.Eval(expression) == want })
}

// Lacks waits until no element matches the selector.
func (b *browser) Lacks(selector string) {
	b.tb.Helper()
	b.Await(find(selector), "null")
}

// Press waits for an element, and presses it with the keyboard. Unlike a click, that cannot miss an element that has just moved.
func (b *browser) Press(selector string) {
	b.tb.Helper()
	b.Await("("+find(selector)+"?.focus(), "+find(selector)+" === document.activeElement)", "true")
	b.Do(chromedp.KeyEvent(kb.Enter))
}

// Confirm presses the button that has this name, and says yes to the question.
func (b *browser) Confirm(name string) {
	b.tb.Helper()
	b.Press(button(name))
	b.Shows("dialog[open]", name+"?")
	b.Press("#proceed")
	b.Await(`document.querySelector("#proceed").checkVisibility()`, "false")
	b.Do(chromedp.KeyEvent(kb.Escape))
	b.Lacks("dialog[open]")
}

func button(name string) string { return "button[aria-label=" + strconv.Quote(name) + "]" }

// row returns a selector for the row of a node.
func row(node string) string { return `.row:has(> .headline a[href="#node=` + node + `"])` }

// Reload loads the page again, and waits until it is live.
func (b *browser) Reload() {
	b.tb.Helper()
	b.Do(chromedp.Reload())
	b.Shows("#contact", "Live")
}

// Prefer sets the browser's colour scheme.
func (b *browser) Prefer(scheme string) {
	b.tb.Helper()
	_, err := chromedp.Call(b.Tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	testenv.Check(b.tb, err)
}

var screenshots = flag.String("screenshots", "", "the directory in which the tests leave screenshots")

// brokenFlags is an expression for the flags in the page's text that are on more than one line.
const brokenFlags = `[...document.querySelectorAll("body *")].flatMap((element) => [...element.childNodes]).flatMap((node) =>
	[...(node.data ?? "").matchAll(/--[a-z-]+/g)].filter(({ 0: flag, index }) => {
		const range = new Range();
		range.setStart(node, index);
		range.setEnd(node, index + flag.length);
		return range.getClientRects().length > 1;
	}))`

// FitsEveryScreen checks that nothing overflows a desktop or a phone, and that no line breaks inside a flag.
// With -screenshots it leaves pictures of both, whose names begin with name.
func (b *browser) FitsEveryScreen(name string) {
	b.tb.Helper()
	const overflowing = `[...document.querySelectorAll("html, .panel")].filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.innerText)`
	for screen, width := range map[string]int64{"desktop": 1280, "phone": 360} {
		b.Do(chromedp.EmulateViewport(width, 740))
		if cut := b.Eval(overflowing); cut != "" {
			b.tb.Errorf("this overflows a %s: %s", screen, cut)
		}
		if broken := b.Eval(brokenFlags); broken != "" {
			b.tb.Errorf("a line breaks inside these flags on a %s: %s", screen, broken)
		}
		if *screenshots == "" {
			continue
		}
		for _, scheme := range []string{"dark", "light"} {
			b.Prefer(scheme)
			b.screenshot(filepath.Join(*screenshots, name+"-"+screen+"-"+scheme+".png"))
		}
	}
	b.Do(chromedp.EmulateViewport(1280, 740))
}

func (b *browser) screenshot(path string) {
	b.tb.Helper()
	image, err := chromedp.Run(b.Tab, chromedp.FullScreenshot(100))
	testenv.Check(b.tb, err)
	testenv.Check(b.tb, os.WriteFile(path, image, 0o600))
}

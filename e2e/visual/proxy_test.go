//go:build browser

package visual

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ebb/ebb/internal/testenv"
)

// startProxy runs nginx with the location block of the page's manual, and returns the address of the page behind it.
func (s *stack) startProxy(service string) string {
	manual, err := os.ReadFile(testenv.Source("docs/page.md"))
	testenv.Check(s.t, err)
	location := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindStringSubmatch(string(manual))[1]
	dir, address := s.t.TempDir(), fmt.Sprint("127.0.0.1:", testenv.FreePort(s.t))
	// Without a master process nginx does not change its user, but it still looks up the one that is named.
	config := fmt.Sprintf(`user root; daemon off; master_process off; pid nginx.pid; events {}
		http {
			access_log off; client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
			server { listen %s; %s }
		}`, address, strings.Replace(location, "http://127.0.0.1:8080", s.services[service].URL(), 1))
	testenv.Check(s.t, os.WriteFile(dir+"/nginx.conf", []byte(config), 0o600))
	testenv.Start(s.t, dir, nil, "nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr").Await("nginx to listen", func() bool {
		conn, err := new(net.Dialer).DialContext(s.t.Context(), "tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "http://" + address + "/ebb/"
}

func TestPageWorksBehindAProxyWithALoginAndAPathPrefix(t *testing.T) {
	t.Parallel()
	c, fleet := newFleet(t, 3)
	runUnmovable(fleet, "node-1")
	s := newStack(t, c.StartBridge, withAPI)
	s.ebb("drain node-1 --detach").Exits(0)
	address := s.startProxy("deadline")

	b := s.openAs("observer", address)
	b.Shows("#about", "The page is read-only: this login has the role observer, and only an operator may")
	b.Shows("#started", "node-1", "blocked")
	equal(t, "the buttons that act", b.Texts("[data-action]"), "")

	b.Press("#started h3 a")
	b.Shows("#found", "node-1")
	// The browser asks again after a wrong password, and after a login that may not act either.
	b.TypeLogins(s.login("operator", "observer"), s.login("requester", "requester"), s.login("operator", "operator"))
	b.Press("#about a")
	testenv.Await(t, "the operator's buttons", func() bool {
		// The tab may be between two pages.
		shown, _ := chromedp.Run(b.Tab, chromedp.Evaluate[bool](find("[data-action]")+" !== null"))
		return shown
	})
	b.Reload()
	b.Lacks("#about a")
	equal(t, "the link", b.Eval("location.href"), address+"#node=node-1")
	equal(t, "what was fetched from outside the prefix", b.Eval(`performance.getEntriesByType("resource").filter((r) => !r.name.startsWith("`+address+`")).map((r) => r.name)`), "")

	// The browser adds the operator's login to the form of another site.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><form method=post action="%sv1/pause"><button>Send</button></form>`, address)
	}))
	t.Cleanup(other.Close)
	tab := b.NewTab(other.URL)
	tab.Press("button")
	testenv.Await(t, "the API to refuse the form", func() bool {
		// The tab may be between two pages.
		text, _ := chromedp.Run(tab.Tab, chromedp.Evaluate[string]("document.body.innerText"))
		return strings.Contains(text, "answers no cross-site request")
	})
	testenv.Check(t, chromedp.Cancel(tab.Tab))

	b.Confirm("Cancel the work on node-1")
	b.Shows("#found", "cancelled on request (login: operator)")
	equal(t, "whether the form has paused anything", strings.Contains(b.Texts("#warnings"), "paused"), false)

	s.services["deadline"].Kill()
	b.Shows("#alerts", "Lost contact: the server answers with the status 502")
	b.Press(button("Pause all drains and rolls"))
	b.Press("#proceed")
	b.Shows("#answer", "Not confirmed: the server answers with the status 502")
}

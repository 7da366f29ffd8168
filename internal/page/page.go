// Package page serves the live page: its files, and the coordinator's overview. It changes nothing, since the page's buttons call the HTTP API.
package page

import (
	"embed"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/wire"
)

//go:embed static
var static embed.FS

// policy is the Content-Security-Policy. The page may load only its own files, and may run no inline script.
const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// WhyReadOnly says why a viewer may not act from the page. The cause is "" if the viewer may. otherLoginHelps is set if the cause is the viewer's role.
type WhyReadOnly func(*http.Request, *weblogin.Session) (cause string, otherLoginHelps bool)

// Handler serves the page to browsers that use one of these host names, and that have a login if NATS needs one.
// It refuses any other name, to keep another site from reading the page through DNS rebinding.
func Handler(hosts []string, logins *weblogin.Pool, whyReadOnly WhyReadOnly) http.Handler {
	files, _ := fs.Sub(static, "static")
	mux, answers := http.NewServeMux(), newAnswers()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.Handle("GET "+overviewPath, &poll{logins, answers, whyReadOnly})
	mux.Handle("GET "+loginPath, &operatorLogin{logins, whyReadOnly})
	mux.Handle("GET /events", newFeed(logins, answers))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = strings.Trim(r.Host, "[]")
		}
		if !slices.ContainsFunc(hosts, func(allowed string) bool { return strings.EqualFold(allowed, host) }) {
			http.Error(w, "ebb's page is not served under this host name; see --page-hosts", http.StatusForbidden)
			return
		}
		if !admit(w, r, logins) {
			return
		}
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		mux.ServeHTTP(w, r)
	})
}

// admit refuses a request whose login may not see the page. It lets one through while NATS cannot check the login, so that the page can say why:
// the files have no data, and the feed has only what the viewer's own connection is told.
func admit(w http.ResponseWriter, r *http.Request, logins *weblogin.Pool) bool {
	session, err := logins.Open(r)
	if err == nil {
		defer logins.Release(session)
		if wire.IsNode(session.Caller) {
			err = &weblogin.Error{Status: http.StatusForbidden, Cause: "the page shows every node, and a node's login may see only its own"}
		}
	}
	refusal, refused := errors.AsType[*weblogin.Error](err)
	if !refused || refusal.Status == http.StatusServiceUnavailable {
		return true
	}
	// A challenge in reply to the page's script would make the browser ask for a login every second.
	if refusal.Status == http.StatusUnauthorized && r.URL.Path != overviewPath {
		w.Header().Set("WWW-Authenticate", weblogin.Challenge)
	}
	http.Error(w, refusal.Cause, refusal.Status)
	return false
}

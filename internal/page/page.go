// Package page serves the live page: its files, and the coordinator's overview as server-sent events. It changes nothing.
package page

import (
	"embed"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
)

//go:embed static
var static embed.FS

// policy lets the page load nothing from elsewhere, and run no script but its own file.
const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Handler serves the page to browsers that reach it under one of these host names. Any other name
// may be one that a stranger's site has pointed at this address, in order to read it.
func Handler(hosts []string, ask Ask) http.Handler {
	files, _ := fs.Sub(static, "static")
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.Handle("GET /events", newFeed(ask))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = strings.Trim(r.Host, "[]")
		}
		if !slices.ContainsFunc(hosts, func(allowed string) bool { return strings.EqualFold(allowed, host) }) {
			http.Error(w, "ebb's page is not served under this host name; see --page-hosts", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		mux.ServeHTTP(w, r)
	})
}

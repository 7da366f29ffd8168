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

// policy is the Content-Security-Policy. The page may load only its own files, and may run no inline script.
const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Handler serves the page to browsers that use one of these host names.
// It refuses any other name, to keep another site from reading the page through DNS rebinding.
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

package api

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// checkSameOrigin refuses a request that a browser makes for another site. A browser would add the login that it has for the page.
func checkSameOrigin(r *http.Request) error {
	// CrossOriginProtection lets every GET through, so it is told that the request is a POST.
	if new(http.CrossOriginProtection).Check(&http.Request{Method: http.MethodPost, Host: r.Host, Header: r.Header}) != nil {
		return failf(http.StatusForbidden, "a browser sent this request for another site, and the API answers no cross-site request")
	}
	return nil
}

// proxyHeaders show that a request came through a proxy, which makes any client look local.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// checkLoopback refuses a request that may not have come from this machine. The check of the host name stops DNS rebinding.
func checkLoopback(r *http.Request) error {
	const rule = "NATS has no logins, so the API answers only on loopback"
	if remote, _ := netip.ParseAddrPort(r.RemoteAddr); !remote.Addr().IsLoopback() {
		return failf(http.StatusForbidden, rule+"; see --secrets")
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	if address, _ := netip.ParseAddr(host); !address.IsLoopback() && !strings.EqualFold(host, "localhost") {
		return failf(http.StatusForbidden, rule+", and only under the name localhost or a loopback address")
	}
	for _, header := range proxyHeaders {
		if r.Header.Values(header) != nil {
			return failf(http.StatusForbidden, rule+", and the header %s shows that this request came through a proxy", header)
		}
	}
	return nil
}

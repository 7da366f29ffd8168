package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
)

// BaseURL stands for the target's URL in the requests that are given to [Target.Client]. So a library never learns the real one.
const BaseURL = "http://target.invalid"

// Client returns a client for a library that builds its own requests on [BaseURL]. A request's path and query are appended to
// the target's, and the target's headers are added. The client follows no redirects, signs nothing, and has no timeout of its own.
// The bodies of its responses are unchanged, so pass any text from them through [Target.Text].
func (t Target) Client() *http.Client {
	return &http.Client{
		Transport:     transport{t},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type transport struct{ target Target }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	r, err := t.target.resolve()
	if err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	u := *r.url
	u.Path, u.RawPath = strings.TrimSuffix(u.Path, "/")+request.URL.Path, strings.TrimSuffix(u.EscapedPath(), "/")+request.URL.EscapedPath()
	u.RawQuery = strings.Trim(u.RawQuery+"&"+request.URL.RawQuery, "&")
	sent := request.Clone(request.Context())
	sent.URL = &u
	response, err := r.send(sent)
	if err == nil {
		response.Request = request
		// A client parses this header even if it follows no redirects, and would quote it in an error.
		response.Header.Del("Location")
	}
	return response, err
}

// send adds the target's headers to a request, and makes one round trip.
func (r *resolved) send(request *http.Request) (*http.Response, error) {
	maps.Copy(request.Header, r.header)
	request.Host = r.header.Get("Host")
	via := http.DefaultTransport
	if r.roots != nil {
		// The connection is not kept, so the next call trusts what the file holds then.
		via = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: r.roots}, DisableKeepAlives: true}
	}
	response, err := via.RoundTrip(request)
	switch {
	case err == nil:
		return response, nil
	case request.Context().Err() == nil:
		return nil, fmt.Errorf("no answer from %s: %s", r.url.Host, r.text(err.Error()))
	case errors.Is(request.Context().Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("no answer from %s in time: %w", r.url.Host, context.DeadlineExceeded)
	}
	return nil, context.Canceled
}

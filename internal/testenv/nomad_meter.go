package testenv

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
)

// Meter passes requests on to Nomad's API, and counts them.
type Meter struct {
	// Env has the variables with which ebb connects to the cluster through the meter.
	Env []string

	mu    sync.Mutex
	paths []string
	bytes int
}

// Meter returns a new meter. The cluster must not have TLS.
func (n *Nomad) Meter() *Meter {
	n.tb.Helper()
	address, err := url.Parse(n.API.Address())
	Check(n.tb, err)
	m, proxy := &Meter{}, httputil.NewSingleHostReverseProxy(address)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(r *http.Response) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.paths = append(m.paths, r.Request.URL.Path)
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(r.Body, m), r.Body}
		return nil
	}
	server := httptest.NewServer(proxy)
	n.tb.Cleanup(server.Close)
	m.Env = append(slices.Clone(n.Env), "NOMAD_ADDR="+server.URL)
	return m
}

// Write counts a part of a response.
func (m *Meter) Write(data []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bytes += len(data)
	return len(data), nil
}

// Paths returns the path of each request so far.
func (m *Meter) Paths() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.paths)
}

// Bytes returns the size of the responses so far, as they were sent.
func (m *Meter) Bytes() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.bytes
}

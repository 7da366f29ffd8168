package kubernetes

import (
	"net/http"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// login is a transport whose credentials can be replaced. client-go reads a kubeconfig
// once, and a token file once a minute.
type login struct {
	source    Config
	host      string
	transport atomic.Pointer[http.RoundTripper]
	// refused is set once the server has not taken the credentials.
	refused atomic.Bool
}

func (l *login) use(config *rest.Config) error {
	transport, err := rest.TransportFor(config)
	if err == nil {
		l.transport.Store(&transport)
		l.refused.Store(false)
	}
	return err
}

// RoundTrip implements http.RoundTripper.
func (l *login) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := (*l.transport.Load()).RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		l.refused.Store(true)
	}
	return response, err
}

// renew reads the credentials again if they were refused. Those for another server are never sent to
// this one. If there are no others to be had, the next refusal says what is wrong.
func (l *login) renew() {
	if !l.refused.Load() {
		return
	}
	if config, err := loadConfig(l.source); err == nil && config.Host == l.host {
		_ = l.use(config)
	}
}

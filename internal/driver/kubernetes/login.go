package kubernetes

import (
	"errors"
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
	// refused is set once the credentials have not worked.
	refused atomic.Bool
	plugin  plugin
}

type roundTripFunc func(*http.Request) (*http.Response, error)

// RoundTrip implements http.RoundTripper.
func (f roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func (l *login) use(config *rest.Config) error {
	transport, err := rest.TransportFor(config)
	if err != nil {
		return err
	}
	if inner := transport; config.ExecProvider != nil {
		transport = roundTripFunc(func(request *http.Request) (*http.Response, error) { return l.plugin.roundTrip(inner, request) })
	}
	l.transport.Store(&transport)
	l.refused.Store(false)
	return nil
}

// RoundTrip implements http.RoundTripper.
func (l *login) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := (*l.transport.Load()).RoundTrip(request)
	noteBusy(request, response)
	if errors.Is(err, errSignIn) || err == nil && response.StatusCode == http.StatusUnauthorized {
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

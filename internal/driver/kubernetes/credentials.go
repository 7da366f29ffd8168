package kubernetes

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/ebb/ebb/internal/driver"
)

// credentials is a transport whose credentials can be replaced. client-go reads a kubeconfig
// once, and a token file once a minute.
type credentials struct {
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

func (l *credentials) use(config *rest.Config) error {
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
func (l *credentials) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := (*l.transport.Load()).RoundTrip(request)
	noteBusy(request, response)
	if errors.Is(err, errSignIn) || err == nil && response.StatusCode == http.StatusUnauthorized {
		l.refused.Store(true)
	}
	return response, err
}

// renew reloads the kubeconfig if the credentials were refused. It ignores a kubeconfig that now names another server.
// If reloading fails, the old credentials stay, and the next refusal reports the problem.
func (l *credentials) renew() {
	if !l.refused.Load() {
		return
	}
	if config, err := loadConfig(l.source); err == nil && config.Host == l.host {
		_ = l.use(config)
	}
}

// These bound the wait before a failed credential plugin is run again. The wait doubles after each failure.
const firstPluginWait, longestPluginWait = 2 * time.Second, time.Minute

var errSignIn = errors.New("the credential plugin gave no token that works")

// plugin makes a kubeconfig's credential plugin run only once for each token. Otherwise client-go runs it for
// every request while it fails, or while the local clock says that the token has expired.
type plugin struct {
	// checkURL is a cheap request that shows whether the server takes a token.
	checkURL string

	mu sync.Mutex
	// authorization is the last Authorization header that the server accepted. It is empty for a plugin that returns a certificate.
	authorization *string
	failure       error
	wait          time.Duration
	retryAt       time.Time
}

// roundTrip sends a request with the present token, and once more with a new one if that token has expired.
func (p *plugin) roundTrip(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	var refused *string
	for {
		authorization, err := p.signIn(request.Context(), transport, refused)
		if err != nil {
			return nil, err
		}
		// client-go leaves the plugin alone for a request that has this header.
		attempt := request.Clone(request.Context())
		if *authorization != "" {
			attempt.Header.Set("Authorization", *authorization)
		}
		if refused != nil && request.GetBody != nil {
			if attempt.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
		response, err := transport.RoundTrip(attempt)
		if err != nil || response.StatusCode != http.StatusUnauthorized || refused != nil {
			return response, err
		}
		_ = response.Body.Close()
		refused = authorization
	}
}

// signIn returns a header other than the one that was refused, and asks the plugin only if there is none.
func (p *plugin) signIn(ctx context.Context, transport http.RoundTripper, refused *string) (*string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.authorization != nil && p.authorization != refused {
		return p.authorization, nil
	}
	if p.authorization = nil; time.Now().Before(p.retryAt) {
		return nil, p.failure
	}
	header, err := p.check(ctx, transport)
	if refused != nil && apierrors.IsUnauthorized(err) {
		// client-go still had the old token, and has now replaced it.
		header, err = p.check(ctx, transport)
	}
	switch {
	case err == nil:
		p.authorization, p.wait = &header, 0
	case ctx.Err() == nil && !driver.NeverSent(err):
		p.wait = min(max(2*p.wait, firstPluginWait), longestPluginWait)
		err = driver.Because(err, errSignIn, driver.ErrUnreachable)
		p.failure, p.retryAt = err, time.Now().Add(p.wait)
	}
	return p.authorization, err
}

// check lets client-go authorize a request, and returns the header that it used.
func (p *plugin) check(ctx context.Context, transport http.RoundTripper) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.checkURL, nil)
	if err != nil {
		return "", err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	_ = response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return "", apierrors.NewUnauthorized("the credential plugin's token was refused")
	}
	return response.Request.Header.Get("Authorization"), nil
}

// Package api serves ebb's HTTP API. Each route calls pkg/client on a connection that has the caller's own NATS login.
package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/weblogin"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
)

// Prefix begins the path of every route.
const Prefix = "/v1/"

const documentPath = Prefix + "openapi.json"

// streamInfoPrefix begins the subjects by which pkg/client finds ebb's streams. A user of another NATS may lack the right to them.
const streamInfoPrefix = jetstream.DefaultAPIPrefix + "STREAM.INFO."

type server struct {
	logins *weblogin.Pool
	limits *limiter
}

// call is one HTTP request whose login NATS has accepted.
type call struct {
	w       http.ResponseWriter
	r       *http.Request
	session *weblogin.Session
	limits  *limiter
	// ebb and bus are set by connect.
	ebb *client.Client
	bus *bus.Bus
	// requestID is set once a request may have been stored.
	requestID string
}

// Handler serves the paths under Prefix.
func Handler(logins *weblogin.Pool) http.Handler {
	s, mux, document := &server{logins, newLimiter()}, http.NewServeMux(), sync.OnceValue(openAPI)
	for _, rt := range routes {
		mux.HandleFunc(rt.path, func(w http.ResponseWriter, r *http.Request) {
			c := &call{w: w, r: r, limits: s.limits}
			if err := s.serve(c, rt); err != nil {
				writeError(w, err, c.requestID, rt.subject == wire.DrainCheck)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		err := s.admit(r, http.MethodGet)
		if r.URL.Path != documentPath {
			err = failf(http.StatusNotFound, "there is no route %q; %s lists the routes", words.Clip(r.URL.Path, 100), documentPath)
		}
		if err != nil {
			writeError(w, err, "", false)
			return
		}
		write(w, http.StatusOK, document())
	})
	return mux
}

// Off answers in place of Handler.
func Off(w http.ResponseWriter, _ *http.Request) {
	writeError(w, failf(http.StatusNotFound, offCause), "", false)
}

// admit refuses a request for what can be told without its login.
func (s *server) admit(r *http.Request, method string) error {
	if err := checkSameOrigin(r); err != nil {
		return err
	}
	if hasLogins, err := s.logins.HasLogins(); err != nil {
		return err
	} else if err := checkLoopback(r); err != nil && !hasLogins {
		return err
	}
	if r.Method != method {
		return &failure{status: http.StatusMethodNotAllowed, cause: "this route takes only " + method, allow: method}
	}
	return nil
}

func (s *server) serve(c *call, rt route) (err error) {
	if err := s.admit(c.r, rt.method); err != nil {
		return err
	}
	if c.session, err = s.logins.Open(c.r); err != nil {
		return err
	}
	defer s.logins.Release(c.session)
	if !c.session.NATS.AuthRequired() {
		// NATS may have restarted without logins since the request was admitted.
		if err := checkLoopback(c.r); err != nil {
			return err
		}
	}
	leave, err := s.limits.enter(c.session.Key)
	if err != nil {
		return err
	}
	defer leave()
	ctx, done := c.session.Call(c.r.Context(), wire.From(c.session.Caller, rt.subject), streamInfoPrefix, nats.InboxPrefix)
	defer done()
	if err = rt.serve(ctx, c); err == nil {
		return nil
	}
	if err = cmp.Or(context.Cause(ctx), err); c.session.NATS.IsClosed() {
		return s.whyDisconnected(c.r)
	}
	return classify(err, rt)
}

// whyDisconnected logs in again, since NATS does not say why it has ended a connection.
func (s *server) whyDisconnected(r *http.Request) error {
	again, err := s.logins.Open(r)
	if err != nil {
		return err
	}
	s.logins.Release(again)
	return weblogin.ErrDisconnected
}

// connect sets the call's client, and returns the context for one exchange with ebb.
func (c *call) connect(ctx context.Context, timeout time.Duration) (_ context.Context, cancel func(), err error) {
	ctx, cancel = context.WithTimeout(ctx, timeout)
	// A stale check is answered at once. It is not safe, and says that it is stale.
	ctx = retry.WithHooks(ctx, retry.Hooks{AllowStale: true, Opened: func(b *bus.Bus) { c.bus = b }, NewObserver: func() retry.Observer { return &lastProblem{} }})
	if c.ebb == nil {
		c.ebb, err = client.New(ctx, c.session.NATS)
	}
	return ctx, cancel, err
}

// lastProblem makes a call that runs out of time return why its attempts failed.
type lastProblem struct{ err error }

func (p *lastProblem) Attempt(ctx context.Context, try func(context.Context) error) error {
	err := try(ctx)
	if ctx.Err() == nil || p.err == nil {
		p.err = err
	}
	return err
}

func (p *lastProblem) GaveUp(context.Context) error {
	unanswered, stored := errors.AsType[*retry.UnansweredError](p.err)
	if !stored {
		return failf(http.StatusServiceUnavailable, "%s", strings.Replace(p.err.Error(), context.DeadlineExceeded.Error(), "no answer in time", 1))
	}
	cause := unanswered.Error()
	if unanswered.MirrorProblem != "" {
		cause += ", since the mirror of the cluster is stale: " + unanswered.MirrorProblem
	}
	return failf(http.StatusGatewayTimeout, "%s; it will be carried out when ebb gets to it", cause)
}

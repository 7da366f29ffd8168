package natsd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/words"
)

const (
	// The callout has an account to itself, because its requests contain the clients' tokens.
	calloutAccount = "EBB_LOGINS"
	calloutUser    = "logins"
	// authTimeout is how long NATS waits for the callout. It then refuses the client, so the callout must decide well before that.
	authTimeout = 10 * time.Second
	// maxTurnWait is the longest that a login waits for its check to start. It counts from the request's time, which is in whole seconds.
	maxTurnWait = 3 * time.Second
	// These bound the logins that are being checked. Tokens have their own bound, so that a slow cluster does not keep out the issued logins.
	maxKeyChecks   = 64
	maxTokenChecks = 64
)

// callout answers NATS's auth callout, to which the server sends every client that does not name one of the users in accounts.conf.
type callout struct {
	log zerolog.Logger
	// signer and password exist only in memory, and are new for each run of the server.
	signer   nkeys.KeyPair
	password string
	// shared has the users of accounts.conf, by name.
	shared map[string]*server.User
	keys   *issuedKeys

	server                 *server.Server
	requests, own          *nats.Conn
	keyChecks, tokenChecks *semaphore.Weighted
	cancel                 context.CancelFunc
	running                sync.WaitGroup
}

// newCallout adds a callout to a server's options.
func newCallout(o *server.Options, logins login.Dir, log zerolog.Logger) (*callout, error) {
	signer, err := nkeys.CreateAccount()
	if err != nil {
		return nil, fmt.Errorf("make the key for logins: %w", err)
	}
	c := &callout{
		log: log.Sample(newRefusalSampler()), signer: signer, password: rand.Text(), shared: map[string]*server.User{},
		keys:      &issuedKeys{dir: logins, log: log, connected: map[uint64]login.Login{}},
		keyChecks: semaphore.NewWeighted(maxKeyChecks), tokenChecks: semaphore.NewWeighted(maxTokenChecks),
	}
	account := server.NewAccount(calloutAccount)
	o.Accounts, o.Users = append(o.Accounts, account), append(o.Users, &server.User{Username: calloutUser, Password: c.password, Account: account})
	o.AuthCallout, o.AuthTimeout, o.AlwaysEnableNonce = &server.AuthCallout{Account: calloutAccount}, authTimeout.Seconds(), true
	for _, user := range o.Users {
		c.shared[user.Username], o.AuthCallout.AuthUsers = user, append(o.AuthCallout.AuthUsers, user.Username)
	}
	o.AuthCallout.Issuer, err = signer.PublicKey()
	return c, err
}

// newRefusalSampler keeps clients that retry a login from filling a disk with log lines.
func newRefusalSampler() zerolog.Sampler {
	return &zerolog.BurstSampler{Burst: 20, Period: time.Minute}
}

// start begins to answer for a server that has just started. c may be nil.
func (c *callout) start(i *instance) (err error) {
	if c == nil {
		return nil
	}
	connect := func(user, password string) (*nats.Conn, error) {
		return nats.Connect("", nats.InProcessServer(i), nats.UserInfo(user, password), nats.Name("ebb logins"), nats.Timeout(authTimeout),
			nats.MaxReconnects(-1), nats.ReconnectWait(checkInterval/4), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
				c.log.Warn().Err(err).Msg("some logins may not have been answered")
			}))
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.server, c.cancel = i.Server, cancel
	if c.requests, err = connect(calloutUser, c.password); err != nil {
		return err
	}
	subscription, err := c.requests.SubscribeSync(server.AuthCalloutSubject)
	if err != nil {
		return err
	}
	if c.own, err = connect(i.user, i.password); err != nil {
		return err
	}
	c.running.Go(func() { c.keys.watch(ctx, c.server) })
	c.running.Go(func() {
		for ctx.Err() == nil && subscription.IsValid() {
			if msg, err := subscription.NextMsgWithContext(ctx); err == nil {
				c.running.Go(func() { c.take(ctx, msg) })
			}
		}
	})
	return c.requests.Flush()
}

// stop returns when the callout's goroutines have. c may be nil.
func (c *callout) stop() {
	if c == nil || c.cancel == nil {
		return
	}
	c.cancel()
	c.running.Wait()
	c.requests.Close()
	c.own.Close()
}

// errLater is wrapped by the causes of a refusal that may pass.
var errLater = errors.New("the client is to try again")

// take answers one login. When thousands of clients arrive at once, it sends away those whose turn does not come soon. Otherwise it would
// spend all its time on clients that have already given up.
func (c *callout) take(ctx context.Context, msg *nats.Msg) {
	request, err := readRequest(msg.Data)
	// In a cluster, the requests of the other servers arrive here too.
	if err != nil || request.Server.ID != c.server.ID() {
		return
	}
	checks := c.keyChecks
	if request.ConnectOptions.Token != "" {
		checks = c.tokenChecks
	}
	turn, cancel := context.WithDeadline(ctx, time.Unix(request.IssuedAt, 0).Add(maxTurnWait))
	defer cancel()
	if checks.Acquire(turn, 1) != nil {
		c.refuse(msg, request, fmt.Errorf("too many clients are logging in; %w", errLater))
		return
	}
	defer checks.Release(1)
	user, err := c.admit(ctx, request)
	if err == nil {
		err = c.accept(ctx, msg, request, user)
	}
	if err != nil {
		c.refuse(msg, request, err)
	}
}

// readRequest decodes a request without the cost of checking its signature. Only ebb's own servers can publish in the callout's account.
func readRequest(data []byte) (*jwt.AuthorizationRequestClaims, error) {
	request := &jwt.AuthorizationRequestClaims{}
	return request, login.DecodeClaims(string(data), request)
}

// admit returns the account and the permissions of a client, or why it is refused.
func (c *callout) admit(ctx context.Context, request *jwt.AuthorizationRequestClaims) (*jwt.UserClaims, error) {
	switch given := request.ConnectOptions; {
	case given.Token != "":
		caller, claims, err := checkToken(ctx, c.own, given.Token)
		if err != nil {
			return nil, err
		}
		user := c.grant(request.UserNkey, caller, claims.Holder())
		user.Expires = tokenLoginEnd(claims, time.Now())
		return user, nil
	case given.SignedNonce != "":
		l, err := c.keys.admit(request.ClientInformation.ID, given.Nkey, request.ClientInformation.Nonce, given.SignedNonce)
		if err != nil {
			return nil, err
		}
		return c.grant(request.UserNkey, l.Caller(), l.Key), nil
	default:
		return nil, errors.New("it has no login, or names a user that does not exist")
	}
}

// accept lets a client in. It returns when the server has taken the answer, so that answers do not pile up there.
func (c *callout) accept(ctx context.Context, msg *nats.Msg, request *jwt.AuthorizationRequestClaims, user *jwt.UserClaims) (err error) {
	response := jwt.NewAuthorizationResponseClaims(request.UserNkey)
	response.Audience = request.Server.ID
	if response.Jwt, err = user.Encode(c.signer); err != nil {
		return err
	}
	text, err := response.Encode(c.signer)
	if err == nil {
		err = msg.Respond([]byte(text))
	}
	if err != nil {
		return fmt.Errorf("%w; %w", err, errLater)
	}
	ctx, cancel := context.WithTimeout(ctx, authTimeout)
	defer cancel()
	_ = c.requests.FlushWithContext(ctx)
	return nil
}

// refuse logs the cause, which the client is not told.
func (c *callout) refuse(msg *nats.Msg, request *jwt.AuthorizationRequestClaims, cause error) {
	c.log.Warn().Str("from", request.ClientInformation.Host).Str("cause", words.Clip(cause.Error(), 500)).Msg("refused a login")
	// NATS has only one way to refuse, and clients take it as final. So a client that is to try again just loses its connection.
	if errors.Is(cause, errLater) {
		_ = c.server.DisconnectClientByID(request.ClientInformation.ID)
	}
	// An empty answer is a refusal, and so is none.
	_ = msg.Respond(nil)
}

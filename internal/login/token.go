package login

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
)

// maxTokenBytes leaves space for the rest of a client's first line, which NATS limits to 4096 bytes.
const maxTokenBytes = 3500

// Claims is what a workload's token says of itself. Only a bridge can tell whether that is true.
type Claims struct {
	// Expires is in Unix time, or 0 for never.
	Expires    int64  `json:"exp"`
	NomadAlloc string `json:"nomad_allocation_id"`
	Kubernetes struct {
		Node struct{ Name string }
	} `json:"kubernetes.io"`
}

// Holder names the token's holder in a way that stays the same when the cluster renews the token.
func (c Claims) Holder() string { return cmp.Or(c.Kubernetes.Node.Name, c.NomadAlloc) }

// DecodeClaims fills claims from a JWT, without verifying it.
func DecodeClaims[T any](token string, claims *T) error {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return errors.New("a JWT has three parts")
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	return cmp.Or(err, json.Unmarshal(payload, claims))
}

// ReadClaims reads a token without verifying it. Its error does not quote the token.
func ReadClaims(token string) (c Claims, err error) {
	if len(token) > maxTokenBytes || DecodeClaims(token, &c) != nil {
		return c, fmt.Errorf("it is not a JWT of at most %d bytes", maxTokenBytes)
	}
	if c.Holder() == "" {
		return c, errors.New("it names neither a Kubernetes node nor a Nomad allocation; a service-account token must be bound to a pod, on Kubernetes 1.30 or later")
	}
	return c, nil
}

// ReadTokenFile returns the token in a file, and what it claims.
func ReadTokenFile(path string) (string, Claims, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", Claims{}, fmt.Errorf("read the token: %w", err)
	}
	token := strings.TrimSpace(string(data))
	claims, err := ReadClaims(token)
	if err != nil {
		return "", claims, fmt.Errorf("the token in %s: %w", path, err)
	}
	return token, claims, nil
}

// WithTokenFile logs in with the token that a file has at the time of each connection.
func WithTokenFile(path string) nats.Option {
	return func(o *nats.Options) error {
		first, claims, err := ReadTokenFile(path)
		if err != nil {
			return err
		}
		// The server ends the connection when its token expires, and the next token may be accepted.
		o.InboxPrefix, o.CustomReconnectDelayCB, o.IgnoreAuthErrorAbort = Inbox(claims.Holder()), reconnectDelay, true
		return nats.TokenHandler(func() string {
			current, _, _ := ReadTokenFile(path)
			return cmp.Or(current, first)
		})(o)
	}
}

// WithToken logs in with a token. Its error does not quote the token.
func WithToken(token string) (nats.Option, error) {
	claims, err := ReadClaims(token)
	return func(o *nats.Options) error {
		o.InboxPrefix = Inbox(claims.Holder())
		return nats.Token(token)(o)
	}, err
}

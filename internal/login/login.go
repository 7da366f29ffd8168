// Package login has the logins that name their holder: the files that 'ebb credentials' issues, and the tokens of workloads.
// It has the client's side of both, and the directory in which the server finds the issued ones.
package login

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// UserInfoSubject is where NATS tells a client who it is.
const UserInfoSubject = "$SYS.REQ.USER.INFO"

const inboxPrefix = "_INBOX.ebb."

// Inbox returns the prefix of the subjects on which a login gets its replies. A node may subscribe to no others.
// holder is the login's public key, or Claims.Holder, which the client knows before it connects.
func Inbox(holder string) string {
	digest := sha256.Sum256([]byte(holder))
	return fmt.Sprintf("%s%x", inboxPrefix, digest[:16])
}

// maxReconnectDelay is the longest wait between two attempts to connect. Thousands of nodes may be trying, and each attempt costs a check.
const maxReconnectDelay = 16 * time.Second

func reconnectDelay(attempts int) time.Duration {
	limit := min(time.Second/4<<min(attempts, 8), maxReconnectDelay)
	return limit/2 + rand.N(limit/2)
}

// CallerOf asks NATS who a connection is. For any other login than those of this package it asks nothing, and returns nil.
func CallerOf(ctx context.Context, nc *nats.Conn) (*ebbv1.Caller, error) {
	if !Named(nc) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, streams.RequestTimeout)
	defer cancel()
	var info struct{ Data struct{ User string } }
	msg, err := nc.RequestWithContext(ctx, UserInfoSubject, nil)
	if err == nil {
		err = json.Unmarshal(msg.Data, &info)
	}
	if err != nil {
		return nil, fmt.Errorf("ask NATS whose login this is: %w", err)
	}
	// A server without authentication lets the client in under no name.
	return wire.ParseCaller(info.Data.User), nil
}

// Named reports whether a connection logs in with an issued file or with a token.
func Named(nc *nats.Conn) bool {
	if nc.Opts.UserJWT == nil {
		return strings.HasPrefix(nc.Opts.InboxPrefix, inboxPrefix)
	}
	text, _ := nc.Opts.UserJWT()
	return issuedTo(text) != nil
}

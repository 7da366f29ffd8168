package streams

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/words"
)

const (
	// unreadyPrefix and a kind of process is where those that are not ready say why. Only they listen, so
	// all is well when nobody does. It is apart from drain.status, where a reply would displace the leader's.
	unreadyPrefix = "ebb.trouble."
	// unreadyTimeout is spent only on a process that is frozen.
	unreadyTimeout = 500 * time.Millisecond
	maxReason      = 1024
)

// UnreadyResponder answers for one process while it is not ready.
type UnreadyResponder struct {
	nc      *nats.Conn
	process string

	mu           sync.Mutex
	text         string
	subscription *nats.Subscription
}

// NewUnreadyResponder returns one that has nothing to say yet.
func NewUnreadyResponder(nc *nats.Conn, process string) *UnreadyResponder {
	return &UnreadyResponder{nc: nc, process: process}
}

// Set makes problem the answer, or with nil stops answering.
func (c *UnreadyResponder) Set(problem error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if problem == nil {
		if c.subscription != nil {
			_ = c.subscription.Unsubscribe()
		}
		c.subscription = nil
		return
	}
	c.text = words.Clip(c.process+" is not ready: "+problem.Error(), maxReason)
	if c.subscription == nil {
		// On a connection that is closed there is nobody to tell.
		c.subscription, _ = c.nc.Subscribe(unreadyPrefix+c.process, c.answer)
	}
}

func (c *UnreadyResponder) answer(msg *nats.Msg) {
	c.mu.Lock()
	text := c.text
	c.mu.Unlock()
	_ = msg.Respond([]byte(text))
}

// UnreadyReason is the complaint of one process of this kind, or empty if none is heard.
func UnreadyReason(ctx context.Context, nc *nats.Conn, process string) string {
	ctx, cancel := context.WithTimeout(ctx, unreadyTimeout)
	defer cancel()
	msg, err := nc.RequestWithContext(ctx, unreadyPrefix+process, nil)
	if err != nil {
		return ""
	}
	return words.Printable(words.Clip(string(msg.Data), maxReason))
}

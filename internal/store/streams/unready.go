package streams

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/words"
)

const (
	// unreadyPrefix, followed by a process's name, is the subject on which an unready process answers with its reason. A ready process does not
	// subscribe. It is separate from drain.status, where such a reply would displace the leader's.
	unreadyPrefix = "ebb.trouble."
	// unreadyTimeout is reached only if the process is frozen.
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

// NewUnreadyResponder returns a responder that does not answer yet.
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
		// The error is ignored, since nobody can ask on a closed connection.
		c.subscription, _ = c.nc.Subscribe(unreadyPrefix+c.process, c.answer)
	}
}

func (c *UnreadyResponder) answer(msg *nats.Msg) {
	c.mu.Lock()
	text := c.text
	c.mu.Unlock()
	_ = msg.Respond([]byte(text))
}

// UnreadyReason returns why one process with this name is not ready, or "" if none answers.
func UnreadyReason(ctx context.Context, nc *nats.Conn, process string) string {
	ctx, cancel := context.WithTimeout(ctx, unreadyTimeout)
	defer cancel()
	msg, err := nc.RequestWithContext(ctx, unreadyPrefix+process, nil)
	if err != nil {
		return ""
	}
	return words.Printable(words.Clip(string(msg.Data), maxReason))
}

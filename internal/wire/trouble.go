package wire

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/words"
)

const (
	// troublePrefix and a kind of process is where those that are not ready say why. Only they listen, so
	// all is well when nobody does. It is apart from drain.status, where a reply would displace the leader's.
	troublePrefix = "ebb.trouble."
	// troubleTimeout is spent only on a process that is frozen.
	troubleTimeout = 500 * time.Millisecond
	maxTrouble     = 1024
)

// Complaint answers for one process while it is not ready.
type Complaint struct {
	nc      *nats.Conn
	process string

	mu           sync.Mutex
	text         string
	subscription *nats.Subscription
}

// NewComplaint returns one that has nothing to say yet.
func NewComplaint(nc *nats.Conn, process string) *Complaint {
	return &Complaint{nc: nc, process: process}
}

// Set makes problem the answer, or with nil stops answering.
func (c *Complaint) Set(problem error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if problem == nil {
		if c.subscription != nil {
			_ = c.subscription.Unsubscribe()
		}
		c.subscription = nil
		return
	}
	c.text = words.Clip(c.process+" is not ready: "+problem.Error(), maxTrouble)
	if c.subscription == nil {
		// On a connection that is closed there is nobody to tell.
		c.subscription, _ = c.nc.Subscribe(troublePrefix+c.process, c.answer)
	}
}

func (c *Complaint) answer(msg *nats.Msg) {
	c.mu.Lock()
	text := c.text
	c.mu.Unlock()
	_ = msg.Respond([]byte(text))
}

// Trouble is the complaint of one process of this kind, or empty if none is heard.
func Trouble(ctx context.Context, nc *nats.Conn, process string) string {
	ctx, cancel := context.WithTimeout(ctx, troubleTimeout)
	defer cancel()
	msg, err := nc.RequestWithContext(ctx, troublePrefix+process, nil)
	if err != nil {
		return ""
	}
	return words.Printable(words.Clip(string(msg.Data), maxTrouble))
}

package streams

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/words"
)

const (
	// unreadyPrefix, followed by a process's name, is the subject on which an unready process answers with its reason. A ready process does not
	// subscribe. It is separate from drain.status, where such a reply would displace the leader's.
	unreadyPrefix = "ebb.trouble."
	// RunningSubject is answered by every service, whether or not it is ready. It has this prefix because every role may ask there.
	RunningSubject = unreadyPrefix + "running"
	// RecordNote takes the place of a process's name, for the leading bridge's note that it cannot keep its record in the cluster.
	RecordNote = "record"
	// ClusterNote does the same for the address at which the leading bridge reaches its cluster.
	ClusterNote = "cluster"
	// TargetsNote does the same for a notifier's note on the targets that fail.
	TargetsNote = "targets"
	// NotifierPresent does the same for any notifier that has targets.
	NotifierPresent = "notifying"
	maxReason       = 1024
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
	if problem == nil {
		c.SetText("")
	} else {
		c.SetText(c.process + " is not ready: " + problem.Error())
	}
}

// SetText makes text the whole answer, or with "" stops answering.
func (c *UnreadyResponder) SetText(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if text == "" {
		if c.subscription != nil {
			// Drain answers the queries that are on their way, whose senders would otherwise wait for their timeout.
			_ = c.subscription.Drain()
		}
		c.subscription = nil
		return
	}
	c.text = words.Clip(text, maxReason)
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

// AnswerRunning answers on RunningSubject until stop is called.
func AnswerRunning(nc *nats.Conn) (stop func()) {
	// The errors are ignored, since nobody can ask on a closed connection.
	subscription, _ := nc.Subscribe(RunningSubject, func(msg *nats.Msg) { _ = msg.Respond(nil) })
	return func() { _ = subscription.Unsubscribe() }
}

// UnreadyReasons calls UnreadyReason for all of the processes at once.
func UnreadyReasons(ctx context.Context, nc *nats.Conn, processes ...string) []string {
	reasons := make([]string, len(processes))
	var asking sync.WaitGroup
	for i, process := range processes {
		asking.Go(func() { reasons[i] = UnreadyReason(ctx, nc, process) })
	}
	asking.Wait()
	return reasons
}

// UnreadyReason returns why one process with this name is not ready, or "" if none answers.
// The answer may have to cross two slow links. NATS says at once when there is nobody to ask.
func UnreadyReason(ctx context.Context, nc *nats.Conn, process string) string {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	msg, err := nc.RequestWithContext(ctx, unreadyPrefix+process, nil)
	if err != nil {
		return ""
	}
	return words.Printable(words.Clip(string(msg.Data), maxReason))
}

package retry

import (
	"context"
	"fmt"

	"github.com/ebb/ebb/pkg/bus"
)

// Hooks adapt pkg/client to the command line. Every field is optional.
type Hooks struct {
	// NewObserver is called once for each call of [Do].
	NewObserver func() Observer
	// Opened receives the bus that client.New has opened.
	Opened func(*bus.Bus)
	// Stored is called once a request is stored. It returns the context in which to wait for the answer.
	Stored func() (context.Context, error)
	// AllowStale makes Check return a stale reply instead of waiting for a current one.
	AllowStale bool
}

// Observer takes part in one call of [Do].
type Observer interface {
	// Attempt makes one attempt by calling try. Do acts on the error that Attempt returns.
	Attempt(ctx context.Context, try func(context.Context) error) error
	// GaveUp returns the error for Do to return when ctx has ended.
	GaveUp(ctx context.Context) error
}

type hooksKey struct{}

// WithHooks returns a context that carries hooks.
func WithHooks(ctx context.Context, hooks Hooks) context.Context {
	return context.WithValue(ctx, hooksKey{}, hooks)
}

// HooksOf returns the hooks that ctx carries, or the zero Hooks.
func HooksOf(ctx context.Context) Hooks {
	hooks, _ := ctx.Value(hooksKey{}).(Hooks)
	return hooks
}

// UnansweredError is the error of an attempt to get the answer to a stored request.
type UnansweredError struct {
	RequestID string
	// Err is set if the coordinator could not be asked. Otherwise MirrorProblem is from its reply.
	Err           error
	MirrorProblem string
}

func (e *UnansweredError) Error() string {
	if e.Err != nil {
		return fmt.Sprintf("request %s is stored, but %v", e.RequestID, e.Err)
	}
	return fmt.Sprintf("request %s is stored, and has no answer yet", e.RequestID)
}

func (e *UnansweredError) Unwrap() error { return e.Err }

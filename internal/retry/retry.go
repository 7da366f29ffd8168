// Package retry is the retry loop of pkg/client, with the hooks through which the command line takes part in it.
// The hooks travel in the context, so that they are not part of pkg/client's public API.
package retry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/pkg/bus"
)

// permanentErrors are the errors that another attempt cannot fix.
var permanentErrors = []error{
	nats.ErrPermissionViolation, nats.ErrAuthorization, nats.ErrConnectionClosed, nats.ErrMaxPayload, bus.ErrFull,
	jetstream.ErrJetStreamNotEnabled, jetstream.ErrJetStreamNotEnabledForAccount, jetstream.ErrInvalidConsumerName, streams.ErrOldServer,
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks err, so that [Do] returns it without another attempt.
func Permanent(err error) error { return permanentError{err} }

// IsPermanent reports whether [Do] stops at err.
func IsPermanent(err error) bool {
	_, marked := errors.AsType[permanentError](err)
	return marked || slices.ContainsFunc(permanentErrors, func(cause error) bool { return errors.Is(err, cause) })
}

// Do calls try until it succeeds, it returns a permanent error, or ctx ends.
// The context that try receives may have a timeout for one attempt. Longer work should use ctx.
func Do[T any](ctx context.Context, try func(context.Context) (T, error)) (result T, err error) {
	attempt := func(ctx context.Context) (err error) {
		result, err = try(ctx)
		return err
	}
	var observer Observer
	if newObserver := HooksOf(ctx).NewObserver; newObserver != nil {
		observer = newObserver()
	}
	for delay := 2 * time.Millisecond; ; delay = min(2*delay, 250*time.Millisecond) {
		if observer == nil {
			err = attempt(ctx)
		} else {
			err = observer.Attempt(ctx, attempt)
		}
		if marked, ok := errors.AsType[permanentError](err); ok {
			return result, marked.error
		}
		switch {
		case err == nil || IsPermanent(err):
			return result, err
		case Sleep(ctx, delay):
		case observer != nil:
			return result, observer.GaveUp(ctx)
		case errors.Is(err, ctx.Err()):
			return result, err
		default:
			return result, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// Sleep waits for d. It returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

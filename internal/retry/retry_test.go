package retry

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ebb/ebb/pkg/bus"
)

var errTemporary = errors.New("temporary")

func TestDoRetriesUntilSuccessOrAPermanentError(t *testing.T) {
	marked, listed := errors.New("marked"), fmt.Errorf("publish: %w", bus.ErrFull)
	for _, c := range []struct{ last, want error }{{nil, nil}, {Permanent(marked), marked}, {listed, listed}} {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		attempts := 0
		got, err := Do(ctx, func(context.Context) (int, error) {
			if attempts++; attempts < 3 {
				return 0, errTemporary
			}
			return attempts, c.last
		})
		cancel()
		if got != 3 || !errors.Is(err, c.want) {
			t.Errorf("ending in %v: got %d, %v; want 3, %v", c.last, got, err, c.want)
		}
	}
}

func TestDoReturnsTheLastErrorWhenItsContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Do(ctx, func(context.Context) (any, error) { return nil, errTemporary })
	if !errors.Is(err, context.Canceled) || !errors.Is(err, errTemporary) {
		t.Errorf("got %v, want both causes", err)
	}
}

// persistentObserver retries every error, and cancels the context at the third attempt.
type persistentObserver struct {
	attempts int
	cancel   func()
}

func (o *persistentObserver) Attempt(ctx context.Context, try func(context.Context) error) error {
	if o.attempts++; o.attempts == 3 {
		o.cancel()
	}
	return errors.New(try(ctx).Error())
}

func (o *persistentObserver) GaveUp(context.Context) error {
	return fmt.Errorf("gave up after %d attempts", o.attempts)
}

func TestAnObserverDecidesWhatIsRetriedAndWhatIsReturned(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ctx = WithHooks(ctx, Hooks{NewObserver: func() Observer { return &persistentObserver{cancel: cancel} }})
	_, err := Do(ctx, func(context.Context) (any, error) { return nil, bus.ErrFull })
	if want := "gave up after 3 attempts"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

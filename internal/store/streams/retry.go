package streams

import (
	"context"
	"sync"
	"time"
)

// retry repeats a request at each interval, and returns the first answer. The request must be safe to repeat. A NATS cluster silently drops a
// request that comes too soon or during an election. Earlier requests stay open, so the answer of a slow server still counts.
func retry[T any](ctx context.Context, interval time.Duration, request func(context.Context) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	first, again := make(chan answer, 1), time.NewTicker(interval)
	defer again.Stop()
	for {
		asking.Go(func() {
			value, err := request(ctx)
			select {
			case first <- answer{value, err}:
			default:
			}
		})
		select {
		case a := <-first:
			return a.value, a.err
		case <-again.C:
		}
	}
}

package streams

import (
	"context"
	"sync"
	"time"
)

// retry returns the first answer to a request that is safe to repeat, and makes it again at each interval until
// then. A cluster of servers drops a request that comes too soon, or during an election, and does not say so.
// Earlier requests stay open, so a server that is only slow is still heard.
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

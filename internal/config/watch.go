package config

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// pollInterval is how often a watched file is read. Polling sees every kind of change on every kind of file system.
const pollInterval = 500 * time.Millisecond

// Watch follows the file in the background until stop is called, and logs what changes. Each signal on reload causes a Reload.
// Watch calls seen after each reading. Until stop has returned, only seen may use f.
func (f *File) Watch(ctx context.Context, log zerolog.Logger, reload <-chan os.Signal, seen func(accepted bool)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for tick := time.Tick(pollInterval); ; {
			last, accepted := f.Err, false
			select {
			case <-tick:
				accepted = f.Poll(time.Now())
			case <-reload:
				accepted = f.Reload()
			case <-ctx.Done():
				return
			}
			switch {
			case accepted:
				log.Info().Msg("reloaded the policy file")
			case fmt.Sprint(f.Err) == fmt.Sprint(last):
			case f.Err == nil:
				log.Info().Msg("the policy file is as it was before it was refused")
			default:
				log.Error().Err(f.Err).Msg("refused the policy file, and kept the last good policy")
			}
			seen(accepted)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

package steprunner

import (
	"context"
	"time"
)

const (
	// graceTime is how long the runs have to end by themselves, and storeTime how long their results then have to be stored.
	// A command that ignores SIGTERM adds 5s. The sum is below the 10s after which Docker and ebb's pod get SIGKILL.
	graceTime = 3 * time.Second
	storeTime = time.Second
)

// leave ends the runs, and waits for them. It reports their results, and gives back the claims that it has not started.
// A result that it cannot store is not lost for good: the claim lapses, as it does after a crash.
func (sh *shell) leave(ctx context.Context) {
	if sh.nc == nil || !sh.hasWork() {
		return
	}
	// A claim that has been sent may still be waiting for its commit, and no reply shows it until then.
	settled := time.Now()
	if len(sh.core.Report().Claims) > 0 {
		settled = settled.Add(busyInterval)
	}
	sh.core.Leave()
	sh.awaitRuns(ctx)
	ctx, cancel := context.WithTimeout(ctx, storeTime)
	defer cancel()
	for ctx.Err() == nil && sh.nc.IsConnected() {
		_, _ = sh.exchange(ctx)
		if sh.core.Idle() && time.Now().After(settled) {
			return
		}
		time.Sleep(commitInterval)
	}
	if !sh.core.Idle() {
		sh.log.Warn().Msg("could not store the last results; their runs count as interrupted")
	}
}

// awaitRuns keeps the claims of the runs alive until they have ended, and interrupts those that outlast graceTime.
func (sh *shell) awaitRuns(ctx context.Context) {
	if sh.core.Running() == 0 {
		return
	}
	sh.log.Info().Int("runs", sh.core.Running()).Msg("waiting for the running steps")
	for _, interrupt := range sh.interrupt {
		defer time.AfterFunc(graceTime, interrupt).Stop()
	}
	for sh.core.Running() > 0 {
		select {
		case result := <-sh.results:
			sh.finished(result)
		case <-time.After(busyInterval):
			limited, cancel := context.WithTimeout(ctx, storeTime)
			_, _ = sh.exchange(limited)
			cancel()
		}
	}
}

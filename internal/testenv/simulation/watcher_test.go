package simulation

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/watcher"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// watcherShell simulates service.RunWatcher.
type watcherShell struct {
	*process
	newCore func() watcher.Watcher
	// reads picks the watcher's part of the mirror. It is nil if the watcher reads none.
	reads func(*ebbv1.MirrorRecord) bool

	core                watcher.Watcher
	fromMirror, fromLog *lane
	timer               *lane
	// wakeAt is when the timer that is set will fire.
	wakeAt time.Duration
}

func (w *watcherShell) begin() {
	w.core, w.fromMirror, w.timer, w.wakeAt = w.newCore(), nil, w.lane(), 0
	w.fromLog = w.followLog(func(u state.LogUpdate) {
		w.core.ApplyLog(u)
		if w.fromMirror == nil && w.reads != nil {
			w.fromMirror = w.followMirror(w.reads, w.see)
		}
		w.poll()
	})
}

func (w *watcherShell) see(u state.MirrorUpdate) {
	w.core.ApplyMirror(u, w.wall())
	w.poll()
}

func (w *watcherShell) poll() {
	if w.fromMirror.ready() || w.fromLog.ready() {
		return
	}
	messages, next := w.core.Poll(w.wall())
	for _, m := range messages {
		w.publish(m)
	}
	if wait := next.Sub(w.wall()); w.wakeAt <= w.elapsed || w.elapsed+wait < w.wakeAt {
		timer := w.timer
		w.wakeAt = w.elapsed + wait
		w.after(wait, func() { timer.post(0, w.poll) })
	}
}

func (w *watcherShell) stop() { w.restart() }

// publish sends a watcher's message. It may lose, repeat or delay the message, and so reorder it.
func (w *watcherShell) publish(m proto.Message) {
	if w.trace != nil {
		w.note("%s says %s", w.name, describe(m))
	}
	for copies := 1; copies > 0; copies-- {
		delay := max(w.latency(), w.natsBackAt-w.elapsed)
		if w.chance(w.weather.lateReports) {
			delay += w.between(0, 10*time.Second)
		}
		if w.chance(w.weather.repeatedReports) {
			copies++
		}
		if !w.chance(w.weather.lostReports) {
			w.after(delay, func() {
				for _, c := range w.leaders() {
					c.report(m)
				}
			})
		}
	}
}

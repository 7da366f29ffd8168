package simulation

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"time"
)

const ms = time.Millisecond

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// engine is the clock and the dice. Nothing else in a run may vary.
type engine struct {
	*rand.Rand
	elapsed time.Duration
	agenda  agenda
	serial  int
	// trace, if set, is told all that happens.
	trace func(line string)
}

type appointment struct {
	at     time.Duration
	serial int
	do     func()
}

// agenda implements heap.Interface.
type agenda []*appointment

func (a *agenda) Len() int      { return len(*a) }
func (a *agenda) Swap(i, j int) { (*a)[i], (*a)[j] = (*a)[j], (*a)[i] }

func (a *agenda) Less(i, j int) bool {
	x, y := (*a)[i], (*a)[j]
	return x.at < y.at || x.at == y.at && x.serial < y.serial
}

func (a *agenda) Push(x any) {
	next, _ := x.(*appointment)
	*a = append(*a, next)
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// now is the true time, and every process's monotonic clock.
func (e *engine) now() time.Time { return epoch.Add(e.elapsed) }

func (e *engine) after(d time.Duration, do func()) {
	e.serial++
	heap.Push(&e.agenda, &appointment{e.elapsed + max(d, 0), e.serial, do})
}

// pass lets time pass, unless stop says that there is no point.
func (e *engine) pass(d time.Duration, stop func() bool) {
	end := e.elapsed + d
	for len(e.agenda) > 0 && e.agenda[0].at <= end {
		if stop() {
			return
		}
		next, _ := heap.Pop(&e.agenda).(*appointment)
		e.elapsed = next.at
		next.do()
	}
	e.elapsed = end
}

func (e *engine) note(format string, args ...any) {
	if e.trace != nil {
		e.trace(fmt.Sprintf("%8.3f ", e.elapsed.Seconds()) + fmt.Sprintf(format, args...))
	}
}

func (e *engine) chance(p float64) bool { return p > 0 && e.Float64() < p }

func (e *engine) between(least, most time.Duration) time.Duration {
	return least + time.Duration(e.Int64N(int64((most-least)/ms)+1))*ms
}

// hop is the time that a message takes on a good day.
func (e *engine) hop() time.Duration { return e.between(0, 4*ms) }

func pick[T any](e *engine, from ...T) T { return from[e.IntN(len(from))] }

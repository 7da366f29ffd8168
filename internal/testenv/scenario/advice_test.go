package scenario

import (
	"fmt"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func commands(b *ebbv1.Blocker) (all []string) {
	for _, way := range b.WaysOut {
		all = append(all, way.Command)
	}
	return all
}

func TestABudgetThatCanNeverBeMetIsSaidBeforeItsTurn(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "app", StopDelay: time.Hour}, "n1")
	r.run(sim.Job{Name: "store", Order: 1}, "n1")
	r.edit("store", func(job *sim.Job) { job.MaxParallel = 0 })
	r.drain("n1")
	r.pass(time.Second)
	blocker := r.wantBlocker("n1", byBudget, "store has max_parallel 0")
	r.equal("the remedies", commands(blocker), []string{"ebb drain n1 --now", "ebb cancel n1"})
	announced := last[*ebbv1.DrainBlocked](r).Blockers[0]
	r.equal("what was announced", []any{announced.Message, commands(announced)}, []any{blocker.Message, commands(blocker)})
}

func TestARemedyIsSafeToPaste(t *testing.T) {
	r := newRig(t, "a; reboot", "--all")
	r.run(sim.Job{Name: "report", Class: batch}, "a; reboot", "--all")
	r.request(`{"id":"it's $HOME","nodes":["a; reboot","--all"],"concurrency":2}`)
	for _, name := range []string{"a; reboot", "--all"} {
		status := r.status(name)
		r.equal("the remedy", commands(status.Blockers[0]), []string{"ebb drain " + status.Node.Id + " --update --stop-batch"})
	}
	r.send(wire.DrainPause, `{"request_id":"it's $HOME"}`)
	r.equal("the remedy", commands(r.status("--all").Blockers[0]), []string{`ebb resume --request 'it'\''s $HOME'`})
}

func TestATimelineSaysWhoAskedAndWhatHappened(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n1")
	timeline := func() (lines []string) {
		for _, moment := range r.status("n1").Timeline {
			lines = append(lines, fmt.Sprint(moment.At.AsTime().Sub(r.began), " ", moment.What))
		}
		return lines
	}
	r.drain("n1", `"id":"r1"`, `"requested_by":"patcher"`, `"message":"kernel"`, `"meta":{"ticket":"OPS-7"}`)
	r.pass(5 * time.Second)
	r.request(`{"id":"r2","nodes":["n1"]}`)
	r.pass(10 * time.Second)
	asked, joined := `0s requested by patcher, in request r1: "kernel" ticket=OPS-7`, "5s joined, in request r2"
	r.equal("the timeline", timeline(), []string{asked, "0s started", "0s cordoned", "0s web: began to leave", joined, "12s web: 2 allocations gone", "12s empty"})
	r.awaitComplete("n1")
	r.equal("the timeline", timeline(), []string{asked, "0s started", "0s cordoned", joined, "12s empty", "22s complete"})
}

func TestSystemWorkIsNotBlamedWhileTheJobwatcherIsAway(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "web"}, "n1", "n2")
	r.run(sim.Job{Name: "logs", Class: system}, "n1", "n2")
	r.drain("n1")
	r.pass(500 * time.Millisecond)
	r.crash(jobwatcherProcess)
	r.pass(time.Minute)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_WATCHER, "allocations that have left")
	r.equal("the other blockers", fmt.Sprint(r.status("n1").Blockers[1:]), "[]")
	r.start(jobwatcherProcess)
	r.awaitComplete("n1")
}

func TestARemedySaysWhatItLoses(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "db", OnePerNode: true}, "n1", "n2")
	r.run(sim.Job{Name: "report", Class: batch}, "n1")
	r.run(sim.Job{Name: "store"}, "n1")
	r.edit("store", func(job *sim.Job) { job.MaxParallel = 0 })
	r.drain("n1")
	r.pass(5 * time.Second)
	says := map[string]string{}
	for _, b := range r.status("n1").Blockers {
		for _, remedy := range b.WaysOut {
			says[remedy.Flags] = remedy.What
		}
	}
	r.wantText(says["--no-room-check"], "a copy that fits nowhere is then down")
	r.wantText(says["--stop-batch"], "loses any progress")
	r.wantText(says["--now"], "services go down")
}

package store

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (r *rig) recoverLog() { r.must(RecoverLog(r.ctx, &Committer{JS: r.js}, zerolog.Nop())) }

// cutHead removes the log's last message.
func (r *rig) cutHead() {
	r.Helper()
	log, err := streams.Lookup(r.ctx, r.js, wire.Log)
	r.must(err)
	r.must(log.DeleteMsg(r.ctx, log.CachedInfo().State.LastSeq))
}

func (r *rig) completions() (n int) {
	r.Helper()
	r.must(streams.Scan(r.ctx, r.js, wire.Log, wire.LogEvents, func(streams.Message) bool { n++; return true }))
	return n
}

// large returns a commit whose journal has several parts. It holds some nodes that the commit before it does not, has one event, and moves the request cursor.
func large(nodes int, cursor uint64) state.LogCommit {
	c := completion(strconv.FormatUint(cursor, 10), cursor)
	c.Records = []*ebbv1.LogRecord{holdRecord("n")}
	for _, id := range manyNodes(nodes) {
		c.Records = append(c.Records, holdRecord(id+strings.Repeat(strconv.FormatUint(cursor%2, 10), 2000)))
	}
	c.Head.RequestCursor = cursor
	return c
}

func TestACommitThatIsCutAnywhereIsWholeOrAbsent(t *testing.T) {
	dir := t.TempDir()
	r, _, stop := limitedRig(t, dir)
	w := r.lead("leader")
	// The first commit leaves journal parts that must not be taken for those of the second.
	r.must(r.commitLog(r.ctx, w, large(40, 1)))
	stream := filepath.Join("jetstream", "$G", "streams", string(wire.Log), "msgs")
	size := func() int64 {
		info, err := os.Stat(filepath.Join(dir, stream, "1.blk"))
		r.must(err)
		return info.Size()
	}
	before := size()
	r.must(r.commitLog(r.ctx, w, large(40, 2)))
	stop()
	// The events' copy is left out, so that only the log itself shows what happened.
	r.must(os.RemoveAll(filepath.Join(dir, "jetstream", "$G", "streams", string(wire.Events))))

	outcomes, after := map[uint64]int{}, size()
	for end := after - 20; end > before; end -= (after - before) / 20 {
		cut := t.TempDir()
		r.must(os.CopyFS(cut, os.DirFS(dir)))
		r.must(os.Truncate(filepath.Join(cut, stream, "1.blk"), end))
		r, _, stop := limitedRig(t, cut)
		r.recoverLog()
		log := r.log()
		cursor := log.Head.GetRequestCursor()
		if want := map[uint64]int{1: 41, 2: 81}[cursor]; len(log.HeldNodes()) != want || r.completions() != int(cursor) || log.Damage != nil {
			t.Errorf("with %d bytes cut, the cursor is %d, with %d holds, %d events and the damage %v", after-end, cursor, len(log.HeldNodes()), r.completions(), log.Damage)
		}
		r.lead("next")
		outcomes[cursor]++
		stop()
	}
	if outcomes[1] == 0 || outcomes[2] == 0 {
		t.Errorf("the cuts did not have both outcomes: %v", outcomes)
	}
}

func TestALogWhoseOnlyHeadIsLostKeepsItsCursor(t *testing.T) {
	r := newRig(t)
	w := r.lead("leader")
	r.must(r.commitLog(r.ctx, w, state.LogCommit{Head: &ebbv1.LogHead{RequestCursor: 7}}))
	r.must(r.commitLog(r.ctx, w, state.LogCommit{Head: &ebbv1.LogHead{RequestCursor: 7}}))
	r.cutHead()
	r.recoverLog()
	if got := r.log(); got.Head.GetRequestCursor() != 7 || got.Damage != nil {
		t.Errorf("the head is %v, and the damage %v", got.Head, got.Damage)
	}
}

func TestAnIncompleteCommitWithNoJournalIsALoss(t *testing.T) {
	r := newRig(t)
	// Format 1 has no journals.
	b := r.standby("leader").Writer(now()).Log(completion("n1", 1), now())
	b.Messages = b.Messages[1:]
	_, err := publish(r.ctx, r.js, b)
	r.must(err)
	r.cutHead()
	r.recoverLog()
	if d := r.log().Damage; !d.GetPending() || !strings.Contains(d.Losses[0], "EBB_LOG has lost the end of a commit") {
		t.Errorf("the damage is %v", d)
	}
}

func TestACommitThatALimitCutsShortIsCompletedWithoutARestart(t *testing.T) {
	r, limit, _ := limitedRig(t, t.TempDir())
	w := r.lead("leader")
	limit(150 << 10)
	if err := r.commitLog(r.ctx, w, large(40, 1)); err == nil {
		t.Fatal("the commit fits")
	}
	limit(1 << 30)
	r.recoverLog()
	if log := r.log(); len(log.HeldNodes()) != 41 || r.completions() != 1 || log.Damage != nil {
		t.Errorf("there are %d holds and %d events, and the damage is %v", len(log.HeldNodes()), r.completions(), log.Damage)
	}
}

func TestARecoveryThatComesTooLateStoresNothingAndIsNoError(t *testing.T) {
	r := newRig(t)
	w := (&lease.Standby{Holder: "leader"}).Writer(now())
	r.must(r.commitMirror(r.ctx, w, naming("leader")))
	end := r.lastSequence(wire.Mirror)
	// This recovery has looked at the mirror before its head was stored.
	if err := commitRecovery(r.ctx, &Committer{JS: r.js}, zerolog.Nop(), recovery.Mirror(0)); err != nil || r.lastSequence(wire.Mirror) != end {
		t.Errorf("the recovery gives %v, and the mirror has grown from %d to %d", err, end, r.lastSequence(wire.Mirror))
	}
}

func TestRecoveryLeavesAWorkingLeaderAlone(t *testing.T) {
	r := newRig(t)
	w, done := r.lead("leader"), make(chan error)
	go func() {
		var err error
		for i := uint64(1); i <= 40 && err == nil; i++ {
			err = r.commitLog(r.ctx, w, large(40, i))
		}
		done <- err
	}()
	for {
		select {
		case err := <-done:
			if r.must(err); r.log().Damage != nil {
				t.Errorf("the damage is %v", r.log().Damage)
			}
			return
		default:
			r.recoverLog()
		}
	}
}

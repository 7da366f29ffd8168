package store

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestADeposedCoordinatorStoresNothingOfItsCommit(t *testing.T) {
	r := newRig(t)
	old := r.lead("old")
	r.must(r.commitLog(r.ctx, old, completion("before", 1)))
	r.lead("new")
	end := r.lastSequence(wire.Log)

	if err := r.commitLog(r.ctx, old, completion("after", 2)); !errors.Is(err, lease.ErrDeposed) {
		t.Errorf("its commit gives %v, want ErrDeposed", err)
	}
	if err := r.commitLog(r.ctx, old, headOnly()); !errors.Is(err, lease.ErrDeposed) {
		t.Errorf("its renewal gives %v, want ErrDeposed", err)
	}
	if got := r.lastSequence(wire.Log); got != end {
		t.Errorf("the log grew from %d to %d", end, got)
	}
	log := r.log()
	if held := log.Head.Lease; held.Holder != "new" || held.Epoch != 2 || !slices.Equal(log.HeldNodes(), []string{"before"}) {
		t.Errorf("the log has the lease {%v} and holds on %v", held, log.HeldNodes())
	}
}

func TestAPlainSubscriberHearsNothingOfADeposedCoordinator(t *testing.T) {
	r := newRig(t)
	subscription, err := r.js.Conn().SubscribeSync("drain.complete")
	r.must(err)
	old, current := r.lead("old"), r.lead("new")
	refusal := r.commitLog(r.ctx, old, completion("phantom", 1))
	if !errors.Is(refusal, lease.ErrDeposed) {
		t.Errorf("its commit gives %v, want ErrDeposed", refusal)
	}
	r.must(r.commitLog(r.ctx, current, completion("real", 2)))

	// The phantom was sent first, so it would be heard first.
	msg, err := subscription.NextMsgWithContext(r.ctx)
	r.must(err)
	heard := &ebbv1.DrainEnded{}
	r.must(proto.Unmarshal(msg.Data, heard))
	if heard.DrainId != "real" {
		t.Errorf("the subscriber heard %q complete", heard.DrainId)
	}
}

func TestOfTwoBridgesThatFindTheMirrorEmptyOneLeads(t *testing.T) {
	r := newRig(t)
	first, second := (&lease.Standby{Holder: "first"}).Writer(now()), (&lease.Standby{Holder: "second"}).Writer(now())
	r.must(r.commitMirror(r.ctx, first, naming("first", "n1")))
	if err := r.commitMirror(r.ctx, second, naming("second", "n1", "n2")); !errors.Is(err, lease.ErrDeposed) {
		t.Errorf("the second takeover gives %v, want ErrDeposed", err)
	}
	if got := r.mirrored(); got != 2 {
		t.Errorf("the mirror has %d messages, want the first's node and head", got)
	}
	r.must(r.commitMirror(r.ctx, first, naming("first")))
}

func TestATakeoverFailsIfTheLeaderHasRenewedMeanwhile(t *testing.T) {
	r := newRig(t)
	leader := r.lead("leader")
	hasty := r.standby("hasty").Writer(now())
	r.must(r.commitLog(r.ctx, leader, headOnly()))
	if err := r.commitLog(r.ctx, hasty, headOnly()); !errors.Is(err, lease.ErrDeposed) {
		t.Errorf("the takeover gives %v, want ErrDeposed", err)
	}
	r.must(r.commitLog(r.ctx, leader, headOnly()))
}

func TestALeaderThatIsShuttingDownHandsOverAtOnce(t *testing.T) {
	r := newRig(t)
	leader := r.lead("leader")
	if r.standby("next").Due(time.Now()) {
		t.Fatal("the standby is due while the lease is held")
	}

	shutDown, cancel := context.WithCancel(r.ctx)
	cancel()
	leader.Resign()
	r.must(r.commitLog(shutDown, leader, headOnly()))

	next := r.standby("next")
	if !next.Due(time.Now()) {
		t.Fatal("the standby waits for a lease that was handed over")
	}
	w := next.Writer(now())
	r.must(r.commitLog(r.ctx, w, headOnly()))
	if w.Epoch() != leader.Epoch()+1 {
		t.Errorf("epoch %d follows %d", w.Epoch(), leader.Epoch())
	}
}

func TestEventsAndTombstonesExpireAndLiveStateDoesNot(t *testing.T) {
	r := newRig(t)
	commit, removal := completion("live", 1), holdRecord("gone")
	removal.Removed = true
	commit.Records = append(commit.Records, removal)
	r.must(r.commitLog(r.ctx, r.lead("leader"), commit))
	nodes := naming("name", "live", "gone")
	nodes.Records[1].Removed = true
	r.must(r.commitMirror(r.ctx, (&lease.Standby{Holder: "bridge"}).Writer(now()), nodes))

	for subject, want := range map[string]string{
		"ebb.log.state.head": "", "ebb.log.state.hold.live": "",
		"ebb.log.state.hold.gone": "1m0s", "ebb.log.event.drain.complete.id-live": "168h0m0s",
		"ebb.mirror.node.live": "", "ebb.mirror.node.gone": "10m0s",
	} {
		name, err := r.js.StreamNameBySubject(r.ctx, subject)
		r.must(err)
		stream, err := r.js.Stream(r.ctx, name)
		r.must(err)
		msg, err := stream.GetLastMsgForSubject(r.ctx, subject)
		r.must(err)
		if got := msg.Header.Get("Nats-TTL"); got != want {
			t.Errorf("%s has the TTL %q, want %q", subject, got, want)
		}
	}
}

func TestACommitForAMirrorThatWasDeletedIsRefusedByTheNext(t *testing.T) {
	r := newRig(t)
	lead := func(holder string) *lease.Writer {
		w := (&lease.Standby{Holder: holder}).Writer(now())
		r.must(r.commitMirror(r.ctx, w, naming(holder)))
		return w
	}
	frozen := lead("frozen")
	r.must(r.js.DeleteStream(r.ctx, string(wire.Mirror)))
	_, err := streams.Open(r.ctx, r.js.Conn(), 0)
	r.must(err)
	lead("successor")
	if err := r.commitMirror(r.ctx, frozen, naming("frozen", "n1")); !errors.Is(err, lease.ErrDeposed) {
		t.Errorf("the commit gives %v", err)
	}
}

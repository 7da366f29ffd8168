package coordinator_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// process is a loop with a clock, whose effects the test answers by hand.
type process struct {
	*testing.T
	*coordinator.Loop
	now time.Time
}

func (p *process) clock() lease.Now { return lease.Now{Monotonic: p.now, Wall: p.now} }

func (p *process) send(e coordinator.Event) coordinator.Effects { return p.Handle(e, p.clock()) }

func (p *process) want(what string, ok bool, out coordinator.Effects) {
	p.Helper()
	if !ok {
		p.Fatalf("want %s, got %+v", what, out)
	}
}

// standby has read a head at sequence 7, whose leader has answered the requests up to 5.
func standby(t *testing.T) *process {
	p := &process{T: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	p.Loop = coordinator.NewLoop(coordinator.Config{BatchInterval: time.Second}, &lease.Standby{Holder: "new"}, p.clock())
	head := &ebbv1.LogHead{RequestCursor: 5, RequestsCreatedAt: timestamppb.New(streamCreated), Lease: &ebbv1.Lease{Epoch: 3, Holder: "old"}}
	p.send(coordinator.LogRead{Sequence: 7, Records: []*ebbv1.LogRecord{{Record: &ebbv1.LogRecord_Head{Head: head}}}})
	return p
}

var (
	streamCreated = time.Unix(1000, 0)
	// answeredStream is the stream of requests that the head of standby points into.
	answeredStream = recovery.Requests{CreatedAt: streamCreated, End: 5}
)

// tryTakeover lets the lease lapse, and returns with the takeover's commit unanswered.
func (p *process) tryTakeover(requests recovery.Requests) {
	p.Helper()
	p.now = p.now.Add(lease.Duration)
	out := p.send(coordinator.Tick{})
	p.want("the inputs opened", out.OpenInputs, out)
	out = p.send(coordinator.InputsOpened{Requests: requests})
	p.want("a commit that replaces head 7", out.Commit != nil && out.Commit.Replaces == 7 && out.Lead == nil, out)
}

func leader(t *testing.T) *process {
	p := standby(t)
	p.tryTakeover(answeredStream)
	out := p.send(coordinator.Stored{Sequence: 8})
	p.want("epoch 4 from request 5", out.Lead != nil && *out.Lead == coordinator.Leadership{Epoch: 4, RequestCursor: 5}, out)
	return p
}

// pause sends a request, and returns the effects of the step that answers it.
func (p *process) pause() coordinator.Effects {
	p.Helper()
	p.send(coordinator.RequestRead{Subject: wire.DrainPause, Sequence: 6, Body: wire.BodyOf("", []byte(`{"id":"p"}`))})
	out := p.send(coordinator.StepDue{})
	p.want("a lookup of the id", out.CatchUp && slices.Equal(out.Lookup, []string{"p"}), out)
	return p.send(coordinator.CaughtUp{Archived: map[string]*ebbv1.Accepted{"p": nil}})
}

func TestAStandbyWaitsForTheLeaseAndForTheLog(t *testing.T) {
	p := standby(t)
	p.now = p.now.Add(lease.Duration - time.Millisecond)
	out := p.send(coordinator.Tick{})
	p.want("no takeover within the lease", !out.OpenInputs, out)
	p.now = p.now.Add(time.Millisecond)
	out = p.send(coordinator.Tick{LogWaiting: true})
	p.want("no takeover with the log unread", !out.OpenInputs, out)
}

func TestAStandbyThatLosesTheTakeoverGoesOnStandingBy(t *testing.T) {
	p := standby(t)
	p.tryTakeover(answeredStream)
	out := p.send(coordinator.Stored{Err: lease.ErrDeposed})
	p.want("a standby", !out.Exit && out.Lead == nil && !p.MayAct(p.clock()), out)
}

func TestANewStreamOfRequestsIsReadFromItsStart(t *testing.T) {
	p := standby(t)
	p.tryTakeover(recovery.Requests{CreatedAt: streamCreated.Add(time.Hour)})
	out := p.send(coordinator.Stored{Sequence: 8})
	p.want("the cursor at 0", out.Lead != nil && out.Lead.RequestCursor == 0, out)
}

func TestACommitCountsOnlyOnceStoredAndDelaysTheNextStep(t *testing.T) {
	p := leader(t)
	out := p.pause()
	p.want("a commit that replaces head 8", out.Commit != nil && out.Commit.Replaces == 8 && len(out.Committed) == 0, out)
	out = p.send(coordinator.Stored{Sequence: 12})
	p.want("the request answered", len(out.Committed) == 1 && out.Committed[0].Head.RequestCursor == 6, out)
	p.want("the next step after the batch interval", out.StepAt != nil && out.StepAt.Sub(p.now) == time.Second, out)
}

func TestALeaderWhoseCommitFailsExits(t *testing.T) {
	p := leader(t)
	p.pause()
	out := p.send(coordinator.Stored{Err: lease.ErrDeposed})
	p.want("an exit", out.Exit && errors.Is(out.Err, lease.ErrDeposed) && len(out.Committed) == 0, out)
}

func TestALeaderWhoseLeaseHasLapsedDecidesNothing(t *testing.T) {
	p := leader(t)
	p.now = p.now.Add(lease.Duration)
	out := p.pause()
	p.want("no commit and no answers to queries", out.Commit == nil && !p.MayAct(p.clock()), out)
}

func TestALeaderThatStopsReleasesItsLease(t *testing.T) {
	p := leader(t)
	out := p.send(coordinator.Stop{})
	p.want("a last commit", out.Commit != nil && !out.Exit, out)
	head, _ := out.Commit.Messages[0].Body.(*ebbv1.LogRecord)
	p.want("a lease with no holder", head.GetHead().GetLease().GetEpoch() == 4 && head.GetHead().Lease.Holder == "", out)
	out = p.send(coordinator.Stored{Sequence: 9})
	p.want("a clean exit", out.Exit && out.Err == nil, out)
}

func TestACancelIsNotRejectedForAMirrorThatIsStoredButNotYetRead(t *testing.T) {
	p := standby(t)
	p.now = p.now.Add(lease.Duration)
	p.send(coordinator.InputsOpened{Requests: answeredStream, MirrorEnd: 3})
	p.send(coordinator.Stored{Sequence: 8})
	p.send(coordinator.RequestRead{Subject: wire.DrainCancel, Sequence: 6, Body: wire.BodyOf("", []byte(`{"nodes":["n1"]}`))})
	out := p.send(coordinator.CaughtUp{})
	p.want("no answer yet", out.Commit == nil, out)
	p.send(coordinator.MirrorRead{Sequence: 3})
	out = p.send(coordinator.CaughtUp{})
	p.want("an answer", out.Commit != nil, out)
}

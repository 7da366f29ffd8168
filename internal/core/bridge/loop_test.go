package bridge

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/lease"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// process is a loop with a clock. It stores every commit, grants every permit, and keeps the calls unanswered.
type process struct {
	*testing.T
	*Loop
	now   time.Time
	heads []*ebbv1.MirrorHead
	calls []*Call
	// probes counts the probes that the loop has asked for.
	probes int
	// logEnd is the log's last sequence, of which the loop has read 1.
	logEnd LogEnd
}

// send returns the last effects that follow from an event.
func (p *process) send(e Event) Effects {
	out := p.Handle(e, lease.Now{Monotonic: p.now, Wall: p.now})
	if out.Call != nil {
		p.calls = append(p.calls, out.Call)
	}
	switch {
	case out.Probe:
		p.probes++
	case out.AskPermit:
		return p.send(Permit(true))
	case out.AskLogEnd:
		return p.send(p.logEnd)
	case out.Yield:
		return p.send(Resume{})
	case out.Commit != nil:
		head, _ := out.Commit.Messages[len(out.Commit.Messages)-1].Body.(*ebbv1.MirrorRecord)
		p.heads = append(p.heads, head.GetHead())
		return p.send(Stored{Sequence: uint64(len(p.heads))})
	}
	return out
}

func (p *process) lastHead() *ebbv1.MirrorHead { return p.heads[len(p.heads)-1] }

func (p *process) want(what string, ok bool) {
	p.Helper()
	if !ok {
		p.Fatalf("want %s; there are %d calls, %d probes and the heads %v", what, len(p.calls), p.probes, p.heads)
	}
}

// standby has read a log that asks for the cordon of n1, and two heads of the mirror with this holder.
func standby(t *testing.T, holder string) *process {
	p := &process{T: t, Loop: NewLoop(Config{CommitSize: 10}, &lease.Standby{Holder: "new"}), now: now, logEnd: 1}
	t.Cleanup(p.Close)
	hold := &ebbv1.Hold{NodeId: "n1", Owned: true, Step: &ebbv1.Step{Serial: 1, Kind: ebbv1.StepKind_STEP_KIND_CORDON}}
	p.send(LogRead{Sequence: 1, Records: []*ebbv1.LogRecord{{Record: &ebbv1.LogRecord_Hold{Hold: hold}}}})
	for range 2 {
		head := &ebbv1.MirrorHead{Cluster: "test", Lease: &ebbv1.Lease{Holder: holder}}
		p.send(MirrorRead{Records: []*ebbv1.MirrorRecord{{Record: &ebbv1.MirrorRecord_Head{Head: head}}}})
	}
	return p
}

func leader(t *testing.T) *process {
	p := standby(t, "")
	p.send(Tick{})
	p.want("a leader", p.Leading())
	return p
}

func TestANewLeaderFirstReadsTheLogToItsEnd(t *testing.T) {
	p := standby(t, "")
	p.logEnd = 2
	p.send(Tick{})
	p.want("a takeover, and no leader yet", len(p.heads) == 1 && !p.Leading())
	p.send(LogRead{Sequence: 2})
	p.want("a watch to start", p.send(Tick{}).WatchAt != nil && p.Leading())
}

func TestAStandbyAcceptsAnOfferOnlyAfterAProbeOfTheSameCluster(t *testing.T) {
	for kind, accepts := range map[string]bool{"test": true, "other": false} {
		p := standby(t, "vacant")
		p.send(Tick{})
		p.send(Tick{})
		p.want("one probe, and no takeover", p.probes == 1 && len(p.heads) == 0)
		p.send(Probed{Report: driver.Report{Full: &driver.Identity{Name: kind}}})
		p.send(Tick{})
		p.want("a leader only on the same cluster", p.Leading() == accepts)
	}
}

func TestACallWaitsForAFullReportForWaitingReportsAndForAValidLease(t *testing.T) {
	p := leader(t)
	p.send(Idle{})
	p.want("no call before the first report", len(p.calls) == 0)
	p.send(Reported(fullReport(0)))
	p.send(Idle{ReportsWaiting: true})
	p.want("no call while reports wait", len(p.calls) == 0)
	p.now = p.now.Add(lease.Duration)
	p.send(Idle{})
	p.want("no call after the lease has lapsed", len(p.calls) == 0 && strings.Contains(p.lastHead().Problem, "held up"))
	p.now = p.now.Add(time.Second)
	p.send(Idle{})
	p.want("the cordon", len(p.calls) == 1 && p.calls[0].What == "cordon")
}

func TestALeaderThatCannotWatchOffersItsLease(t *testing.T) {
	p := leader(t)
	for _, holder := range []string{"new", "vacant"} {
		out := p.send(WatchEnded{errors.New("no route")})
		p.send(Idle{})
		p.want("another watch after a second", out.StopWatch && out.WatchAt.Sub(p.now) == time.Second)
		p.want("the holder "+holder, p.lastHead().Lease.Holder == holder && p.lastHead().Problem == "no route")
	}
}

func TestALargeReportIsStoredInPartsWhileItIsRead(t *testing.T) {
	p := leader(t)
	p.send(Reported(fullReport(95)))
	p.want("partial commits", len(p.heads) > 2 && p.lastHead().Partial)
	p.send(Idle{})
	p.want("a fresh mirror", !p.lastHead().Partial && p.lastHead().Problem == "")
}

func TestChangesThatWereGatheredAreStoredBeforeALeaderStops(t *testing.T) {
	p := leader(t)
	p.send(Idle{})
	p.send(Reported(fullReport(1)))
	before := len(p.heads)
	p.want("the commit put off", p.send(Idle{ReportsWaiting: true}).IdleAt != nil && len(p.heads) == before)
	p.want("an exit after two commits", p.send(Stop{}).Exit && len(p.heads) == before+2 && p.lastHead().Lease.Holder == "")
}

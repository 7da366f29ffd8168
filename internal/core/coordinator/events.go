package coordinator

import (
	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/core/coordinator/intake"
	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Event is an input of a Loop.
type Event interface{ handle(*Loop) }

// MirrorRead is an update of the mirror.
type MirrorRead state.MirrorUpdate

func (e MirrorRead) handle(l *Loop) {
	if l.core == nil {
		l.mirror.Apply(state.MirrorUpdate(e), l.now.Wall, nil)
		return
	}
	l.core.ApplyMirror(state.MirrorUpdate(e), l.now.Wall)
	l.scheduleStep()
}

// LogRead is an update of the log. Only a standby reads the log.
type LogRead state.LogUpdate

func (e LogRead) handle(l *Loop) {
	l.stored.Apply(state.LogUpdate(e), nil)
	l.standby.Saw(e.Sequence, l.stored.Head.GetLease(), l.now.Monotonic)
	l.heads++
}

// RequestRead is the next request. Only a leader reads requests.
type RequestRead intake.Request

func (e RequestRead) handle(l *Loop) {
	if l.writer != nil && e.Sequence > l.lastRead+1 {
		damage.Record(l.core.Txn, recovery.MissingRequests(l.lastRead, e.Sequence-1))
	}
	// The loss of any requests after the last stored one was recorded at the takeover. The cursor passes them together with that one.
	if e.Sequence == l.requests.Last {
		e.Sequence = max(e.Sequence, l.requests.End)
	}
	l.lastRead = e.Sequence
	l.core.Inbox.Add(intake.Request(e))
	l.scheduleStep()
}

func (r Report) handle(l *Loop) {
	l.core.reports = append(l.core.reports[max(len(l.core.reports)-maxReports, 0):], r)
	l.scheduleStep()
}

// RunnerRead is a runner's report. Only a leader that may act is sent one, and it answers with Effects.RunnerReply.
type RunnerRead struct{ Report *ebbv1.RunnerReport }

func (e RunnerRead) handle(l *Loop) {
	l.out.RunnerReply = l.core.Rolls.Hear(e.Report, l.now.Wall)
	l.scheduleStep()
}

// GateRunnerRead is the step runner's report. Only a leader that may act is sent one, and it answers with Effects.GateReply.
type GateRunnerRead struct{ Report *ebbv1.GateReport }

func (e GateRunnerRead) handle(l *Loop) {
	if l.out.GateReply = l.core.Gates.Hear(e.Report, l.now.Wall); len(e.Report.Runner.GetClaims())+len(e.Report.Runner.GetResults()) > 0 {
		l.scheduleStep()
	}
}

// Tick has a leader renew its lease, and a standby see whether to take over. The shell sends it several times a second.
type Tick struct {
	// LogWaiting is set if the shell has read updates of the log that it has yet to send.
	LogWaiting bool
}

func (e Tick) handle(l *Loop) {
	switch {
	case l.core == nil:
		// The inputs are opened first, because the watchers repeat all their reports when they see a new epoch.
		l.out.OpenInputs = l.standby.Due(l.now.Monotonic) && !e.LogWaiting
	case l.writer.RenewalDue(l.now.Monotonic):
		l.store(headOnly(l.core), l.scheduleStep)
	default:
		l.scheduleStep()
	}
}

// InputsOpened answers Effects.OpenInputs.
type InputsOpened struct {
	// MirrorEnd is the mirror's last sequence.
	MirrorEnd uint64
	Requests  recovery.Requests
}

func (e InputsOpened) handle(l *Loop) { l.takeOver(e) }

// StepDue answers Effects.StepAt. The leader decides only now, just before it commits, so that no decision grows old in a batch.
type StepDue struct{}

func (StepDue) handle(l *Loop) { l.out.CatchUp, l.out.Lookup = true, l.core.Inbox.Wanted() }

// CaughtUp answers Effects.CatchUp.
type CaughtUp struct {
	// Archived has an entry for each id of Effects.Lookup. It is nil where the archive has no answer.
	Archived map[string]*ebbv1.Accepted
}

func (e CaughtUp) handle(l *Loop) {
	if l.core.Inbox.Recall(e.Archived); !l.MayAct(l.now) {
		return
	}
	if commits := l.core.Step(l.now.Wall); len(commits) > 0 {
		l.nextStep = l.now.Monotonic.Add(l.config.BatchInterval)
		l.store(commits, l.scheduleStep)
	} else if l.core.Unfinished {
		l.scheduleStep()
	}
}

// Stored answers Effects.Commit with the sequence of the batch's head, or with an error.
type Stored struct {
	Sequence uint64
	Err      error
}

func (e Stored) handle(l *Loop) { l.onStored(e) }

// Stop ends the session. A leader releases its lease first, so that a standby takes over at once.
type Stop struct{}

func (Stop) handle(l *Loop) {
	if l.out.Exit = l.core == nil; !l.out.Exit {
		l.writer.Resign()
		l.store(headOnly(l.core), func() { l.out.Exit = true })
	}
}

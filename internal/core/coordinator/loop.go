package coordinator

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/recovery"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// DefaultBatchInterval is the BatchInterval of a service that is given none.
const DefaultBatchInterval = 5 * time.Millisecond

// Config is the settings of a Loop.
type Config struct {
	// Policy is the process's own policy until a PolicyRead replaces it.
	Policy *ebbv1.Policy
	// BatchInterval is the least time from the start of a step that commits to the start of the next.
	BatchInterval time.Duration
	// CommitSize, unless 0, makes commits smaller, so that a test's work spans several as a large cluster's does.
	CommitSize int
}

// Loop is one session of a coordinator process. It does no I/O and reads no clock: a shell gives it events, and carries out the effects.
type Loop struct {
	config  Config
	standby *lease.Standby
	mirror  *state.Mirror
	stored  *state.State
	began   time.Time
	// own is the latest PolicyRead.
	own PolicyRead
	// heads counts the updates of the log that were read while standing by.
	heads int

	// core is nil until the takeover is stored. A dry run has no writer.
	core     *Coordinator
	writer   *lease.Writer
	nextStep time.Time
	// requests is the stream of requests as the takeover found it. lastRead is the sequence that the next request should follow.
	requests recovery.Requests
	lastRead uint64
	// onStored continues after the commit that the shell is storing.
	onStored func(Stored)

	// now and out belong to the event that is being handled.
	now lease.Now
	out Effects
}

// Effects is what the shell has to do after an event, in the order of the fields.
type Effects struct {
	// Committed has the commits that are now stored.
	Committed []state.LogCommit
	// Lead is set when the loop has become the leader. The shell stops reading the log, and starts reading requests and reports.
	Lead *Leadership
	// RunnerReply answers a RunnerRead. It is valid until the next event.
	RunnerReply *ebbv1.RollReply
	// AgentReply answers an AgentRead, and is valid for as long.
	AgentReply *ebbv1.AgentReply
	// GateReply answers a GateRunnerRead, and is valid for as long.
	GateReply *ebbv1.GateReply
	// StepAt is when to send StepDue, by the monotonic clock.
	StepAt *time.Time

	// At most one of the remaining effects is set. The shell sends nothing else before its answer, except where stated.

	// OpenInputs asks the shell to open its readers of requests and reports, and to answer with InputsOpened.
	// That can be slow, so it is done before the lease is taken.
	OpenInputs bool
	// CatchUp asks the shell to look up Lookup in the archive, to send the mirror updates that are waiting, and to answer with CaughtUp.
	CatchUp bool
	Lookup  []string
	// Commit asks the shell to store a batch, and to answer with Stored.
	Commit *lease.Batch
	// Exit ends the session. Err is the cause, or nil after Stop.
	Exit bool
	Err  error
}

// Leadership describes a takeover.
type Leadership struct {
	Epoch uint64
	// RequestCursor is the sequence of the last request that has been answered.
	RequestCursor uint64
}

// NewLoop returns a loop that stands by, and has read nothing yet.
func NewLoop(config Config, standby *lease.Standby, now lease.Now) *Loop {
	return &Loop{config: config, standby: standby, mirror: state.NewMirror(), stored: state.New(), began: now.Monotonic, own: PolicyRead{Policy: config.Policy}}
}

// Handle takes in one event.
func (l *Loop) Handle(e Event, now lease.Now) Effects {
	l.now, l.out = now, Effects{}
	e.handle(l)
	return l.out
}

// Core returns the leader's coordinator, or nil while the loop stands by.
func (l *Loop) Core() *Coordinator { return l.core }

// MayAct reports whether the loop leads and no other can have taken over. Only then may it decide, or answer a query.
func (l *Loop) MayAct(now lease.Now) bool {
	return l.core != nil && (l.writer == nil || l.writer.Valid(now.Monotonic))
}

// RestUntil returns how long a loop with no work can do without a Tick. That is zero unless it is ready and may act.
func (l *Loop) RestUntil(now lease.Now) time.Time {
	if !l.MayAct(now) || l.Readiness(now) != nil {
		return time.Time{}
	}
	return l.writer.RenewAt()
}

// Readiness returns why the process is not ready, or nil.
func (l *Loop) Readiness(now lease.Now) error {
	// The first head may be old. Only a newer one shows that the log takes commits, and that a leader is running.
	if l.core == nil && l.heads < 2 {
		return state.ErrCatchingUp
	}
	return cmp.Or(damage.Problem(l.stored.Damage), state.MirrorReadiness(l.mirror.Problem(now.Wall), now.Monotonic.Sub(l.began)))
}

// Head returns the last head that the loop read while it stood by, or nil. The caller must not change it.
func (l *Loop) Head() *ebbv1.LogHead { return l.stored.Head }

// takeOver tries to store the first head of a new epoch. If another standby was quicker, the loop goes on standing by.
func (l *Loop) takeOver(inputs InputsOpened) {
	// The last leader may have read more of the mirror than this process has yet.
	l.mirror.Await(inputs.MirrorEnd)
	stored := l.stored.Head
	l.stored.Head = inputs.Requests.Resume(stored)
	// A log that has lost commits must not use their serials again. Serials rise more slowly than the clock's microseconds.
	l.stored.Head.Serial = max(stored.GetSerial(), uint64(l.now.Wall.UnixMicro()))
	core := New(l.mirror, l.stored, inputs.Requests.Last, l.now.Wall)
	// If the takeover fails, the next one starts from what is stored.
	l.stored.Head = stored
	core.CommitSize, l.writer = cmp.Or(l.config.CommitSize, core.CommitSize), l.standby.Writer(l.now)
	l.store(headOnly(core), func() {
		l.core, l.out.Lead = core, &Leadership{l.writer.Epoch(), core.Head.RequestCursor}
		core.adoptPolicy(l.own)
		damage.Inspect(core.Txn, inputs.Requests)
		l.requests, l.lastRead = inputs.Requests, core.Head.RequestCursor
		shift := core.shift(l.writer.Skew(), l.now.Wall)
		l.writer.Shift(len(shift))
		// A renewal must not store a cursor that has passed lost requests before the record of their loss is stored.
		l.store(append(shift, core.Take()...), l.scheduleStep)
	})
}

// headOnly returns a commit that changes nothing. It takes, renews or releases the lease.
func headOnly(c *Coordinator) []state.LogCommit {
	return []state.LogCommit{{Head: proto.CloneOf(c.Head)}}
}

func (l *Loop) scheduleStep() { l.out.StepAt = new(l.nextStep) }

// store has the shell store commits one after another, and calls then after the last. A leader exits when one fails.
func (l *Loop) store(commits []state.LogCommit, then func()) {
	if len(commits) == 0 || l.writer == nil {
		l.out.Committed = append(l.out.Committed, commits...)
		then()
		return
	}
	batch := l.writer.Log(commits[0], l.now)
	l.out.Commit, l.onStored = &batch, func(e Stored) {
		if e.Err == nil {
			l.writer.Stored(batch, e.Sequence, l.now.Monotonic)
			l.out.Committed = commits[:1:1]
			l.store(commits[1:], then)
		} else if l.core != nil || !errors.Is(e.Err, lease.ErrDeposed) {
			l.out.Exit, l.out.Err = true, e.Err
		}
	}
}

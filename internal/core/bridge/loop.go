package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/lease"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// MaxCalls is the most calls that run at once. It is well under the 100 connections that a Nomad agent allows one host.
	MaxCalls = 32
	// rewatchDelay is the wait after a watch has failed.
	rewatchDelay = time.Second
	// lossesToOffer is how many watches in a row must fail before the lease is offered to a standby. One may just have expired.
	lossesToOffer = 2
	// gatherTime is how long changes may wait for their commit while the bridge is busy. No call starts during a commit.
	gatherTime = 15 * time.Millisecond
)

// ErrMissingPermission is the readiness of a bridge that can read its cluster, but is missing a permission.
var ErrMissingPermission = errors.New("a permission is missing")

// Config is the settings of a Loop.
type Config struct {
	// Adopt accepts stored state that was made for another cluster.
	Adopt bool
	// CommitSize, unless 0, makes commits smaller, so that a test's work spans several as a large cluster's does.
	CommitSize int
	// SnapshotAfter, unless 0, is the least number of outdated records for which a snapshot is written.
	SnapshotAfter int
}

// Loop is one session of a bridge process. It does no I/O and reads no clock: a shell gives it events, and carries out the effects.
type Loop struct {
	config  Config
	standby *lease.Standby
	mirror  *state.Mirror
	stored  *state.State
	// heads counts the updates of the mirror that were read while standing by.
	heads   int
	logRead bool
	probe   probe
	// logEnd is set from the takeover. The loop leads once it has read that much of the log, for which the last leader may have made calls.
	logEnd *uint64

	// core is nil until the loop leads.
	core   *Bridge
	writer *lease.Writer
	// watchErr is why the last watch ended, and losses how many have ended, since the last report.
	watchErr error
	losses   int
	// running counts the calls that have yet to return.
	running int
	// offered is set while the stored head lets a standby take over.
	offered bool
	// reportsWaiting is the value from the last Idle. gathering is set if the flush after that Idle was postponed.
	reportsWaiting, gathering bool
	flushedAt                 time.Time
	// reading is set while a full report is read in parts.
	reading *partialRead
	// onStored continues after the commit that the shell is storing.
	onStored func(Stored)

	// now and out belong to the event that is being handled.
	now lease.Now
	out Effects
}

// Effects is what the shell has to do after an event, in the order of the fields.
type Effects struct {
	// Probe asks the shell to read the cluster once in the background, and then to send Probed. A Commit cancels it.
	Probe bool
	// Lead is the epoch in which the loop has begun to lead, or 0.
	Lead uint64
	// StopWatch ends the watch on the cluster. No report of that watch may be sent afterwards.
	StopWatch bool
	// WatchAt is when to start a watch, and IdleAt when to send Idle even if nothing has happened. Both go by the monotonic clock.
	WatchAt, IdleAt *time.Time
	// PurgeBefore, unless 0, is the number of a batch of the mirror. The shell purges the jobs and allocs that were stored before it, in the background.
	PurgeBefore uint64
	// Call is to be made at once in the background, and answered with CallReturned.
	Call *Call

	// At most one of the remaining effects is set. The shell sends nothing else before its answer, except where stated.

	// AskPermit asks the shell whether its rate limit allows a call at this instant. It answers with Permit.
	AskPermit bool
	// AskLogEnd asks the shell to stop reading the mirror, and to answer with LogEnd.
	AskLogEnd bool
	// Yield asks the shell to send the log updates that are waiting, and to answer with Resume.
	Yield bool
	// Commit asks the shell to store a batch, and to answer with Stored.
	Commit *lease.Batch
	// Exit ends the session. Err is the cause, or nil after Stop.
	Exit bool
	Err  error
}

// NewLoop returns a loop that stands by, and has read nothing yet. The caller has to Close it.
func NewLoop(config Config, standby *lease.Standby) *Loop {
	return &Loop{config: config, standby: standby, mirror: state.NewMirror(), stored: state.New()}
}

// Handle takes in one event.
func (l *Loop) Handle(e Event, now lease.Now) Effects {
	l.now, l.out = now, Effects{}
	e.handle(l)
	return l.out
}

// Close releases a full report that was only partly read.
func (l *Loop) Close() {
	if l.reading != nil {
		l.reading.stop()
	}
}

// Leading reports whether the loop has begun to lead.
func (l *Loop) Leading() bool { return l.core != nil }

// Gathering reports whether a commit has been put off.
func (l *Loop) Gathering() bool { return l.gathering }

// Policy returns the stored policy, which may be nil.
func (l *Loop) Policy() *ebbv1.Policy { return l.stored.Policy.Policy }

// Mirror returns the mirror, and the kind of cluster that it is of. The caller must not change it.
func (l *Loop) Mirror() (kind string, mirror *state.Mirror) {
	if l.core != nil {
		return l.core.identity.Name, l.mirror
	}
	return l.mirror.Head.GetCluster(), l.mirror
}

// RestUntil returns how long a loop with no work can do without a Tick. That is zero unless it is ready and may act.
func (l *Loop) RestUntil(now lease.Now) time.Time {
	if l.core == nil || !l.writer.Valid(now.Monotonic) || l.Readiness(now) != nil {
		return time.Time{}
	}
	return l.writer.RenewAt()
}

// Readiness returns why the process is not ready, or nil.
func (l *Loop) Readiness(now lease.Now) error {
	if l.core == nil {
		return l.probe.readiness()
	}
	switch problem := l.core.Problem(now.Wall); {
	case l.watchErr != nil:
		return l.watchErr
	case problem == notRead:
		return state.ErrCatchingUp
	case problem != "":
		return fmt.Errorf("%w: %s", state.ErrStale, problem)
	case l.core.missingPermissions != "":
		return driver.Because(errors.New(l.core.missingPermissions), ErrMissingPermission)
	default:
		return nil
	}
}

// standBy probes the cluster when that is due, and takes over when the lease has lapsed or is on offer.
func (l *Loop) standBy(mirrorWaiting bool) {
	now := l.now.Monotonic
	if l.logRead && !mirrorWaiting && (l.standby.Due(now) || l.standby.Offered() && l.probe.justPassed(now)) {
		l.probe.running, l.writer = false, l.standby.Writer(l.now)
		l.store([]state.MirrorCommit{takeoverCommit(l.mirror)}, func() { l.out.AskLogEnd = true })
	} else if l.logRead && l.heads > 1 && l.probe.due(now, l.standby.Offered()) {
		// The first head may be what this process stored in its last session. Only a newer one shows that a leader is running.
		l.probe.running, l.out.Probe = true, true
	}
}

func (l *Loop) leadIfCaughtUp() {
	if l.stored.Sequence < *l.logEnd {
		return
	}
	l.core, l.out.Lead = newBridge(l.mirror, l.stored, l.config.Adopt, l.now.Wall), l.writer.Epoch()
	l.core.commitSize = cmp.Or(l.config.CommitSize, l.core.commitSize)
	l.core.minWaste = cmp.Or(l.config.SnapshotAfter, l.core.minWaste)
	shift := l.core.shift(l.writer.Skew())
	l.writer.Shift(len(shift))
	l.store(shift, func() { l.out.WatchAt = new(l.now.Monotonic) })
}

// restartWatch makes the mirror stale until a new watch has sent its full report.
func (l *Loop) restartWatch(cause error, after time.Duration) {
	l.core.lost(cause)
	l.out.StopWatch, l.out.WatchAt = true, new(l.now.Monotonic.Add(after))
}

// mayCall reports whether a call may be chosen now. Reports that have arrived are read first.
func (l *Loop) mayCall() bool {
	return !l.reportsWaiting && !l.offered && l.running < MaxCalls && l.writer.Valid(l.now.Monotonic)
}

// gatherOrFlush commits what has changed, unless the bridge is busy and its last commit was only a moment ago.
func (l *Loop) gatherOrFlush() {
	due := l.flushedAt.Add(gatherTime)
	if l.gathering = l.now.Monotonic.Before(due) && (l.running > MaxCalls/2 || l.reportsWaiting); l.gathering {
		l.out.IdleAt = &due
		return
	}
	l.flush(l.losses >= lossesToOffer && l.running == 0, func() { l.flushedAt = l.now.Monotonic })
}

// flush commits what has changed, or the head alone if the lease is due for renewal or the head has something new to say.
// With offer, the head invites a standby that can read the cluster to take over.
func (l *Loop) flush(offer bool, then func()) {
	var problem string
	if !l.writer.Valid(l.now.Monotonic) {
		problem = "the bridge was held up, and is catching up"
	}
	var commits []state.MirrorCommit
	if l.core.dirty(l.now.Wall, problem) || l.writer.RenewalDue(l.now.Monotonic) || offer != l.offered {
		l.writer.Offer(l.standby, offer)
		l.offered, commits = offer, l.core.flush(l.now.Wall, problem)
	}
	l.store(commits, then)
}

// store has the shell store commits one after another, and calls then after the last. A leader exits when one fails.
func (l *Loop) store(commits []state.MirrorCommit, then func()) {
	if len(commits) == 0 {
		then()
		return
	}
	batch := l.writer.Mirror(commits[0], l.now)
	l.out.Commit, l.onStored = &batch, func(e Stored) {
		if e.Err == nil {
			l.writer.Stored(batch, e.Sequence, l.now.Monotonic)
			l.store(commits[1:], then)
		} else if l.core != nil || !errors.Is(e.Err, lease.ErrDeposed) {
			l.out.Exit, l.out.Err = true, e.Err
		}
	}
}

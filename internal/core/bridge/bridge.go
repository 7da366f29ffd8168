// Package bridge is the bridge without its I/O. It turns a cluster's reports into
// commits to the mirror, and the log's transitions into calls on the cluster.
package bridge

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// silenceLimit is how long a driver may say nothing before the mirror is stale.
	silenceLimit = 5 * time.Second
	// catchUpTicks is how long what follows such a silence is taken for news that was held up, with more behind it.
	// Ticks, unlike time, pass only while the process runs.
	catchUpTicks = 4
	// commitSize leaves room for the head in JetStream's 1,000 messages.
	commitSize = 999
)

// Bridge is one term of a leading bridge. Its view runs ahead of the stored mirror
// by what it has not flushed, so if a commit fails, the term is over.
type Bridge struct {
	state.Snapshot
	// CommitSize is the most records in one commit.
	CommitSize int
	// Breathe, if set, is called again and again while a whole report is taken in, which can take longer than a lease.
	Breathe func()
	adopt   bool

	identity   driver.Identity
	verifiedAt time.Time
	// heardAt is when the last report came, and catchingUp how many more ticks it takes before one verifies the mirror.
	heardAt    time.Time
	catchingUp int
	// thawing is the same after the bridge itself has stood still, when even a whole report may be old.
	thawing        int
	problem, lacks string
	unchecked      string
	// What the last head said.
	storedCluster, storedProblem, storedLacks string
	partial                                   bool

	pending []*ebbv1.MirrorRecord
	index   map[string]int // subject: its place in pending
	// vanished is the allocs whose grace may be running, and deleted the jobs kept only for their allocs.
	vanished, deleted state.IDs

	moves                            map[string]*attempt   // by alloc id
	refused                          map[string]refusal    // by alloc id
	steps                            map[string]*stepTask  // by node id
	surges                           map[string]*surgeTask // by job id
	moveQueue, stepQueue, surgeQueue queue
	cramped                          cramped
	// stopping is the cluster's budgets that have a call running.
	stopping state.IDs
	notices  notices
	// exclusions goes by node id.
	exclusions     map[string]*attempt
	exclusionQueue queue
}

// Unread is the problem of a mirror from the start of a term until the first whole report.
const Unread = "the bridge has yet to read the cluster"

// Takeover is the first commit of a term.
func Takeover(view *state.Mirror) state.MirrorCommit {
	old := view.Head
	return state.MirrorCommit{Head: &ebbv1.MirrorHead{
		Cluster: old.GetCluster(), VerifiedAt: old.GetVerifiedAt(), DefaultOnDeadline: old.GetDefaultOnDeadline(),
		Features: old.GetFeatures(), Problem: Unread,
	}}
}

// New begins a term on a view and a log that are up to date. With adopt, it takes
// over a mirror that was made for another cluster.
func New(view *state.Mirror, log *state.State, adopt bool, now time.Time) *Bridge {
	b := &Bridge{
		Snapshot: state.Snapshot{Mirror: view, State: log, Now: now}, adopt: adopt, CommitSize: commitSize,
		identity: driver.Identity{Name: view.Head.GetCluster(), OnDeadline: view.Head.GetDefaultOnDeadline(), Features: view.Head.GetFeatures()},
		problem:  Unread, storedCluster: view.Head.GetCluster(), storedProblem: Unread,
		index: map[string]int{}, vanished: state.IDs{}, deleted: state.IDs{},
		moves: map[string]*attempt{}, steps: map[string]*stepTask{}, surges: map[string]*surgeTask{}, stopping: state.IDs{},
		exclusions: map[string]*attempt{}, refused: map[string]refusal{},
		notices: notices{serials: map[string]uint64{}, running: state.IDs{}, retryAt: map[string]time.Time{}},
	}
	if at := view.Head.GetVerifiedAt(); at != nil {
		b.verifiedAt = at.AsTime()
	}
	for _, a := range view.Unhealthy() {
		if a.State == ebbv1.AllocState_ALLOC_STATE_VANISHED {
			b.vanished.Add(a.Id)
		}
	}
	if !view.Populated() && len(log.Drains()) > 0 {
		b.problem = "the mirror was lost, and the bridge is reading the cluster afresh"
	}
	b.inherit()
	return b
}

// Shift moves the times that allocs have been in their states since, to follow a clock that has jumped.
// It comes before all else in a term.
func (b *Bridge) Shift(by time.Duration) []state.MirrorCommit {
	if by == 0 {
		return nil
	}
	if !b.verifiedAt.IsZero() {
		b.verifiedAt = b.verifiedAt.Add(by)
	}
	for _, a := range b.Mirror.Unhealthy() {
		if a.Since != nil {
			a = proto.CloneOf(a)
			a.Since = timestamppb.New(a.Since.AsTime().Add(by))
			b.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
		}
	}
	return b.Flush(b.Now, "")
}

// Problem says why the mirror cannot be trusted at now, or is empty.
func (b *Bridge) Problem(now time.Time) string {
	if b.problem == "" && now.Sub(b.verifiedAt) > silenceLimit {
		return "the cluster has not answered for over " + words.Duration(silenceLimit)
	}
	return b.problem
}

// Lacks says what the driver is not permitted to do, or is empty.
func (b *Bridge) Lacks() string { return b.lacks }

// Lost notes that the watch on the cluster has ended. The mirror is stale until a whole report.
func (b *Bridge) Lost(err error) { b.problem = words.Clip(err.Error(), maxDetail) }

// advance sets the time, and notices if the process has been standing still.
func (b *Bridge) advance(now time.Time) {
	if now.Sub(b.Now) > silenceLimit {
		b.thawing = catchUpTicks
	}
	b.Now = now
}

// Tick does what only time calls for: retries, and forgetting what has vanished long enough.
func (b *Bridge) Tick(now time.Time) {
	b.catchingUp, b.thawing = max(b.catchingUp-1, 0), max(b.thawing-1, 0)
	b.advance(now)
	b.Mirror.Repack(now)
	b.forgetVanished()
	b.forgetRefusals()
	b.retryNotices()
	for _, nodeID := range sortedKeys(b.steps) {
		b.trackStep(nodeID)
		b.stepQueue.push(nodeID)
	}
	for _, nodeID := range sortedKeys(b.exclusions) {
		b.exclusionQueue.push(nodeID)
	}
	for _, allocID := range sortedKeys(b.moves) {
		b.moveQueue.push(allocID)
	}
	for _, jobID := range sortedKeys(b.surges) {
		b.trackSurge(jobID)
		b.surgeQueue.push(jobID)
	}
}

// ErrLacks is the readiness of a bridge that can read its cluster, and is not permitted all that it may have to do.
var ErrLacks = errors.New("a permission is missing")

func (b *Bridge) write(r *ebbv1.MirrorRecord) {
	b.Mirror.Put(r)
	subject := wire.MirrorSubject(r)
	if at, written := b.index[subject]; written {
		b.pending[at] = r
		return
	}
	b.index[subject] = len(b.pending)
	b.pending = append(b.pending, r)
}

// Dirty reports whether Flush has anything new to say.
func (b *Bridge) Dirty(now time.Time, doubt string) bool {
	return len(b.pending) > 0 || b.partial || cmp.Or(b.Problem(now), doubt) != b.storedProblem || b.lacks != b.storedLacks
}

// Flush returns all that has changed, as commits to be stored in order. There is always
// one, if only a head. doubt, unless empty, is a reason of the caller's to call the mirror stale.
func (b *Bridge) Flush(now time.Time, doubt string) []state.MirrorCommit {
	b.storedProblem, b.storedLacks = cmp.Or(b.Problem(now), doubt), b.lacks
	commits := b.Part(true)
	b.storedCluster, b.partial = b.identity.Name, false
	commits[len(commits)-1].Head = b.head(b.storedProblem)
	return commits
}

// Part is Flush from within Breathe. Unless a head is due, it waits for enough to fill a commit.
func (b *Bridge) Part(headDue bool) (commits []state.MirrorCommit) {
	if !headDue && len(b.pending) < b.CommitSize {
		return nil
	}
	for records := b.pending; len(records) > 0 || len(commits) == 0; {
		n, head := min(len(records), b.CommitSize), b.head(b.storedProblem)
		head.Partial = true
		commits, records = append(commits, state.MirrorCommit{Records: records[:n], Head: head}), records[n:]
	}
	if b.partial = true; len(b.pending) > 0 {
		b.pending, b.index = nil, map[string]int{}
	}
	return commits
}

// Farewell is the last commit of a term.
func (b *Bridge) Farewell() state.MirrorCommit {
	head := b.head("the bridge has shut down")
	head.Quiet = true
	for _, task := range b.steps {
		head.Quiet = head.Quiet && !task.running && !task.strays(b.Now)
	}
	for _, task := range b.surges {
		head.Quiet = head.Quiet && !task.running && !b.Now.Before(task.strayUntil)
	}
	return state.MirrorCommit{Head: head}
}

func (b *Bridge) head(problem string) *ebbv1.MirrorHead {
	head := &ebbv1.MirrorHead{
		Cluster: b.storedCluster, Problem: problem, Lacks: b.lacks, Unchecked: b.unchecked, DefaultOnDeadline: b.identity.OnDeadline, Features: b.identity.Features,
	}
	if !b.verifiedAt.IsZero() {
		head.VerifiedAt = timestamppb.New(b.verifiedAt)
	}
	return head
}

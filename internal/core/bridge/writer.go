package bridge

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// silenceLimit is how long a driver may send no report before the mirror is stale.
	silenceLimit = 5 * time.Second
	// catchUpTicks is how long after such a silence the reports count as delayed, with more still to come. It is in ticks, because those pass only
	// while the process runs.
	catchUpTicks = 4
	// commitSize leaves space for the head in JetStream's limit of 1,000 messages.
	commitSize = 999
)

// notRead is the mirror's problem from a takeover until the first full report.
const notRead = "the bridge has yet to read the cluster"

// mirrorWriter applies changes to the mirror at once, and gathers them into commits.
// The mirror in memory is thus ahead of the stored one, so a leader whose commit fails has to start again.
type mirrorWriter struct {
	state.Snapshot
	// commitSize is the most records in one commit.
	commitSize int

	identity driver.Identity
	// verifiedAt is when the mirror was last known to be current, and heardAt when the last report came.
	verifiedAt, heardAt time.Time
	// lagging counts down the ticks after a silence of the watch, during which only a full report verifies the mirror.
	// resuming does the same after this process was frozen, when even a full report may be old.
	lagging, resuming int

	// These are for the next head, and the stored ones are what the last head said.
	problem, missingPermissions, unchecked          string
	storedCluster, storedProblem, storedPermissions string
	unplacedWork, storedUnplacedWork                bool
	// partial is set if the last head said that more records follow.
	partial bool

	pending []*ebbv1.MirrorRecord
	// index has each pending record's position.
	index map[recordKey]int

	snapshots
}

func newMirrorWriter(snap state.Snapshot) *mirrorWriter {
	head := snap.Mirror.Head
	w := &mirrorWriter{
		Snapshot: snap, commitSize: commitSize, index: map[recordKey]int{}, snapshots: snapshots{minWaste: minWaste},
		identity: driver.Identity{Name: head.GetCluster(), OnDeadline: head.GetDefaultOnDeadline(), Features: head.GetFeatures()},
		problem:  notRead, storedCluster: head.GetCluster(), storedProblem: notRead,
	}
	if at := head.GetVerifiedAt(); at != nil {
		w.verifiedAt = at.AsTime()
	}
	if !snap.Mirror.Populated() && len(snap.State.Drains()) > 0 {
		w.problem = "the mirror was lost, and the bridge is reading the whole cluster again"
	}
	return w
}

// takeoverCommit returns a leader's first commit.
func takeoverCommit(mirror *state.Mirror) state.MirrorCommit {
	old := mirror.Head
	return state.MirrorCommit{Head: &ebbv1.MirrorHead{
		Cluster: old.GetCluster(), VerifiedAt: old.GetVerifiedAt(), DefaultOnDeadline: old.GetDefaultOnDeadline(),
		Features: old.GetFeatures(), Problem: notRead,
	}}
}

// shift moves the times at which allocs entered their states, to follow a clock that has jumped. A leader calls it before anything else.
func (w *mirrorWriter) shift(by time.Duration) []state.MirrorCommit {
	if by == 0 {
		return nil
	}
	if !w.verifiedAt.IsZero() {
		w.verifiedAt = w.verifiedAt.Add(by)
	}
	for _, a := range w.Mirror.Unhealthy() {
		if a.Since != nil {
			a = proto.CloneOf(a)
			a.Since = timestamppb.New(a.Since.AsTime().Add(by))
			w.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Alloc{Alloc: a}})
		}
	}
	return w.flush(w.Now, "")
}

// Problem returns why the mirror cannot be trusted at now, or "".
func (w *mirrorWriter) Problem(now time.Time) string {
	if w.problem == "" && now.Sub(w.verifiedAt) > silenceLimit {
		return "the cluster has not answered for over " + words.Duration(silenceLimit)
	}
	return w.problem
}

// lost records that the watch on the cluster has ended. The mirror is stale until the next full report.
func (w *mirrorWriter) lost(err error) { w.problem = words.Clip(err.Error(), maxDetail) }

// advance sets the time, and notices if the process was frozen.
func (w *mirrorWriter) advance(now time.Time) {
	if now.Sub(w.Now) > silenceLimit {
		w.resuming = catchUpTicks
	}
	w.Now = now
}

func (w *mirrorWriter) write(r *ebbv1.MirrorRecord) {
	w.Mirror.Put(r)
	key := keyOf(r)
	if at, written := w.index[key]; written {
		w.pending[at] = r
		return
	}
	w.index[key] = len(w.pending)
	w.pending = append(w.pending, r)
}

// dirty reports whether flush would store a change.
func (w *mirrorWriter) dirty(now time.Time, ownProblem string) bool {
	return len(w.pending) > 0 || w.partial || w.snapshotting() || cmp.Or(w.Problem(now), ownProblem) != w.storedProblem ||
		w.missingPermissions != w.storedPermissions || w.unplacedWork != w.storedUnplacedWork
}

// flush returns all changes, as commits to be stored in order. There is at least one commit, even if it has only a head. ownProblem, unless empty,
// is the caller's reason to declare the mirror stale.
func (w *mirrorWriter) flush(now time.Time, ownProblem string) []state.MirrorCommit {
	w.storedProblem, w.storedPermissions, w.storedUnplacedWork = cmp.Or(w.Problem(now), ownProblem), w.missingPermissions, w.unplacedWork
	commits := w.commits(append(w.takePending(), w.snapshotParts()...))
	w.storedCluster, w.partial = w.identity.Name, false
	commits[len(commits)-1].Head = w.head(w.storedProblem)
	return commits
}

// partialCommits returns the changes so far, during the reading of a full report. Unless a head is due, it waits until they fill a commit.
func (w *mirrorWriter) partialCommits(headDue bool) []state.MirrorCommit {
	if !headDue && len(w.pending) < batchWeight*w.commitSize {
		return nil
	}
	return w.commits(w.takePending())
}

// commits divides messages among commits, of which there is at least one. Each head says that more follows.
func (w *mirrorWriter) commits(messages []*ebbv1.MirrorRecord) (commits []state.MirrorCommit) {
	for len(messages) > 0 || len(commits) == 0 {
		n, head := 0, w.head(w.storedProblem)
		for size := 0; n < len(messages) && size < w.commitSize; n++ {
			if size++; messages[n].GetBatch() != nil {
				size += batchWeight
			}
		}
		head.Partial = true
		commits, messages = append(commits, state.MirrorCommit{Records: messages[:n], Head: head}), messages[n:]
	}
	w.partial = true
	return commits
}

func (w *mirrorWriter) head(problem string) *ebbv1.MirrorHead {
	head := &ebbv1.MirrorHead{
		Cluster: w.storedCluster, Problem: problem, Lacks: w.missingPermissions, Unchecked: w.unchecked, UnplacedWork: w.unplacedWork,
		DefaultOnDeadline: w.identity.OnDeadline, Features: w.identity.Features, TagKeys: w.identity.TagKeys,
	}
	if !w.verifiedAt.IsZero() {
		head.VerifiedAt = timestamppb.New(w.verifiedAt)
	}
	return head
}

// report writes a result, unless it equals the stored one. A result that says that a node was deleted while empty is never replaced.
func (w *mirrorWriter) report(result *ebbv1.Result) {
	result.Detail = words.Clip(result.Detail, maxDetail)
	old := w.Mirror.Result(result.Serial)
	if old.GetDeletedEmpty() || old.GetOutcome() == result.Outcome && old.Detail == result.Detail && !result.DeletedEmpty {
		return
	}
	result.Since = cmp.Or(old.GetSince(), timestamppb.New(w.Now))
	w.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Result{Result: result}})
}

func (w *mirrorWriter) clearResult(serial uint64) {
	if old := w.Mirror.Result(serial); old != nil {
		w.write(&ebbv1.MirrorRecord{Record: &ebbv1.MirrorRecord_Result{Result: &ebbv1.Result{Serial: serial}}, Removed: true})
	}
}

// verifiedBy counts a report as proof that the mirror is current, unless the report may have been delayed.
func (w *mirrorWriter) verifiedBy(r driver.Report) {
	if r.Full != nil {
		w.lagging = 0
	} else if w.Now.Sub(w.heardAt) > silenceLimit {
		w.lagging = catchUpTicks
	}
	if w.heardAt = w.Now; w.lagging == 0 && w.resuming == 0 {
		w.verifiedAt = w.Now
	}
}

package coordinator

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// commitSize is where a commit is sealed at the next checkpoint. It leaves room under
// JetStream's 1,000 messages for the most that is written between two checkpoints.
const commitSize = 800

// outbox gathers changes into commits.
type outbox struct {
	head   *ebbv1.LogHead
	sealed []state.LogCommit
	limit  int
	// unstored is set for an Understudy.
	unstored bool

	records  []*ebbv1.LogRecord
	index    map[string]int // subject: its place in records
	events   []state.Event
	archived []*ebbv1.Accepted
	moves    []namedMove
	steps    []*ebbv1.Step
	// answered is set when the cursor has moved, which is worth a commit by itself.
	answered bool
}

type namedMove struct {
	*ebbv1.Move
	job string
}

func newOutbox(stored *ebbv1.LogHead, now time.Time) outbox {
	head := &ebbv1.LogHead{
		RequestCursor: stored.GetRequestCursor(), RequestsCreatedAt: stored.GetRequestsCreatedAt(), Serial: stored.GetSerial(),
	}
	if head.Serial == 0 {
		// A new log must not reuse serials that an older one left results for in the mirror.
		head.Serial = uint64(now.UnixMicro())
	}
	return outbox{head: head, limit: commitSize, index: map[string]int{}}
}

// SetCommitSize has commits sealed sooner, so that a small cluster's work spans them as a large one's does.
func (c *Coordinator) SetCommitSize(messages int) { c.out.limit = messages }

func (o *outbox) serial() uint64 {
	o.head.Serial++
	return o.head.Serial
}

func (o *outbox) write(r *ebbv1.LogRecord) {
	subject := wire.LogSubject(r)
	if at, written := o.index[subject]; written {
		o.records[at] = r
		return
	}
	o.index[subject] = len(o.records)
	o.records = append(o.records, r)
}

func (o *outbox) emit(subject string, event proto.Message) {
	if !o.unstored {
		o.events = append(o.events, state.Event{Subject: subject, Serial: o.serial(), Message: proto.Clone(event)})
	}
}

func (o *outbox) size() int { return len(o.records) + len(o.events) + len(o.archived) }

// checkpoint says that a successor could go on from the state as it is now, so a commit may end here.
func (o *outbox) checkpoint() {
	if o.size() >= o.limit {
		o.seal()
	}
}

func (o *outbox) seal() {
	if len(o.moves) > 0 {
		transition := &ebbv1.AllocTransition{At: o.moves[0].At}
		for _, moves := range state.GroupBy(o.moves, namedMove.GetJobId) {
			job := &ebbv1.JobMoves{JobId: moves[0].JobId, Job: moves[0].job}
			for _, move := range moves {
				job.Moves = append(job.Moves, move.Move)
			}
			transition.Jobs = append(transition.Jobs, job)
		}
		o.emit(wire.AllocTransition, transition)
	}
	if len(o.steps) > 0 {
		o.emit(wire.NodeTransition, &ebbv1.NodeTransition{At: o.steps[0].At, Steps: o.steps})
	}
	for i := 0; i < len(o.records) && !o.unstored; i++ {
		o.records[i] = proto.CloneOf(o.records[i])
	}
	sealed := append(o.sealed, state.LogCommit{Records: o.records, Events: o.events, Archived: o.archived, Head: o.snapshotHead()})
	*o = outbox{head: o.head, limit: o.limit, unstored: o.unstored, sealed: sealed, index: map[string]int{}}
}

func (o *outbox) snapshotHead() *ebbv1.LogHead { return proto.CloneOf(o.head) }

func (o *outbox) take() []state.LogCommit {
	if o.size() > 0 || o.answered {
		o.seal()
	}
	commits := o.sealed
	o.sealed = nil
	return commits
}

// RequestCursor is the last request that the log has answered, in the stream of requests
// that was created then. It rewinds the log's cursor if that points into an earlier stream.
func RequestCursor(log *state.State, created time.Time) uint64 {
	if !log.Head.GetRequestsCreatedAt().AsTime().Equal(created) {
		log.Head = &ebbv1.LogHead{Serial: log.Head.GetSerial(), RequestsCreatedAt: timestamppb.New(created)}
	}
	return log.Head.RequestCursor
}

// Package intake is the part of the coordinator that reads, checks, carries out and answers requests.
package intake

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/coordinator/admission"
	"github.com/ebb/ebb/internal/core/coordinator/damage"
	"github.com/ebb/ebb/internal/core/coordinator/gates"
	"github.com/ebb/ebb/internal/core/coordinator/lifecycle"
	"github.com/ebb/ebb/internal/core/coordinator/roll"
	"github.com/ebb/ebb/internal/core/coordinator/txn"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Inbox holds the requests that have been read, and answers each once.
type Inbox struct {
	*txn.Txn
	handler  *Handler
	queues   *admission.Queues
	requests []waitingRequest
	// recalled has, by request id, what the archive has. A nil value means that it has nothing.
	recalled map[string]*ebbv1.Accepted
	refresh  refresh
}

// Handler carries out requests, including those that triggers make.
type Handler struct {
	*txn.Txn
	inbox   *Inbox
	queues  *admission.Queues
	drains  *lifecycle.Drains
	cordons *lifecycle.Cordons
	rolls   *roll.Rolls
	gates   *gates.Gates
}

// New returns an empty inbox and its handler.
func New(t *txn.Txn, queues *admission.Queues, drains *lifecycle.Drains, cordons *lifecycle.Cordons, rolls *roll.Rolls, gates *gates.Gates) (*Inbox, *Handler) {
	in := &Inbox{Txn: t, queues: queues, recalled: map[string]*ebbv1.Accepted{}}
	in.handler = &Handler{t, in, queues, drains, cordons, rolls, gates}
	rolls.SetDrainFunc(in.handler.newDrain)
	return in, in.handler
}

const (
	// These bound the requests held in memory, and so the time that a step gives to them. The rest wait in their stream.
	maxWaitingRequests = 256
	maxWaitingBytes    = 1 << 20
	// commitsPerStep is the number of commits after which a step answers no more requests, so that drains advance in between.
	commitsPerStep = 8
	maxWarnings    = 20
)

// Request is a message from the stream of requests.
type Request struct {
	Subject  string
	Sequence uint64
	Body     wire.Body
	// StoredAt is when NATS stored the request, by its own clock.
	StoredAt time.Time
	// Caller is who NATS has verified the sender to be, if anyone.
	Caller *ebbv1.Caller
	// Refusal is set if the request claims a caller that NATS has not verified.
	Refusal error
}

// waitingRequest is a request that has been read and not answered.
type waitingRequest struct {
	sequence, digest uint64
	storedAt         time.Time
	size             int
	message          request
	kind             ebbv1.RequestKind
	caller           *ebbv1.Caller
	// err is what makes the request invalid on any cluster.
	err error
	// id is empty if the request has none.
	id string
	// concerns has the ids whose earlier answers matter to this request: its own, and that of any request that it names.
	concerns []string
}

// Add takes in the next request.
func (in *Inbox) Add(r Request) {
	digest := fnv.New64a()
	_, _ = digest.Write(r.Body.Data)
	w := waitingRequest{sequence: r.Sequence, storedAt: r.StoredAt, digest: digest.Sum64(), size: len(r.Body.Data), caller: r.Caller}
	w.message, w.kind, w.err = decode(r)
	given := w.message.GetId()
	if w.err != nil && r.Body.JSON {
		given = r.Body.ID()
	}
	if r.Refusal != nil {
		// Its rejection must not pass for the answer to someone else's request.
		given, w.err = "", r.Refusal
	}
	if w.id = wire.RequestID(r.Caller, words.Clip(given, limits.MaxIDBytes)); w.id != "" {
		w.concerns = append(w.concerns, w.id)
	}
	if m, ok := w.message.(interface{ GetRequestId() string }); ok && w.err == nil && m.GetRequestId() != "" {
		w.concerns = append(w.concerns, m.GetRequestId())
	}
	in.requests = append(in.requests, w)
}

// Full reports whether the inbox should be given no more requests for now.
func (in *Inbox) Full() bool {
	size := 0
	for _, r := range in.requests {
		size += r.size
	}
	return len(in.requests) >= maxWaitingRequests || size >= maxWaitingBytes
}

// acceptedDrain reports whether id is that of a drain request or a roll that was accepted.
func (in *Inbox) acceptedDrain(id string) bool {
	return in.State.Rolls.Get(id) != nil || in.Accepted(id).GetKind() == ebbv1.RequestKind_REQUEST_KIND_DRAIN
}

func noSuchDrainRequest(id string) error {
	return fmt.Errorf("no drain request with the id %q was accepted", id)
}

// request is what all kinds of request have in common.
type request interface {
	proto.Message
	GetId() string
}

// decode returns the request, its kind, and what makes it invalid on any cluster.
func decode(r Request) (request, ebbv1.RequestKind, error) {
	switch r.Subject {
	case wire.DrainCancel:
		m, err := decodeAs(r.Body, &ebbv1.CancelRequest{}, rules.CheckCancelRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_CANCEL, err
	case wire.NodeCordon:
		m, err := decodeAs(r.Body, &ebbv1.CordonRequest{}, rules.CheckCordonRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_CORDON, err
	case wire.NodeRestore:
		m, err := decodeAs(r.Body, &ebbv1.RestoreRequest{}, rules.CheckRestoreRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_RESTORE, err
	case wire.DrainPause:
		m, err := decodeAs(r.Body, &ebbv1.PauseRequest{}, rules.CheckPauseRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_PAUSE, err
	case wire.DrainResume:
		m, err := decodeAs(r.Body, &ebbv1.ResumeRequest{}, rules.CheckResumeRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_RESUME, err
	case wire.RollRequest:
		m, err := decodeAs(r.Body, &ebbv1.RollRequest{}, func(m *ebbv1.RollRequest) error { return rules.CheckRollRequest(m, rules.FieldName) })
		return m, wire.RollKind(m), err
	default:
		check := func(m *ebbv1.DrainRequest) error { return rules.CheckDrainRequest(m, rules.FieldName) }
		m, err := decodeAs(r.Body, &ebbv1.DrainRequest{}, check)
		return m, ebbv1.RequestKind_REQUEST_KIND_DRAIN, err
	}
}

func decodeAs[M request](body wire.Body, m M, check func(M) error) (M, error) {
	// A pause or a resume with no field set encodes to no bytes, and is valid.
	if len(body.Data) == 0 && check(m) == nil {
		return m, nil
	} else if len(body.Data) == 0 {
		return m, errors.New("the request is empty")
	}
	if err := body.Decode(m); err != nil {
		return m, err
	}
	return m, check(m)
}

// Answer answers the waiting requests in order. With awaitMirror it stops at the first that needs the mirror.
func (in *Inbox) Answer(awaitMirror bool) {
	in.forgetRecalled()
	for len(in.requests) > 0 && in.Sealed() < commitsPerStep && in.answerable(in.requests[0], awaitMirror) {
		r := in.requests[0]
		in.answerOne(r)
		in.requests[0], in.requests = waitingRequest{}, in.requests[1:]
		in.Answered(r.sequence, r.storedAt)
		in.Checkpoint()
	}
}

func (in *Inbox) answerable(r waitingRequest, awaitMirror bool) bool {
	// Names are looked up in the mirror, so a request waits for it. A cancel or a pause is too
	// urgent for that, and can only concern nodes that the mirror has had.
	needsMirror := r.err == nil && rules.ChangesNodes(r.message)
	if needsMirror && (!in.Mirror.Populated() || awaitMirror) {
		return false
	}
	// A new leader may not have read the stored mirror yet. A cancel waits for that only if the state alone cannot resolve its nodes.
	if cancel, ok := r.message.(*ebbv1.CancelRequest); ok && r.err == nil && len(cancel.Nodes) > 0 && in.Mirror.Behind() {
		if _, err := in.handler.toCancel(cancel); err != nil {
			return false
		}
	}
	if slices.ContainsFunc(r.concerns, func(id string) bool { return !in.Knows(id) }) {
		return false
	}
	cordons := r.kind == ebbv1.RequestKind_REQUEST_KIND_DRAIN || r.kind == ebbv1.RequestKind_REQUEST_KIND_CORDON
	return r.err != nil || !cordons || in.Accepted(r.id) != nil || in.refreshed()
}

// answerOne carries out a request and answers it, unless it is a repeat. A request for many nodes spans several commits, with its answer in the
// last. So every kind of request must be safe to carry out again after a partial run.
func (in *Inbox) answerOne(r waitingRequest) {
	// An invalid request stays invalid. Any other cause of a rejection may have passed, so such a request is judged again.
	if old := in.State.Rejections.Of(r.id); in.Accepted(r.id) != nil || r.err != nil && old != nil && old.Digest == r.digest {
		return
	}
	id := cmp.Or(r.id, wire.RequestID(r.caller, fmt.Sprintf("auto-%d", in.Head.RequestOffset+r.sequence)))
	accepted := &ebbv1.Accepted{RequestId: id, Kind: r.kind, At: in.Stamp(), Warnings: in.refreshWarnings(r), Caller: r.caller}
	err := cmp.Or(r.err, rules.CheckCaller(in.Snapshot, r.caller, r.message), damage.CheckReplay(in.State.Damage, r.message, r.storedAt))
	if err == nil {
		err = in.handler.carryOut(r.message, accepted)
	}
	if err != nil {
		in.reject(&ebbv1.Rejected{RequestId: accepted.RequestId, Kind: r.kind, At: accepted.At, Cause: words.Clip(err.Error(), 2000), Caller: r.caller}, r.digest)
		return
	}
	fit(accepted)
	in.accept(accepted)
}

func (h *Handler) carryOut(m request, answer *ebbv1.Accepted) error {
	switch m := m.(type) {
	case *ebbv1.CancelRequest:
		return h.cancel(m, answer)
	case *ebbv1.CordonRequest:
		return h.cordon(m, answer)
	case *ebbv1.RestoreRequest:
		return h.restore(m, answer)
	case *ebbv1.PauseRequest:
		return h.pause(m, answer)
	case *ebbv1.ResumeRequest:
		if m.Repair {
			return damage.Repair(h.Txn, m, answer)
		}
		return h.resume(m, answer)
	case *ebbv1.DrainRequest:
		return h.Drain(m, answer)
	case *ebbv1.RollRequest:
		if m.UpdateOf != "" {
			return h.updateRoll(m, answer)
		}
		return h.Roll(m, answer)
	default:
		panic(fmt.Sprintf("decode returned a %T", m))
	}
}

// fit shortens an answer so that it fits in one message, together with the record or reply around it.
func fit(answer *ebbv1.Accepted) {
	answer.Total = uint32(len(answer.Nodes))
	if more := len(answer.Warnings) - maxWarnings; more > 0 {
		answer.Warnings = append(answer.Warnings[:maxWarnings], "and "+words.Count(more, "more warning"))
	}
	for proto.Size(answer) > limits.MaxPayload-64<<10 {
		answer.Nodes = answer.Nodes[:len(answer.Nodes)*9/10]
	}
}

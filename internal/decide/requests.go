package decide

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"

	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/cluster"
	"github.com/ebb/ebb/internal/drain"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// maxWaitingRequests bounds the requests held in memory. The rest wait in their stream.
	maxWaitingRequests = 256
	// commitsPerStep is where a step stops taking requests, so that drains advance in between.
	commitsPerStep = 8
	maxWarnings    = 20
)

// Request is a message from the stream of requests.
type Request struct {
	Subject  string
	Sequence uint64
	Body     wire.Body
}

// Request takes in the next request.
func (c *Coordinator) Request(r Request) { c.requests = append(c.requests, r) }

// Full reports whether it should be given no more requests for now.
func (c *Coordinator) Full() bool { return len(c.requests) >= maxWaitingRequests }

// acceptedDrain reports whether id is that of a drain request that was accepted.
func (c *Coordinator) acceptedDrain(id string) bool {
	return c.Log.Answer(id).GetAccepted().GetKind() == ebbv1.RequestKind_REQUEST_KIND_DRAIN
}

func noSuchDrainRequest(id string) error {
	return fmt.Errorf("no drain request with the id %q was accepted", id)
}

// request is what all kinds have in common.
type request interface {
	proto.Message
	GetId() string
}

// decode returns the request and its kind, and what is wrong with it in itself.
func decode(r Request) (request, ebbv1.RequestKind, error) {
	switch r.Subject {
	case wire.DrainCancel:
		m, err := decodeAs(r.Body, &ebbv1.CancelRequest{}, drain.CheckCancelRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_CANCEL, err
	case wire.NodeRestore:
		m, err := decodeAs(r.Body, &ebbv1.RestoreRequest{}, drain.CheckRestoreRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_RESTORE, err
	case wire.DrainPause:
		m, err := decodeAs(r.Body, &ebbv1.PauseRequest{}, drain.CheckPauseRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_PAUSE, err
	case wire.DrainResume:
		m, err := decodeAs(r.Body, &ebbv1.ResumeRequest{}, drain.CheckResumeRequest)
		return m, ebbv1.RequestKind_REQUEST_KIND_RESUME, err
	default:
		check := func(m *ebbv1.DrainRequest) error { return drain.CheckDrainRequest(m, drain.FieldName) }
		m, err := decodeAs(r.Body, &ebbv1.DrainRequest{}, check)
		return m, ebbv1.RequestKind_REQUEST_KIND_DRAIN, err
	}
}

func decodeAs[M request](body wire.Body, m M, check func(M) error) (M, error) {
	// With no field set, a pause or a resume is empty, and makes sense.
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

func (c *Coordinator) answerRequests() {
	for len(c.requests) > 0 && len(c.out.sealed) < commitsPerStep {
		r := c.requests[0]
		m, kind, err := decode(r)
		// Names are looked up in the mirror, so a request waits for it. A cancel or a pause is too
		// urgent for that, and can only concern nodes that the mirror has had.
		needsMirror := err == nil && (kind == ebbv1.RequestKind_REQUEST_KIND_DRAIN || kind == ebbv1.RequestKind_REQUEST_KIND_RESTORE)
		if needsMirror && (!c.View.Filled() || c.waitingForMirror()) {
			return
		}
		c.answer(r, m, kind, err)
		c.requests = c.requests[1:]
		c.out.head.RequestCursor, c.out.answered = r.Sequence, true
		c.out.checkpoint()
	}
}

// answer carries out a request and answers it, unless it is a repeat. A request for many
// nodes spans commits, with its answer in the last, so each kind can be carried out again
// from half way.
func (c *Coordinator) answer(r Request, m request, kind ebbv1.RequestKind, err error) {
	given := m.GetId()
	if err != nil && r.Body.JSON {
		given = r.Body.ID()
	}
	id := cmp.Or(words.Clip(given, wire.MaxIDBytes), fmt.Sprintf("auto-%d", r.Sequence))
	digest := fnv.New64a()
	_, _ = digest.Write(r.Body.Data)
	answer := &ebbv1.Answer{RequestId: id, At: c.stamp(), Digest: digest.Sum64()}
	if old := c.Log.Answer(id); given != "" && old != nil && (old.GetAccepted() != nil || old.Digest == answer.Digest) {
		return
	}

	accepted := &ebbv1.Accepted{RequestId: id, Kind: kind, At: answer.At}
	if err == nil {
		err = c.carryOut(m, accepted)
	}
	if err != nil {
		rejected := &ebbv1.Rejected{RequestId: id, Kind: kind, At: answer.At, Cause: words.Clip(err.Error(), 2000)}
		answer.Answer = &ebbv1.Answer_Rejected{Rejected: rejected}
		c.out.emit(wire.DrainRejected, rejected)
	} else {
		fit(accepted)
		answer.Answer = &ebbv1.Answer_Accepted{Accepted: accepted}
		c.out.emit(wire.DrainAccepted, accepted)
	}
	c.write(&ebbv1.LogRecord{Record: &ebbv1.LogRecord_Answer{Answer: answer}})
}

func (c *Coordinator) carryOut(m request, answer *ebbv1.Accepted) error {
	switch m := m.(type) {
	case *ebbv1.CancelRequest:
		return c.cancel(m, answer)
	case *ebbv1.RestoreRequest:
		return c.restore(m, answer)
	case *ebbv1.PauseRequest:
		return c.pause(m, answer)
	case *ebbv1.ResumeRequest:
		return c.resume(m, answer)
	case *ebbv1.DrainRequest:
		return c.schedule(m, answer)
	default:
		panic(fmt.Sprintf("decode returned a %T", m))
	}
}

// fit cuts an answer down to one message, with room for the record or reply around it.
func fit(answer *ebbv1.Accepted) {
	answer.Total = uint32(len(answer.Nodes))
	if more := len(answer.Warnings) - maxWarnings; more > 0 {
		answer.Warnings = append(answer.Warnings[:maxWarnings], "and "+words.Count(more, "more warning"))
	}
	for proto.Size(answer) > wire.MaxPayload-64<<10 {
		answer.Nodes = answer.Nodes[:len(answer.Nodes)*9/10]
	}
}

// resolve finds each named node once, in order. The error names the first few that it could not.
func (c *Coordinator) resolve(names []string) ([]*ebbv1.Node, error) {
	var nodes []*ebbv1.Node
	var problems []string
	seen, unknown := cluster.IDs{}, false
	for _, name := range names {
		node, err := c.View.Resolve(name)
		if err != nil {
			problems = append(problems, err.Error())
			unknown = unknown || errors.Is(err, cluster.ErrUnknownNode)
		} else if !seen.Has(node.Id) {
			seen.Add(node.Id)
			nodes = append(nodes, node)
		}
	}
	if len(problems) == 0 {
		return nodes, nil
	}
	cause := words.List(problems)
	if stale := c.View.Problem(c.Now); unknown && stale != "" {
		cause += " (the mirror of the cluster is stale: " + stale + ")"
	}
	return nodes, errors.New(cause)
}

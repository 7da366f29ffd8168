package step

import (
	"context"
	"encoding/json"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// An HTTP is a POST to a server.
type HTTP struct{ webhook.Target }

func (h HTTP) String() string {
	if h.SigningSecret.IsSet() {
		return "a signed HTTP call"
	}
	return "an HTTP call"
}

// call is the body of the POST. It is the same in every run of a gate, since some servers refuse a key that comes with another body.
type call struct {
	IdempotencyKey string        `json:"idempotency_key"`
	Step           string        `json:"step"`
	At             string        `json:"at"`
	DrainID        string        `json:"drain_id"`
	Node           callNode      `json:"node"`
	Request        callRequest   `json:"request"`
	Workload       *callWorkload `json:"workload,omitempty"`
}

type callNode struct {
	ID         string `json:"id"`
	Name       string `json:"name"`
	Address    string `json:"address"`
	ProviderID string `json:"provider_id"`
}

type callRequest struct {
	ID          string            `json:"id"`
	Message     string            `json:"message"`
	RequestedBy string            `json:"requested_by"`
	Meta        map[string]string `json:"meta,omitempty"`
}

type callWorkload struct {
	Name    string `json:"name"`
	Alloc   string `json:"alloc"`
	AllocID string `json:"alloc_id"`
}

func newCall(s Step, g *ebbv1.StepGrant) call {
	c := call{
		IdempotencyKey: g.Run.GateId, Step: s.Name, At: words.Enum(s.At), DrainID: g.DrainId,
		Node:    callNode{ID: g.Run.NodeId, Name: g.NodeName, Address: g.NodeAddress, ProviderID: g.NodeProviderId},
		Request: callRequest{ID: g.Request.GetId(), Message: g.Request.GetMessage(), RequestedBy: g.Request.GetRequestedBy(), Meta: g.Request.GetMeta()},
	}
	if g.Alloc != nil {
		c.Workload = &callWorkload{Name: g.Alloc.Job, Alloc: g.Alloc.Name, AllocID: g.Alloc.Id}
	}
	return c
}

func (h HTTP) run(ctx context.Context, s Step, grant *ebbv1.StepGrant) *ebbv1.StepResult {
	// A struct of strings always has an encoding.
	body, _ := json.Marshal(newCall(s, grant))
	reply := h.Post(ctx, webhook.Message{ID: grant.Run.GateId, Body: body})
	switch {
	case reply.Err != nil:
		return notYet("could not call its server: " + reply.String())
	case reply.Outcome() == webhook.Done:
		return done()
	case reply.Outcome() == webhook.Refused:
		return &ebbv1.StepResult{Outcome: ebbv1.StepOutcome_STEP_OUTCOME_FAILED, Message: "answered " + reply.String()}
	}
	result := notYet("answered " + reply.String())
	if reply.RetryAfter > 0 {
		result.RetryAfter = durationpb.New(reply.RetryAfter)
	}
	return result
}

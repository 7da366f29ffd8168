package api

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/internal/words"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// route is the source of both a handler and its part of the OpenAPI document.
type route struct {
	name, method, path, summary string
	// subject is what the route sends on NATS, and so what its caller needs the right to send.
	subject    string
	parameters []parameter
	// replies describes each status with which the route returns its output.
	replies map[int]string
	// timeout limits the route's exchange with ebb. It is callTimeout if unset.
	timeout time.Duration

	// input, output and serve are set from a function's types. output is nil for the stream of events.
	input, output protoreflect.MessageDescriptor
	serve         func(context.Context, *call) error
}

// parameter is a field of a route's input that is given in the path or the query.
type parameter struct{ name, description string }

var (
	nodeParameter    = parameter{"node", "The node's name, its id, or a unique prefix of its id."}
	requestParameter = parameter{"requestId", "The id of the roll."}
	accepted         = map[int]string{http.StatusOK: "ebb has accepted the request, now or when it first got this id."}
)

var routes = []route{
	handle(drain, route{
		name: "drain", method: http.MethodPost, path: "/v1/drains", subject: wire.DrainRequest, summary: "Request the drain of nodes",
		replies: map[int]string{http.StatusAccepted: "ebb has accepted the request, now or when it first got this id. The nodes are not drained yet."},
	}),
	handle(progress, route{
		name: "getRequest", method: http.MethodGet, path: "/v1/requests/{id}", subject: wire.DrainStatus, summary: "Say how far a drain request or a roll is",
		parameters: []parameter{{"id", "The id of the request."}, {"wait", "How long to wait for the request to end, up to " + words.Duration(maxWait) + "."}},
		replies: map[int]string{
			http.StatusOK:       "The request completed on all its nodes. Check a node before you switch it off.",
			http.StatusAccepted: "The request has not ended. Ask again.",
			http.StatusConflict: "The request has failed or halted, or was cancelled, rejected or revoked.",
		},
	}),
	handle(check, route{
		name: "checkNode", method: http.MethodGet, path: "/v1/nodes/{node}/check", subject: wire.DrainCheck, summary: "Say whether a node is safe to switch off now",
		parameters: []parameter{nodeParameter, {"drainId", "The drain that must have completed, and not have been revoked."}},
		replies:    map[int]string{http.StatusOK: "The node is safe only if the field safe is true."},
	}),
	handle(status, route{
		name: "getNode", method: http.MethodGet, path: "/v1/nodes/{node}", subject: wire.DrainStatus, summary: "Show a node's latest drain, with its timeline",
		parameters: []parameter{nodeParameter}, replies: map[int]string{http.StatusOK: "The status. It has no drains if the node has had none."},
	}),
	handle(status, route{
		name: "getStatus", method: http.MethodGet, path: "/v1/status", subject: wire.DrainStatus, summary: "Show each node's latest drain, the pauses and the latest rolls",
		parameters: []parameter{nodeParameter, {"requestId", "Only the drains of this request."}, {"openOnly", "Leave out drains that have ended."}},
		replies:    map[int]string{http.StatusOK: "The whole status, in one reply."},
	}),
	handle(submit(rules.CheckCancelRequest, (*client.Client).Cancel), route{
		name: "cancel", method: http.MethodPost, path: "/v1/cancel", subject: wire.DrainCancel, summary: "End drains and rolls", replies: accepted,
	}),
	handle(submit(rules.CheckCordonRequest, (*client.Client).Cordon), route{
		name: "cordon", method: http.MethodPost, path: "/v1/cordon", subject: wire.NodeCordon, summary: "Keep new work off nodes, and move none", replies: accepted,
	}),
	handle(submit(rules.CheckRestoreRequest, (*client.Client).Restore), route{
		name: "restore", method: http.MethodPost, path: "/v1/restore", subject: wire.NodeRestore, summary: "Put drained or cordoned nodes back in service", replies: accepted,
	}),
	handle(submit(rules.CheckPauseRequest, (*client.Client).Pause), route{
		name: "pause", method: http.MethodPost, path: "/v1/pause", subject: wire.DrainPause, summary: "Pause all drains, or those of one request", replies: accepted,
	}),
	handle(submit(rules.CheckResumeRequest, (*client.Client).Resume), route{
		name: "resume", method: http.MethodPost, path: "/v1/resume", subject: wire.DrainResume, summary: "Lift a pause, or retry a roll's failed nodes", replies: accepted,
	}),
	handle(plan, route{
		name: "plan", method: http.MethodPost, path: "/v1/plan", subject: wire.DrainPlan, summary: "Say what a drain would do, and change nothing", timeout: planTimeout,
		replies: map[int]string{http.StatusOK: "The plan. The field blocked is true if a node would not finish without intervention."},
	}),
	handle(rollStatus, route{
		name: "getRoll", method: http.MethodGet, path: "/v1/rolls/{requestId}", subject: wire.RollStatus, summary: "Show a roll, with the nodes that are under way",
		parameters: []parameter{requestParameter}, replies: map[int]string{http.StatusOK: "The roll, in any state."},
	}),
	handle(report, route{
		name: "getRollReport", method: http.MethodGet, path: "/v1/rolls/{requestId}/report", subject: wire.RollStatus, summary: "Show what a roll has done to each node",
		parameters: []parameter{requestParameter}, replies: map[int]string{http.StatusOK: "The roll, in any state, with all its nodes and the output of their steps."},
	}),
	stream(events, route{
		name: "getEvents", method: http.MethodGet, path: "/v1/events", subject: jetstream.DefaultAPIPrefix + "CONSUMER.", summary: "Follow the events",
		parameters: []parameter{{"after", "The id of the last event that the client has, or 0 for all stored events."}, {"subject", "Only the events with these subjects."}},
		replies:    map[int]string{http.StatusOK: "Server-sent events. Each is named after its subject, and x-events has the type of its data."},
	}),
}

// stream completes a route whose function writes its own reply.
func stream[In proto.Message](f func(context.Context, *call, In) error, rt route) route {
	var none In
	rt.input = none.ProtoReflect().Descriptor()
	rt.serve = func(ctx context.Context, c *call) error {
		in := none.ProtoReflect().New().Interface().(In)
		if err := c.read(&rt, in); err != nil {
			return err
		}
		return f(ctx, c, in)
	}
	return rt
}

// handle completes a route whose function returns one message.
func handle[In, Out proto.Message](f func(context.Context, *call, In) (Out, error), rt route) route {
	var none Out
	rt.output = none.ProtoReflect().Descriptor()
	return stream(func(ctx context.Context, c *call, in In) error {
		timeout := max(rt.timeout, callTimeout)
		if q, waits := proto.Message(in).(*ebbv1.ProgressQuery); waits {
			timeout += min(max(q.Wait.AsDuration(), 0), maxWait)
		}
		ctx, cancel, err := c.connect(ctx, timeout)
		defer cancel()
		if err != nil {
			return err
		}
		out, err := f(ctx, c, in)
		if err != nil {
			return err
		}
		return writeMessage(c.w, statusOf(out), out)
	}, rt)
}

// statusOf returns the HTTP status that goes with a route's output.
func statusOf(out proto.Message) int {
	switch out := out.(type) {
	case *ebbv1.Accepted:
		if out.Kind == ebbv1.RequestKind_REQUEST_KIND_DRAIN {
			return http.StatusAccepted
		}
	case *ebbv1.RequestProgress:
		if out.State == ebbv1.RequestState_REQUEST_STATE_RUNNING {
			return http.StatusAccepted
		} else if !out.GetComplete() {
			return http.StatusConflict
		}
	}
	return http.StatusOK
}

func (rt *route) inPath(p parameter) bool { return strings.Contains(rt.path, "{"+p.name+"}") }

// role returns the least role that may use the route with ebb's own accounts.
func (rt *route) role() string {
	for _, role := range []ebbv1.Role{ebbv1.Role_ROLE_REQUESTER, ebbv1.Role_ROLE_OPERATOR} {
		if slices.Contains(wire.CallerSubjects[role], rt.subject) {
			return words.Enum(role)
		}
	}
	return words.Enum(ebbv1.Role_ROLE_OBSERVER)
}

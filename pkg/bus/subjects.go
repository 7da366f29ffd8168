package bus

import (
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Subject is one of ebb's public NATS subjects.
type Subject string

// EventStream is the stream in which each account has seven days of events, under their own subjects.
const EventStream = string(wire.Events)

// Other services send requests and queries on these subjects.
const (
	DrainRequest Subject = wire.DrainRequest // DrainRequest
	DrainCancel  Subject = wire.DrainCancel  // CancelRequest
	NodeCordon   Subject = wire.NodeCordon   // CordonRequest
	NodeRestore  Subject = wire.NodeRestore  // RestoreRequest
	DrainPause   Subject = wire.DrainPause   // PauseRequest
	DrainResume  Subject = wire.DrainResume  // ResumeRequest
	DrainStatus  Subject = wire.DrainStatus  // StatusQuery, answered by a StatusReply
	DrainCheck   Subject = wire.DrainCheck   // CheckQuery, answered by a CheckReply
	DrainPlan    Subject = wire.DrainPlan    // DrainRequest, answered by a PlanReply
	RollRequest  Subject = wire.RollRequest  // RollRequest
	RollStatus   Subject = wire.RollStatus   // RollQuery, answered by a RollReply
	RollPlan     Subject = wire.RollPlan     // RollRequest, answered by a PlanReply
	RollRunner   Subject = wire.RollRunner   // RunnerReport, answered by a RollReply
	AgentReport  Subject = wire.AgentReport  // AgentReport, answered by an AgentReply
)

// The watchers publish on these subjects.
const (
	AllocProposal Subject = wire.AllocProposal // AllocProposal
	AllocMigrated Subject = wire.AllocMigrated // AllocsMigrated
	NodeChanged   Subject = wire.NodeChanged   // NodesChanged
	NodeDeadline  Subject = wire.NodeDeadline  // NodesDue
)

// The coordinator publishes its events on these subjects. A plain subscription can miss an event; [Bus.Events] cannot.
const (
	DrainAccepted   Subject = wire.DrainAccepted   // Accepted
	DrainRejected   Subject = wire.DrainRejected   // Rejected
	DrainStarted    Subject = wire.DrainStarted    // DrainStarted
	DrainBlocked    Subject = wire.DrainBlocked    // DrainBlocked
	DrainStuck      Subject = wire.DrainStuck      // DrainStuck
	DrainComplete   Subject = wire.DrainComplete   // DrainEnded
	DrainFailed     Subject = wire.DrainFailed     // DrainEnded
	DrainCancelled  Subject = wire.DrainCancelled  // DrainEnded
	DrainRevoked    Subject = wire.DrainRevoked    // DrainRevoked
	AllocTransition Subject = wire.AllocTransition // AllocTransition
	NodeTransition  Subject = wire.NodeTransition  // NodeTransition
	NodeTriggered   Subject = wire.NodeTriggered   // NodeTriggered
	NodeOverdue     Subject = wire.NodeOverdue     // NodeOverdue
	RollNode        Subject = wire.RollNode        // RollNode
	RollHalted      Subject = wire.RollHalted      // RollStatus
	RollEnded       Subject = wire.RollEnded       // RollStatus
	GatePassed      Subject = wire.GatePassed      // Gate
	GateFailed      Subject = wire.GateFailed      // Gate
)

func inputSubject(m proto.Message) (Subject, bool) {
	switch m.(type) {
	case *ebbv1.DrainRequest:
		return DrainRequest, true
	case *ebbv1.CancelRequest:
		return DrainCancel, true
	case *ebbv1.CordonRequest:
		return NodeCordon, true
	case *ebbv1.RestoreRequest:
		return NodeRestore, true
	case *ebbv1.PauseRequest:
		return DrainPause, true
	case *ebbv1.ResumeRequest:
		return DrainResume, true
	case *ebbv1.RollRequest:
		return RollRequest, true
	case *ebbv1.AllocProposal:
		return AllocProposal, true
	case *ebbv1.AllocsMigrated:
		return AllocMigrated, true
	case *ebbv1.NodesChanged:
		return NodeChanged, true
	case *ebbv1.NodesDue:
		return NodeDeadline, true
	default:
		return "", false
	}
}

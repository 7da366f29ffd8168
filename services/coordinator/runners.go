package coordinator

import (
	"time"

	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (s *shell) agentReply(caller *ebbv1.Caller, body wire.Body) *ebbv1.AgentReply {
	report := &ebbv1.AgentReport{}
	if problem := body.Decode(report); problem != nil {
		return &ebbv1.AgentReply{Error: problem.Error()}
	}
	out := s.loop.Handle(coordinator.AgentRead{Report: report, Caller: caller}, s.Clock())
	if out.StepAt != nil {
		s.step.Reset(time.Until(*out.StepAt))
	}
	return out.AgentReply
}

func (s *shell) gateReply(body wire.Body) *ebbv1.GateReply {
	report := &ebbv1.GateReport{}
	if problem := body.Decode(report); problem != nil {
		return &ebbv1.GateReply{Error: problem.Error()}
	}
	out := s.loop.Handle(coordinator.GateRunnerRead{Report: report}, s.Clock())
	if out.StepAt != nil {
		s.step.Reset(time.Until(*out.StepAt))
	}
	return out.GateReply
}

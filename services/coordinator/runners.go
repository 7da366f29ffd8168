package coordinator

import (
	"github.com/ebb/ebb/internal/core/coordinator"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (s *shell) agentReply(caller *ebbv1.Caller, body wire.Body) *ebbv1.AgentReply {
	report := &ebbv1.AgentReport{}
	if problem := body.Decode(report); problem != nil {
		return &ebbv1.AgentReply{Error: problem.Error()}
	}
	return s.handle(coordinator.AgentRead{Report: report, Caller: caller}).AgentReply
}

func (s *shell) gateReply(body wire.Body) *ebbv1.GateReply {
	report := &ebbv1.GateReport{}
	if problem := body.Decode(report); problem != nil {
		return &ebbv1.GateReply{Error: problem.Error()}
	}
	return s.handle(coordinator.GateRunnerRead{Report: report}).GateReply
}

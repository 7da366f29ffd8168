package coordinator

import (
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// AgentRead is an agent's report. Only a leader that may act is sent one, and it answers with Effects.AgentReply.
type AgentRead struct {
	Report *ebbv1.AgentReport
	Caller *ebbv1.Caller
}

func (e AgentRead) handle(l *Loop) {
	// A whole fleet may be waiting, so a report brings the next step forward only if its node is under way.
	if l.out.AgentReply = l.core.Rolls.HearAgent(e.Report, e.Caller, l.now.Wall); state.UnderWay(l.out.AgentReply.Reboot) {
		l.scheduleStep()
	}
}

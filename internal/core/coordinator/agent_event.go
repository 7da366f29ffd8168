package coordinator

import ebbv1 "github.com/ebb/ebb/proto/ebb/v1"

// AgentRead is an agent's report. Only a leader that may act is sent one, and it answers with Effects.AgentReply.
type AgentRead struct {
	Report *ebbv1.AgentReport
	Caller *ebbv1.Caller
}

func (e AgentRead) handle(l *Loop) {
	l.out.AgentReply = l.core.Rolls.HearAgent(e.Report, e.Caller, l.now.Wall)
	l.scheduleStep()
}

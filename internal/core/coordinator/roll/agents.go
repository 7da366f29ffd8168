package roll

import (
	"time"

	"github.com/ebb/ebb/internal/rules"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// HearAgent takes in an agent's report for the next step, and returns what is stored now.
func (rs *Rolls) HearAgent(report *ebbv1.AgentReport, caller *ebbv1.Caller, now time.Time) *ebbv1.AgentReply {
	rs.SetTime(now)
	if _, err := rules.NodeFor(rs.Snapshot, caller, report.Node); err != nil {
		return &ebbv1.AgentReply{Error: err.Error()}
	}
	return &ebbv1.AgentReply{}
}

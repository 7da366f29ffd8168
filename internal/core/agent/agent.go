// Package agent is a node's agent without its I/O. A shell checks the sentinel, sends the reports, and runs the steps.
// The agent stores nothing: after a reboot, the coordinator's reply tells it where the node stands.
package agent

import (
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/core/runner"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// SentinelStep is an agent's first step. It checks the sentinel again when the node's turn has come, which may be days after it asked.
var SentinelStep = &ebbv1.StepSpec{Name: "sentinel", Point: ebbv1.StepPoint_STEP_POINT_START, Skips: true}

// Agent is the runner of one node's steps.
type Agent struct {
	*runner.Runner
	report *ebbv1.AgentReport
	// reboot is the node's latest reboot as the last reply showed it, or nil.
	reboot *ebbv1.RollNode
}

// New returns an agent. report has the fields that are the same in all its reports.
func New(report *ebbv1.AgentReport) *Agent {
	return &Agent{Runner: runner.New(report.Runner, report.Steps), report: report}
}

// SetSentinel takes in what a check of the sentinel has found, and reports whether that is a change. It is empty if there is no sentinel.
func (a *Agent) SetSentinel(sentinel string) (changed bool) {
	changed = a.report.Sentinel == nil || *a.report.Sentinel != sentinel
	a.report.Sentinel = &sentinel
	return changed
}

// Report returns the next report.
func (a *Agent) Report() *ebbv1.AgentReport {
	report := proto.CloneOf(a.report)
	report.Runner = a.Runner.Report()
	return report
}

// Handle takes in the reply to the latest report.
func (a *Agent) Handle(reply *ebbv1.AgentReply) runner.Effects {
	if reply.Node == nil {
		return runner.Effects{}
	}
	if !proto.Equal(reply.Reboot.GetStartedAt(), a.reboot.GetStartedAt()) {
		a.Forget()
	}
	a.reboot = reply.Reboot
	return a.Runner.Handle(&ebbv1.RollReply{Due: reply.Due, Granted: reply.Granted})
}

// UnderWay reports whether the node's turn has come, and its reboot has not ended.
func (a *Agent) UnderWay() bool { return state.UnderWay(a.reboot) }

// Rebooting reports whether the node has been drained for its reboot, and that reboot has been started in this boot.
func (a *Agent) Rebooting() bool {
	return a.UnderWay() && a.reboot.Agent.GetBootId() == a.report.BootId
}

package agent

import (
	"fmt"

	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// changeLog logs each change once, since checks and reports repeat.
type changeLog struct {
	log zerolog.Logger
	// These are what was last logged about the sentinel's check, the reports and the reboot.
	checkProblem, reportProblem, reboot string
	answered                            bool
}

func changed(last *string, now string) bool {
	old := *last
	*last = now
	return now != old && now != ""
}

func (l *changeLog) checked(problem error) {
	if problem == nil {
		l.checkProblem = ""
	} else if changed(&l.checkProblem, problem.Error()) {
		l.log.Error().Err(problem).Msg("cannot tell whether the node needs a reboot")
	}
}

func (l *changeLog) sentinel(sentinel string) {
	if sentinel == "" {
		l.log.Info().Msg("the node needs no reboot")
	} else {
		l.log.Info().Str("sentinel", sentinel).Msg("the node needs a reboot")
	}
}

// failed logs a failed report once the failure has lasted, since a change of leader or a reconnection is over in a moment.
func (l *changeLog) failed(err error, lasting bool) {
	if lasting && changed(&l.reportProblem, err.Error()) {
		l.log.Warn().Err(err).Msg("ebb does not take this agent's reports, so no reboot can start")
	}
}

func (l *changeLog) replied(reply *ebbv1.AgentReply) {
	if reply.Node != nil && (!l.answered || l.reportProblem != "") {
		l.answered, l.reportProblem = true, ""
		l.log.Info().Str("node", reply.Node.Name).Msg("reporting to ebb")
	}
	n := reply.Reboot
	if n == nil || !changed(&l.reboot, fmt.Sprint(n.Position, n.Phase, n.Message, reply.Waiting)) {
		return
	}
	advice := explain.RebootAdvice(n)
	level := zerolog.InfoLevel
	if advice != "" || n.Phase == ebbv1.RollPhase_ROLL_PHASE_FAILED {
		level = zerolog.WarnLevel
	}
	fields := l.log.With().Str("phase", words.Enum(n.Phase))
	if state.RollNodeEnded(n) {
		fields = fields.Time("at", n.EndedAt.AsTime())
	}
	for _, field := range [][2]string{{"detail", n.Message}, {"waiting", reply.Waiting}, {"advice", advice}} {
		if field[1] != "" {
			fields = fields.Str(field[0], field[1])
		}
	}
	log := fields.Logger()
	log.WithLevel(level).Msg("the node's latest reboot")
}

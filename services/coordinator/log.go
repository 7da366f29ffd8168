package coordinator

import (
	"time"

	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// newRejectionSampler keeps invalid requests from filling a disk with log lines. The metrics count every rejection.
func newRejectionSampler() zerolog.Sampler {
	return &zerolog.BurstSampler{Burst: 20, Period: time.Minute}
}

// logEvent logs an event that has been stored. The message is its subject.
func logEvent(log zerolog.Logger, rejections zerolog.Sampler, event state.Event) {
	var line *zerolog.Event
	switch m := event.Message.(type) {
	case *ebbv1.Accepted:
		line = log.Info().Str("request", m.RequestId).Str("kind", words.Enum(m.Kind)).Uint32("nodes", m.Total)
	case *ebbv1.Rejected:
		log = log.Sample(rejections)
		line = log.Info().Str("request", m.RequestId).Str("kind", words.Enum(m.Kind)).Str("cause", m.Cause)
	case *ebbv1.DrainStarted:
		line = log.Info().Str("drain", m.DrainId).Str("node", m.Node.Name)
	case *ebbv1.DrainBlocked:
		line = log.Info().Str("drain", m.DrainId).Str("node", m.Node.Name).Str("by", m.Blockers[0].Message)
	case *ebbv1.DrainStuck:
		line = log.Warn().Str("drain", m.DrainId).Str("node", m.Node.Name).Str("by", m.Blockers[0].Message)
	case *ebbv1.NodeOverdue:
		line = log.Warn().Str("request", m.RequestId).Str("node", m.Node.Name).Str("reason", m.Message)
	case *ebbv1.DrainEnded:
		line = log.Info().Str("drain", m.DrainId).Str("node", m.Node.Name).Str("reason", m.Message)
	case *ebbv1.DrainRevoked:
		line = log.Info().Str("drain", m.DrainId).Str("node", m.Node.Name).Str("reason", m.Message)
	case *ebbv1.NodeTriggered:
		line = log.Info().Str("node", m.Node.Name).Str("trigger", m.Trigger).Bool("dry_run", m.DrainId == "")
	case *ebbv1.RollNode:
		step := state.CurrentStep(m)
		line = log.Info().Str("request", m.RequestId).Str("node", m.Node.Name).Str("phase", words.Enum(m.Phase)).
			Str("step", step.GetSpec().GetName()).Str("step_state", words.Enum(step.GetState())).Str("reason", m.Message)
	case *ebbv1.RollStatus:
		level := zerolog.InfoLevel
		if m.State == ebbv1.RollState_ROLL_STATE_HALTED {
			level = zerolog.WarnLevel
		}
		line = log.WithLevel(level).Str("request", m.Request.Id).Str("state", words.Enum(m.State)).Uint32("done", m.Done).Uint32("failed", m.Failed)
	default:
		line = log.Debug()
	}
	line.Msg(event.Subject)
}

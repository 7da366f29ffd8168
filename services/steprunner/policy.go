package steprunner

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/config"
	"github.com/ebb/ebb/internal/service/metrics"
	"github.com/ebb/ebb/internal/step"
)

// checkInterval is how often the steps' secrets are looked for, so that a missing one shows before a drain needs it.
const checkInterval = 30 * time.Second

// followSteps returns a channel that has the policy's steps at once, and the latest ones after each change, until stop is called.
func followSteps(ctx context.Context, c Config, meters *metrics.StepRunner) (_ <-chan []step.Step, stop func(), _ error) {
	latest, checks := make(chan []step.Step, 1), &checker{log: c.Log, meters: meters}
	publish := func(steps []step.Step) {
		checks.check(steps)
		select {
		case <-latest:
		default:
		}
		latest <- steps
	}
	if c.PolicyFile == "" {
		publish(c.Policy.Steps)
		return latest, func() {}, nil
	}
	file, err := config.Open(c.PolicyFile)
	if err != nil {
		return nil, nil, err
	}
	publish(file.Steps)
	return latest, file.Watch(ctx, c.Log, c.Reload, func(accepted bool) {
		if meters.PolicyFile(file.Err != nil); accepted {
			publish(file.Steps)
		} else if time.Since(checks.at) >= checkInterval {
			checks.check(file.Steps)
		}
	}), nil
}

// checker logs and counts the steps that cannot run in this process.
type checker struct {
	log    zerolog.Logger
	meters *metrics.StepRunner
	// at is the time of the last check, and problems is what it found, by step.
	at       time.Time
	problems map[string]string
}

func (c *checker) check(steps []step.Step) {
	problems := map[string]string{}
	for _, s := range steps {
		if err := s.Action.Check(); err != nil {
			if problems[s.Name] = err.Error(); c.problems[s.Name] != err.Error() {
				c.log.Warn().Str("step", s.Name).Err(err).Msg("a step cannot run, and would hold its drains")
			}
		}
	}
	c.at, c.problems = time.Now(), problems
	c.meters.Unusable(len(problems))
}

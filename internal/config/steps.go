package config

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/step"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	maxSteps = 32
	// These are the defaults for the time of one run.
	commandTimeout = 10 * time.Minute
	callTimeout    = 30 * time.Second
)

// readStep reads one step. source is the text of the whole file.
func (c *Contents) readStep(n *yaml.Node, source []byte) error {
	if len(c.Steps) == maxSteps {
		return errorAt(n, "this is step %d, and the limit is %d", maxSteps+1, maxSteps)
	}
	var (
		s          step.Step
		timeout    *durationpb.Duration
		command    step.Command
		call       step.HTTP
		prometheus step.Prometheus
	)
	stored := &ebbv1.PolicyStep{}
	err := readMap(n, fields{
		// A unique name of at most 40 letters, digits, dots, dashes and underscores. It is required.
		"name": into(&s.Name, parseStepName),
		// When the step runs: `start`, `cordoned`, `move`, `empty` or `returned`. It is required.
		"at": into(&s.At, parsePoint),
		// The nodes that the step is for. Default: every node.
		"selector": into(&stored.Selector, parseSelector),
		// How long one run may take. Default: 10m for a command, and otherwise 30s.
		"timeout": into(&timeout, parsePositiveDuration),
		// How many more times the step is run after it has failed. An answer of "not yet" does not count. Default: 0.
		"retries": into(&stored.Retries, parseCount),
		// A command for `/bin/sh`.
		"command": func(n *yaml.Node) error { return readCommand(n, source, &command.Text) },
		// A list of more environment variables for the command to inherit.
		"pass_env": each(func(n *yaml.Node) error { return readVariableName(n, &command.PassEnv) }),
		// A server to send a POST to.
		"http": func(n *yaml.Node) error { return readMap(n, targetFields(&call.Target), "url") },
		// A Prometheus server to query.
		"prometheus": func(n *yaml.Node) error { return readPrometheus(n, &prometheus) },
	}, "name", "at")
	if err != nil {
		return err
	}
	switch kinds := keysAmong(n, "command", "http", "prometheus"); {
	case len(kinds) == 0:
		return errorAt(n, "a step needs one of command, http and prometheus")
	case len(kinds) > 1:
		return errorAt(n, "this step has both %s and %s; write a step for each", kinds[0], kinds[1])
	case slices.ContainsFunc(c.Steps, func(other step.Step) bool { return other.Name == s.Name }):
		return errorAt(n, "there is a step named %s already", s.Name)
	case kinds[0] == "command":
		s.Action, s.Timeout = command, commandTimeout
	case len(command.PassEnv) > 0:
		return errorAt(n, "pass_env is for a command, and this step has %s", kinds[0])
	case kinds[0] == "http":
		s.Action, s.Timeout, stored.Repeatable = call, callTimeout, true
	case stored.Retries > 0:
		return errorAt(n, "a prometheus step is asked again until it passes, so it has no retries")
	default:
		if err := prometheus.Query.Check(s.At); err != nil {
			return errorAt(n, "in the step %s, %v", s.Name, err)
		}
		s.Action, s.Timeout, stored.Repeatable = prometheus, callTimeout, true
	}
	s.Timeout, stored.Spec = cmp.Or(timeout.AsDuration(), s.Timeout), s.Spec()
	c.Steps, c.Policy.Steps = append(c.Steps, s), append(c.Policy.Steps, stored)
	return nil
}

// stepName needs no quotes in an annotation, a metric or a shell.
var stepName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,39}$`)

func parseStepName(text string) (string, error) {
	if !stepName.MatchString(text) {
		return "", errors.New("is not a name such as leave-lb, of at most 40 letters, digits, dots, dashes and underscores")
	}
	return text, nil
}

func parsePoint(text string) (ebbv1.StepPoint, error) {
	if point := ebbv1.StepPoint_value["STEP_POINT_"+strings.ToUpper(text)]; point != 0 {
		return ebbv1.StepPoint(point), nil
	}
	return 0, errors.New("is none of start, cordoned, move, empty and returned")
}

// readCommand does not quote the command in an error, since it may hold a secret.
func readCommand(n *yaml.Node, source []byte, to *string) error {
	switch {
	case n.Kind != yaml.ScalarNode:
		return errorAt(n, "write the command as one text, which /bin/sh runs")
	case n.Tag == nullTag || strings.TrimSpace(n.Value) == "":
		return errorAt(n, "command is empty")
	case n.Style&yaml.TaggedStyle != 0 || firstRune(n, source) == '!':
		// YAML takes the ! of "! pgrep backup" for a tag and drops it, which would reverse the result.
		return errorAt(n, "this command begins with a !, so it must be in quotes")
	case strings.ContainsRune(n.Value, 0):
		return errorAt(n, "this command has a NUL character")
	}
	return into(to, func(text string) (string, error) { return text, nil })(n)
}

// firstRune returns the character at which a node begins in source, or 0.
func firstRune(n *yaml.Node, source []byte) rune {
	if lines := bytes.Split(source, []byte("\n")); n.Line <= len(lines) {
		if line := bytes.Runes(lines[n.Line-1]); n.Column <= len(line) {
			return line[n.Column-1]
		}
	}
	return 0
}

func readVariableName(n *yaml.Node, to *[]string) error {
	if n.Kind != yaml.ScalarNode || !variableName.MatchString(n.Value) || len(n.Value) > maxValueBytes {
		return errorAt(n, "pass_env is a list of names of environment variables, such as [PGHOST, PGPASSWORD], without their values")
	}
	*to = append(*to, n.Value)
	return nil
}

package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/ebb/ebb/internal/step"
)

func readPrometheus(n *yaml.Node, p *step.Prometheus) error {
	known := targetFields(&p.Target)
	delete(known, "signing_secret")
	maps.Copy(known, fields{
		// The step passes when this query returns no series.
		"query": into(&p.Query, parseQuery),
		// The step passes when no alert that matches this is firing. `{}` matches every alert.
		"alerts": func(n *yaml.Node) error { return readAlerts(n, p) },
	})
	if err := readMap(n, known, "url"); err != nil {
		return err
	}
	if len(keysAmong(n, "query", "alerts")) != 1 {
		return errorAt(n, "prometheus needs either query or alerts; write alerts: {} for every alert that fires")
	}
	return nil
}

func parseQuery(text string) (step.Query, error) {
	if text == "" {
		return "", errors.New("is not a query")
	}
	return step.Query(text), nil
}

func readAlerts(n *yaml.Node, p *step.Prometheus) error {
	p.Alerts = &step.AlertFilter{}
	labels, pending := map[string]string{}, false
	err := readMap(n, fields{
		// A regular expression for the names of the alerts that count. It may match any part of a name.
		"only": into(&p.Alerts.Only, parseRegexp),
		// The same, for the alerts that do not count.
		"ignore": into(&p.Alerts.Ignore, parseRegexp),
		// Pending alerts count too. Default: false.
		"pending": flag(&pending),
		// The labels that an alert must have, with their exact values.
		"labels": func(n *yaml.Node) error { return readAlertLabels(n, labels) },
	})
	p.Query = step.AlertsQuery(labels, pending)
	return err
}

// commaList matches names with commas between them. As a regular expression, such a list would match no alert.
var commaList = regexp.MustCompile(`,\s*[A-Za-z]`)

func parseRegexp(text string) (*regexp.Regexp, error) {
	if text == "" {
		return nil, errors.New("would match every alert")
	} else if commaList.MatchString(text) {
		return nil, errors.New("is a regular expression, so write | between the names")
	}
	expression, err := regexp.Compile(text)
	if err != nil {
		return nil, fmt.Errorf("is not a regular expression: %w", err)
	}
	return expression, nil
}

func readAlertLabels(n *yaml.Node, labels map[string]string) error {
	if n.Kind != yaml.MappingNode || len(n.Content) > 2*maxItems {
		return errorAt(n, "labels must be a mapping such as {severity: critical}, of at most %d labels", maxItems)
	}
	for pair := range slices.Chunk(n.Content, 2) {
		name, value := pair[0].Value, ""
		if _, twice := labels[name]; twice {
			return errorAt(pair[0], "%s is given twice", name)
		} else if !variableName.MatchString(name) || len(name) > maxValueBytes {
			return errorAt(pair[0], "this is not the name of a label, such as severity")
		}
		if err := into(&value, func(text string) (string, error) { return text, nil })(resolve(pair[1])); err != nil {
			return err
		}
		labels[name] = value
	}
	return nil
}

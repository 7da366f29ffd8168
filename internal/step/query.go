package step

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A Query is PromQL whose strings may refer to variables, as in up{node="$EBB_NODE"}.
type Query string

var (
	// queryToken matches a comment, a string with any =~ or !~ before it, or a $ outside both. Only a string has submatches.
	queryToken = regexp.MustCompile(`#.*|([=!]~(?:\s|#.*)*)?("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|` + "`[^`]*`" + `)|\$`)
	// reference also matches other programs' forms. If one of those were sent as it is, the query would return nothing, and the step would pass.
	reference = regexp.MustCompile(`\$\{([A-Za-z_][^}]*)\}?|\$([A-Za-z_]\w*)|\{\{.*?\}\}`)
)

// Check returns an error if the query refers to a variable that a step at this point does not have, or does so outside a string.
func (q Query) Check(at ebbv1.StepPoint) error {
	values := variables(at, nil)
	for name := range values {
		if values[name] = name; at != ebbv1.StepPoint_STEP_POINT_MOVE && slices.Contains(workloadVariables, name) {
			delete(values, name)
		}
	}
	_, err := q.expand(values)
	return err
}

// expand replaces each variable with its value, escaped so that it matches only itself.
func (q Query) expand(values map[string]string) (string, error) {
	var err error
	expanded := queryToken.ReplaceAllStringFunc(string(q), func(token string) string {
		parts := queryToken.FindStringSubmatch(token)
		operator, text := parts[1], parts[2]
		if token == "$" || strings.HasPrefix(text, "`") && reference.MatchString(text) {
			err = cmp.Or(err, errors.New(`a variable must be in single or double quotes, as in up{node="$EBB_NODE"}`))
		}
		if text == "" {
			return token
		}
		return operator + reference.ReplaceAllStringFunc(text, func(written string) string {
			names := reference.FindStringSubmatch(written)
			value, known := values[names[1]+names[2]]
			if !known {
				err = cmp.Or(err, fmt.Errorf("%.60s is not a variable; this step has $%s", written, strings.Join(slices.Sorted(maps.Keys(values)), ", $")))
			} else if value == "" {
				err = cmp.Or(err, fmt.Errorf("%s has no value", written))
			}
			return escape(value, operator != "")
		})
	})
	return expanded, err
}

// escape returns value as it is written between single or double quotes. PromQL's escapes are Go's.
func escape(value string, inRegexp bool) string {
	if inRegexp {
		value = regexp.QuoteMeta(value)
	}
	quoted := strconv.Quote(value)
	return strings.NewReplacer(`\\`, `\\`, `\"`, `\x22`, `'`, `\x27`).Replace(quoted[1 : len(quoted)-1])
}

// AlertsQuery returns a query for the names of the alerts that fire and have these labels. The labels' values may refer to variables.
func AlertsQuery(labels map[string]string, pendingToo bool) Query {
	var matchers []string
	if !pendingToo {
		matchers = append(matchers, `alertstate="firing"`)
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		matchers = append(matchers, name+"="+strconv.Quote(labels[name]))
	}
	return Query("count by (alertname) (ALERTS{" + strings.Join(matchers, ",") + "})")
}

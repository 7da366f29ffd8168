package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/state"
)

func TestATagIsReadAsKubectlAndNomadSpellIt(t *testing.T) {
	for text, want := range map[string]string{
		`label: example.com/drain = "true"`:        "label example.com/drain=true",
		"label: drain":                             "label drain",
		"label: drain=":                            "label drain=",
		"annotation: example.com/why=disk is full": "annotation example.com/why=disk is full",
		"taint: retire:noschedule":                 "taint retire:NoSchedule",
		"taint: retire=soon:NoExecute":             "taint retire=soon:NoExecute",
		"meta: meta.drain":                         "meta drain",
		"meta: drain=true":                         "meta drain=true",
	} {
		if policy, err := load(t, "triggers:\n  - "+text+"\n"); err != nil || state.TriggerName(policy.Triggers[0]) != want {
			t.Errorf("with %q: got %v, %v", text, policy, err)
		}
	}
}

func TestAMistakeInATriggerIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"{spacing: 1m}":                        "needs one of condition, label",
		"{label: a, taint: b}":                 "both label and taint",
		"{label: a}, {label: a}":               "a trigger for label a already",
		"{label: {drain: true}}":               "expected one KEY=VALUE",
		"{label: drain==true}":                 "is not a label's KEY",
		"{annotation: drain==true}":            "is not an annotation's KEY",
		"{taint: 'a:Never'}":                   "none of NoSchedule",
		"{meta: 'drain=true,5m'}":              "write for: 5m",
		"{meta: drain=}":                       "has an empty value",
		"{label: ebb.drain-result}":            "ebb writes ebb.drain-result itself",
		"{meta: unique.ebb.drain-status}":      "ebb writes ebb.drain-status itself",
		"{condition: Sick, withdraw: false}":   "this trigger has a condition",
		"{condition: 'Sick=True,5m', for: 1m}": "both in its condition and in for",
	} {
		if _, err := load(t, "triggers: ["+text+"]\n"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("with %q: got %v, want %q", text, err, want)
		}
	}
}

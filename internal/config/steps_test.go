package config

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

const stepsSample = `steps:
  - name: quiet
    at: start
    prometheus:
      url: http://prometheus.test/SECRET
      bearer_token: {file: /no/such/file}
      alerts: {ignore: ^Watchdog$, only: Disk, pending: true, labels: {node: $EBB_NODE}}
  - name: switchover
    at: move
    retries: 2
    http: {url: "https://db.test/SECRET", signing_secret: {env: NO_SUCH_VARIABLE}}
  - name: caught-up
    at: move
    prometheus: {url: {env: PROMETHEUS}, query: 'lag{pod="${EBB_ALLOC}"} > 1'}
  - name: rejoin
    at: returned
    selector: pool=edge
    timeout: 1m
    pass_env: [LB_TOKEN]
    command: lb --key SECRET add "$EBB_NODE"
`

func TestThePolicyHasOnlyTheNamesAndPointsOfItsSteps(t *testing.T) {
	c, err := read("policy.yaml", []byte(stepsSample))
	must(t, err)
	checkUsable(t, c.Policy)
	var got []string
	for i, s := range c.Policy.Steps {
		got = append(got, fmt.Sprintf("%s %s %q %d %t %s", s.Spec.Name, s.Spec.Point, s.Selector, s.Retries, s.Repeatable, c.Steps[i].Timeout))
	}
	want := `quiet STEP_POINT_START "" 0 true 30s
switchover STEP_POINT_MOVE "" 2 true 30s
caught-up STEP_POINT_MOVE "" 0 true 30s
rejoin STEP_POINT_RETURNED "pool=edge" 0 false 1m0s`
	if got := strings.Join(got, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	stored, err := proto.Marshal(c.Policy)
	if must(t, err); strings.Contains(fmt.Sprint(string(stored), c.Steps), "SECRET") {
		t.Errorf("a secret shows in %q or in %v", stored, c.Steps)
	}
}

func TestAMistakeInAStepIsNamedAndQuotesNoSecret(t *testing.T) {
	const command = `lb --key SECRET add "$EBB_NODE"`
	for change, want := range map[[2]string]string{
		{"name: quiet", "name: a,b"}:                                    `:2: "a,b" is not a name`,
		{"name: rejoin", "name: quiet"}:                                 `:15: there is a step named quiet already`,
		{"at: start", "at: before"}:                                     `:3: "before" is none of start`,
		{"    at: start\n", ""}:                                         `:2: at is missing`,
		{"retries: 2", "command: SECRET"}:                               `:8: this step has both command and http`,
		{"    command: " + command, ""}:                                 `:15: a step needs one of`,
		{command, "[lb, SECRET]"}:                                       `:20: write the command as one text`,
		{command, "!lb SECRET"}:                                         `:20: this command begins with a !`,
		{command, "! lb SECRET"}:                                        `:20: this command begins with a !`,
		{command, strings.Repeat("SECRET", 200)}:                        `:20: this value is 1200 bytes long`,
		{"[LB_TOKEN]", "[LB_TOKEN=SECRET]"}:                             `:19: pass_env is a list of names`,
		{"retries: 2", "pass_env: A"}:                                   `:8: pass_env is for a command`,
		{`url: "https://db.test/SECRET"`, "url:https://db.test/SECRET"}: `:11: unknown key "url:..."`,
		{"https://db", "db"}:                                            `:11: the url does not begin with http`,
		{"^Watchdog$", "(Watchdog"}:                                     `:7: "(Watchdog" is not a regular expression`,
		{"only: Disk", "only: 'Disk, Net'"}:                             `:7: "Disk, Net" is a regular expression, so write |`,
		{"^Watchdog$", "''"}:                                            `:7: "" would match every alert`,
		{"bearer_token: {file: /no/such/file}", "query: up"}:            `:5: prometheus needs either query or alerts`,
		{"node: $EBB_NODE", "node: $node"}:                              `:2: in the step quiet, $node is not a variable`,
		{"node: $EBB_NODE", "pod: $EBB_ALLOC"}:                          `:2: in the step quiet, $EBB_ALLOC is not a variable`,
		{"${EBB_ALLOC}", "{{ .Node }}"}:                                 `:12: in the step caught-up, {{ .Node }} is not a variable`,
		{`"${EBB_ALLOC}"`, "$EBB_ALLOC"}:                                `:12: in the step caught-up, a variable must be in single or double quotes`,
		{"steps:\n", "steps:\n" + manySteps(29)}:                        `:44: this is step 33, and the limit is 32`,
	} {
		_, err := load(t, strings.Replace(stepsSample, change[0], change[1], 1))
		if got := fmt.Sprint(err); !strings.Contains(got, "policy.yaml"+want) || strings.Contains(got, "SECRET") {
			t.Errorf("with %.50q: got %v, want %q", change[1], err, want)
		}
	}
}

func manySteps(n int) (text string) {
	for i := range n {
		text += fmt.Sprintf("  - {name: s%d, at: empty, command: x}\n", i)
	}
	return text
}

func TestAFileThatEndsInsideACommandIsRefused(t *testing.T) {
	f := follow(t, stepsSample)
	if f.write(strings.TrimSuffix(stepsSample, ` "$EBB_NODE"`+"\n")); f.settle() || !strings.Contains(fmt.Sprint(f.Err), "only the first part") {
		t.Errorf("the cut file gives %v", f.Err)
	}
	if f.write(strings.TrimSuffix(stepsSample, "\n")); !f.settle() {
		t.Errorf("the whole file without its last line break gives %v", f.Err)
	}
}

package config

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

const notifySample = `notify:
  - url: "https://hooks.test/SECRET"
    events: [drain.complete]
  - name: chat
    url: {env: NO_SUCH_VARIABLE}
    format: slack
    events: [roll.*, drain.stuck, roll.ended]
    stuck_after: 5m
  - url: {file: /no/such/file}
    source: prod-eu
    headers: {X-Key: SECRET}
    signing_secret: {file: /no/such/file}
`

func TestTheStoredPolicyHasOnlyTheNumberOfTargetsAndTheirTimes(t *testing.T) {
	c, err := read("policy.yaml", []byte(notifySample))
	must(t, err)
	var got []string
	for _, target := range c.Notify {
		got = append(got, fmt.Sprint(target.Name, " ", target.Format, " ", target.Events, " ", target.StuckAfter))
	}
	// A change of the default names would leave the notices that wait under the old ones.
	want := `target-8327dbe0 cloudevents [drain.complete] 0s
chat slack [drain.stuck roll.ended roll.halted roll.node] 5m0s
target-e87b7528 cloudevents [drain.complete drain.failed drain.stuck gate.failed node.overdue roll.ended roll.halted] 10m0s`
	if got := strings.Join(got, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if n := c.Policy.Notify; n.Targets != 3 || len(n.StuckAfter) != 2 || n.StuckAfter[0].Seconds != 300 || n.StuckAfter[1].Seconds != 600 {
		t.Errorf("the policy has %v", n)
	}
	stored, err := proto.Marshal(c.Policy)
	if must(t, err); strings.Contains(fmt.Sprint(string(stored), c.Notify), "SECRET") {
		t.Errorf("a secret shows in %q or in %v", stored, c.Notify)
	}
}

func TestAMistakeInATargetIsNamedAndQuotesNoSecret(t *testing.T) {
	for change, want := range map[[2]string]string{
		{"[drain.complete]", "[drain.completed]"}:                          `:3: "drain.completed" is not an event; the events are alloc.transition, `,
		{"[drain.complete]", "[]"}:                                         `:3: events is empty`,
		{"drain.stuck, ", ""}:                                              `:4: stuck_after is for the event drain.stuck`,
		{"format: slack", "format: teams"}:                                 `:6: "teams" is neither cloudevents nor slack`,
		{"name: chat", "name: a.b"}:                                        `:4: "a.b" is not a name`,
		{"source: prod-eu", "name: Chat"}:                                  `:9: an earlier target has the same name`,
		{"url: {file: /no/such/file}", "url: https://hooks.test/SECRET"}:   `:9: an earlier target has the same name, or the same url`,
		{"hooks.test", "hooks.slack.com/services"}:                         `:2: Slack does not take CloudEvents`,
		{"https://hooks.test", "hooks.test"}:                               `:2: the url does not begin with http`,
		{"hooks.test", "hooks.test:SECRET"}:                                `:2: the url is not a valid URL`,
		{`- url: "https://hooks.test/SECRET"`, "- name: first"}:            `:2: url is missing`,
		{"{env: NO_SUCH_VARIABLE}", "${HOOK}"}:                             `:5: ebb does not expand variables in url`,
		{"NO_SUCH_VARIABLE", "'https://hooks.test/SECRET'"}:                `:5: env must be the name of an environment variable`,
		{"{env: NO_SUCH_VARIABLE}", "{file: 'https://hooks.test/SECRET'}"}: `:5: file must be the path of a file`,
		{"X-Key", "Webhook-Id"}:                                            `:11: ebb sets the header Webhook-Id itself`,
		{"secret: {file: /no/such/file}", "secret: whsec_SECRET"}:          `:12: the policy holds no secrets`,
	} {
		_, err := load(t, strings.Replace(notifySample, change[0], change[1], 1))
		if got := fmt.Sprint(err); !strings.Contains(got, "policy.yaml"+want) || strings.Contains(got, "SECRET") {
			t.Errorf("with %q: got %v, want %q", change[1], err, want)
		}
	}
}

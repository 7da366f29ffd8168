package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const everyKey = `limits: {max_draining: 3, spacing: 1m, windows: [&night {days: sat-mon, from: 23:30, to: "24:00"}, {from: 1:00, to: 1:00}, *night]}
triggers:
  - {condition: Ready=Unknown, selector: "a in (b,c),!d", spacing: 0s, max_cordoned: 5%, deadline: 1m, on_deadline: force, retries: 2, backoff: 1s}
  - {condition: Sick, dry_run: yes, delete_emptydir_data: true, evict_unmanaged: no, evict_protected: true, stop_batch: false}
  - {label: a/b=c, for: 1m, withdraw: false}
  - {taint: "a=b:NoExecute"}
  - {annotation: a}
  - {meta: a=b}
`

func FuzzPolicy(f *testing.F) {
	for _, text := range []string{sample, everyKey, stepsSample, notifySample, "", "---\n---\n", "limits: &a {windows: *a}"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		contents, err := read("policy.yaml", data)
		if err == nil {
			checkUsable(t, contents.Policy)
		} else if text := err.Error(); !utf8.ValidString(text) || len(text) > 3000 || !strings.HasPrefix(text, "policy.yaml:") {
			t.Fatalf("its error has %d bytes: %.200q", len(text), text)
		}
	})
}

// checkUsable fails the test if a coordinator could not store the policy, or could not read it back.
func checkUsable(t *testing.T, policy *ebbv1.Policy) {
	t.Helper()
	data, err := proto.Marshal(policy)
	stored := &ebbv1.Policy{}
	if err != nil || len(data) > limits.MaxPayload || proto.Unmarshal(data, stored) != nil {
		t.Fatalf("its %d bytes cannot be stored: %v", len(data), err)
	}
	compiled, err := state.CompilePolicy(stored)
	if _, inJSON := protojson.Marshal(stored); err != nil || inJSON != nil {
		t.Fatalf("it cannot be read back: %v, %v", err, inJSON)
	}
	for _, w := range stored.Windows {
		if w.From >= 24*60 || w.To >= 24*60 || slices.ContainsFunc(w.Days, func(day uint32) bool { return day > 6 }) {
			t.Fatalf("it has the window {%v}", w)
		}
	}
	for _, trigger := range stored.Triggers {
		// A trigger's name goes into each request that the trigger makes.
		name := state.TriggerName(trigger)
		request := &ebbv1.DrainRequest{Nodes: []string{"n1"}, Deadline: trigger.Deadline, OnDeadline: trigger.OnDeadline, Meta: map[string]string{"trigger": name}}
		if err := rules.CheckDrainRequest(request, rules.FieldName); err != nil || compiled.TriggerOf("trigger:"+name) == nil {
			t.Fatalf("the trigger %.200q cannot start a drain: %v", name, err)
		}
	}
}

// The fuzz targets pass on any input that is rejected, so this test checks that the main seeds are accepted.
func TestThePolicyWithEveryKeyIsAccepted(t *testing.T) {
	policy, err := load(t, everyKey)
	if err != nil || len(policy.Windows) != 3 || len(policy.Triggers) != 6 {
		t.Fatalf("got %v, %v; want 3 windows and 6 triggers", policy, err)
	}
	checkUsable(t, policy)
}

func TestAliasesCannotExpandAPolicyPastTheRecordLimit(t *testing.T) {
	repeat := func(item string, n int) string { return strings.Repeat(item+",", n) }
	var triggers string
	for i := range 150 {
		triggers += fmt.Sprintf("{condition: c%d, selector: *s},", i)
	}
	for _, text := range []string{
		"limits: {windows: [&w {from: 1:00, to: 2:00, timezone: America/Argentina/Buenos_Aires}," + repeat("*w", 30_000) + "]}",
		"limits: {windows: [&w {from: 1:00, to: 2:00, days: [&d '" + repeat("mon-sun", 100) + "mon'," + repeat("*d", 50) + "]}," + repeat("*w", 50) + "]}",
		"triggers: [{condition: c, selector: &s '" + repeat("a=b", 5000) + "a'}," + triggers + "]",
		"triggers: [{condition: " + strings.Repeat("c", 100_000) + "}]",
	} {
		if policy, err := load(t, text); err == nil {
			checkUsable(t, policy)
		} else if !strings.Contains(err.Error(), "policy.yaml:1: ") || !strings.Contains(err.Error(), "the limit is") {
			t.Errorf("%.60s gives %.200v, want the line and the limit", text, err)
		}
	}
}

func FuzzCondition(f *testing.F) {
	for _, text := range []string{"Ready", "KernelDeadlock=True,5m", "a.io/b = unknown , 1h 30m", "a=False,", "a,5m", "a=fal\u017fe"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parseCondition(text)
		if err != nil {
			return
		}
		lasted := c.lasted.AsDuration()
		if !slices.Contains([]string{"True", "False", "Unknown"}, c.status) || c.kind == "" || !strings.HasPrefix(text, c.kind) ||
			lasted < 0 || lasted > 365*24*time.Hour || strings.Contains(text, ",") != (c.lasted != nil) {
			t.Fatalf("it is read as %q, %q, %v", c.kind, c.status, c.lasted)
		}
		plain := fmt.Sprintf("%s=%s,%s", c.kind, c.status, lasted)
		if again, err := parseCondition(plain); err != nil || again.kind != c.kind || again.status != c.status || again.lasted.AsDuration() != lasted {
			t.Fatalf("%q reads back as %v, %v", plain, again, err)
		}
	})
}

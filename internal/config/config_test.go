package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const sample = `limits:
  max_draining: 10%
  spacing: 30s
  windows:
    - {days: [mon, tue, wed, thu], from: "22:00", to: "06:00", timezone: Europe/Berlin}
triggers:
  - condition: KernelDeadlock=True,5m
    selector: pool=gpu
    deadline: 30m
`

func load(t *testing.T, text string) (*ebbv1.Policy, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	contents, err := Load(path)
	return contents.Policy, err
}

func TestEquivalentSpellingsGiveTheSamePolicy(t *testing.T) {
	want, err := load(t, sample)
	if err != nil || want.Windows[0].To != 360 || want.Triggers[0].Lasted.Seconds != 300 || want.Triggers[0].Spacing.Seconds != 600 || want.Triggers[0].MaxCordoned.Amount != 10 {
		t.Fatalf("got %v, %v", want, err)
	}
	for _, change := range [][2]string{
		{"\n", "\r\n"},
		{"limits", "\ufefflimits"},
		{"limits", "---\nlimits"},
		{"30m\n", "30m\n---\n"},
		{"[mon, tue, wed, thu]", "[Mon, tuesday, WED, Thurs]"},
		{"[mon, tue, wed, thu]", "mon-thu"},
		{`"22:00", to: "06:00"`, "22:00, to: 6:00"},
		{"10%", "10 %"},
		{"=True,5m", " = true, 5m"},
		{"pool=gpu", "pool = gpu"},
	} {
		if got, err := load(t, strings.ReplaceAll(sample, change[0], change[1])); err != nil || !proto.Equal(got, want) {
			t.Errorf("with %q: got %v, %v", change[1], got, err)
		}
	}
}

func TestAMistakeIsNamedWithItsFileAndLine(t *testing.T) {
	for change, want := range map[[2]string]string{
		{"spacing: 30s", "spaceing: 30s"}:    `:3: unknown key "spaceing"`,
		{"30s", "30"}:                        `:3: "30" is not a duration`,
		{"30s", ""}:                          `:3: expected a single value`,
		{"10%", "0"}:                         `:2: "0" is neither a count`,
		{"wed", "wen"}:                       `:5: "wen" is not a day`,
		{"Berlin", "Bonn"}:                   `:5: "Europe/Bonn" is not a time zone`,
		{"Europe/Berlin", "localtime"}:       `:5: "localtime" is not a time zone`,
		{"pool=gpu", `"pool=gpu\0,zone=a"`}:  `:8: "pool=gpu\x00,zone=a" is not a selector`,
		{`"06:00"`, "6am"}:                   `:5: "6am" is not a time of day`,
		{`from: "22:00", `, ""}:              `:5: from is missing`,
		{"=True", "=Yes"}:                    `:7: "KernelDeadlock=Yes,5m" is not Type`,
		{",5m", ",soon"}:                     `:7: "KernelDeadlock=True,soon" has a last part that is not a duration`,
		{"deadline: 30m", "deadline: 9h"}:    `:7: no window is long enough`,
		{"pool=gpu", "pool in gpu"}:          `:8: "pool in gpu" is not a selector`,
		{"deadline: 30m", "selector: a"}:     `:9: selector is given twice`,
		{"deadline: 30m", "dry_run: please"}: `:9: "please" is neither true nor false`,
		{"  max_draining", "\tmax_draining"}: `:2: found character that cannot start a key or a value, such as a tab`,
		{"  spacing", "\tspacing"}:           `: found a tab character`,
	} {
		_, err := load(t, strings.Replace(sample, change[0], change[1], 1))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "policy.yaml:") {
			t.Errorf("with %q: got %v, want %q", change[1], err, want)
		}
	}
}

func TestProtectingAnnotationsAreParsedOrExplained(t *testing.T) {
	for text, want := range map[string]string{
		`[example.com/keep, a.io/b = "false"]`: "[example.com/keep a.io/b=false]",
		"example.com/Keep=yes":                 "[example.com/Keep=yes]",
		"[]":                                   "[]",
		"":                                     "write [] for none",
		`[example.com/keep: "true"]`:           "write a protecting annotation as KEY=VALUE",
		"[keep me]":                            `"keep me" is not an annotation's KEY or KEY=VALUE`,
	} {
		policy, err := load(t, "protecting_annotations: "+text+"\n")
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(policy.Protection.Annotations)
		}
		// A list of annotations must match exactly. The error for an empty value also contains "[]".
		if wantList := strings.HasPrefix(want, "["); wantList && got != want || !wantList && (err == nil || !strings.Contains(got, want)) {
			t.Errorf("with %q: got %s, want %s", text, got, want)
		}
	}
}

func TestTheWindowsOfRebootsMustOverlapThoseOfTheLimits(t *testing.T) {
	for from, fits := range map[string]bool{"03:00": true, "03:30": false, "12:00": false} {
		_, err := load(t, `{limits: {windows: [{days: sun, from: "01:00", to: "04:00"}]}, reboots: {windows: [{from: "`+from+`", to: "16:00"}]}}`)
		if fits && err != nil || !fits && !strings.Contains(fmt.Sprint(err), "never open together") {
			t.Errorf("from %s: got %v", from, err)
		}
	}
}

package config

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv/manual"
)

// referenceSections has one entry for each kind of mapping in the policy file.
var referenceSections = []struct {
	title string
	// function has the mapping's keys, and path is YAML with %s in the place of such a mapping.
	function, path string
	// shared lists the keys that the mapping takes from targetFields.
	shared string
	intro  string
}{
	{title: "Top level", function: "parse", path: "%s", intro: "Every key is optional. A list with one item may be written as that item."},
	{title: "`limits`", function: "readLimits", path: "limits: %s", intro: "`--now`, self-drains and requests with `terminates_at` ignore these limits."},
	{
		title: "`windows`", function: "readWindow", path: "limits: {windows: %s}",
		intro: "A drain starts in a window only if its deadline falls in that window too, and ebb rejects a request whose deadline fits in none. Adjacent windows count as one.\n" +
			"When daylight saving time begins or ends, a window opens or closes the first time that the clock reaches or passes its time.",
	},
	{title: "`reboots`", function: "readReboots", path: "reboots: %s", intro: "These keys are for [the agent](../agent.md). The `limits` apply to reboots too."},
	{title: "`triggers`", function: "readTrigger", path: "triggers: %s", intro: "A [trigger](../triggers.md) has exactly one of the first five keys."},
	{title: "`steps`", function: "readStep", path: "steps: %s", intro: "A [step](../steps.md) has exactly one of `command`, `http` and `prometheus`."},
	{
		title: "`http`", function: "targetFields", path: "steps: {http: %s}",
		intro: "Write a secret as `{file: PATH}` or `{env: NAME}`. The URL and a header's value may be written in the same ways, or as plain text.",
	},
	{
		title: "`prometheus`", function: "readPrometheus", path: "steps: {prometheus: %s}", shared: "url headers bearer_token ca_file",
		intro: "A [Prometheus step](step-kinds.md#prometheus) has either `query` or `alerts`. Its `url` is the server's address without `/api/v1`.",
	},
	{title: "`alerts`", function: "readAlerts", path: "steps: {prometheus: {alerts: %s}}", intro: "These keys choose the alerts that hold a Prometheus step."},
	{
		title: "`notify`", function: "readNotifyTarget", path: "notify: %s", shared: "url headers bearer_token signing_secret ca_file",
		intro: "Each item is a target of [notices](../notify.md).",
	},
}

type describedKey struct{ name, comment string }

// describedKeys returns the keys of each fields literal in this package with the comments above them, by the name of their function.
func describedKeys(t *testing.T) map[string][]describedKey {
	keys, files := map[string][]describedKey{}, token.NewFileSet()
	paths, _ := filepath.Glob("*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(files, path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		above := map[int]string{}
		for _, group := range file.Comments {
			above[files.Position(group.End()).Line+1] = strings.Join(strings.Fields(group.Text()), " ")
		}
		var function string
		for node := range ast.Preorder(file) {
			if declaration, ok := node.(*ast.FuncDecl); ok {
				function = declaration.Name.Name
			} else if literal, ok := node.(*ast.CompositeLit); ok && fmt.Sprint(literal.Type) == "fields" {
				for _, element := range literal.Elts {
					name := strings.Trim(element.(*ast.KeyValueExpr).Key.(*ast.BasicLit).Value, `"`)
					keys[function] = append(keys[function], describedKey{name, above[files.Position(element.Pos()).Line]})
				}
			}
		}
	}
	return keys
}

// acceptedKeys returns the keys that the parser lists when it meets an unknown one at this path.
func acceptedKeys(path string) []string {
	_, err := read("policy.yaml", fmt.Appendf(nil, path, "{unknown: 1}"))
	_, list, _ := strings.Cut(fmt.Sprint(err), "the keys here are ")
	return strings.Split(list, ", ")
}

func TestThePolicyReferenceIsCurrent(t *testing.T) {
	keys := describedKeys(t)
	page := "# Policy reference\n\nThese are the keys of the policy file. [Limits and the policy file](../fleet.md#the-policy-file) has an example, and says how ebb reloads it.\n"
	page += fmt.Sprintf("The file may be up to %d KiB, with up to %d items in a list and %d bytes in a value.\n", maxBytes>>10, maxItems, maxValueBytes)
	for _, section := range referenceSections {
		page += "\n## " + section.title + "\n\n" + section.intro + "\n"
		names := strings.Fields(section.shared)
		if len(names) > 0 {
			page += "It also takes these keys of [`http`](#http): `" + strings.Join(names, "`, `") + "`.\n"
		}
		page += "\n| Key | Default | Means |\n|---|---|---|\n"
		for _, key := range keys[section.function] {
			if key.comment == "" {
				t.Errorf("the key %s in %s has no comment", key.name, section.function)
			}
			meaning, byDefault, _ := strings.Cut(key.comment, " Default: ")
			page += manual.Row("`"+key.name+"`", strings.TrimSuffix(byDefault, "."), meaning)
			names = append(names, key.name)
		}
		if slices.Sort(names); !slices.Equal(names, acceptedKeys(section.path)) {
			t.Errorf("%s describes the keys %v, and the parser accepts %v", section.title, names, acceptedKeys(section.path))
		}
		delete(keys, section.function)
	}
	for function := range keys {
		t.Errorf("the keys in %s are in no section of the reference", function)
	}
	manual.CheckGenerated(t, "docs/reference/policy.md", page)
}

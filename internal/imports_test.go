package internal_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ebb/ebb/"

// forbidden says what the packages under a path must not depend on, even indirectly. An empty path is every product package.
// Each entry is a prefix of an import path, without the module.
var forbidden = map[string][]string{
	"":                 {"internal/testenv", "e2e"},
	"internal/state":   slices.Concat(io, []string{"internal/rules", "internal/explain", "internal/core", "internal/driver", "internal/wire", "internal/lease"}),
	"internal/rules":   slices.Concat(io, []string{"internal/explain", "internal/core", "internal/driver", "internal/wire", "internal/lease"}),
	"internal/explain": slices.Concat(io, []string{"internal/core", "internal/driver"}),
	"internal/core":    slices.Concat(io, []string{"internal/driver/"}),
	"internal/lease":   slices.Concat(io, decisions),
	"internal/wire":    slices.Concat(io, decisions, []string{"internal/state"}),
	"internal/store":   slices.Concat(decisions, callers, []string{"internal/driver"}),
	"internal/driver":  slices.Concat(decisions, callers, []string{"internal/store", "github.com/nats-io"}),
	"services":         {"internal/cli"},
	"pkg":              slices.Concat(decisions, []string{"internal/state", "internal/driver", "internal/cli", "services", "k8s.io", "github.com/hashicorp"}),
}

var (
	callers   = []string{"internal/cli", "internal/page", "internal/api", "internal/weblogin", "internal/service", "services", "pkg"}
	decisions = []string{"internal/core", "internal/rules", "internal/explain"}
	io        = slices.Concat(callers, []string{"internal/store", "github.com/nats-io", "github.com/hashicorp", "k8s.io/client-go", "github.com/spf13"})
)

// dependencies returns all that each package of the module imports, directly or not, apart from its tests.
func dependencies(t *testing.T) map[string][]string {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "../...").Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
		paths := strings.Fields(line)
		all[paths[0]] = paths[1:]
	}
	return all
}

func TestImportsPointOneWay(t *testing.T) {
	all := dependencies(t)
	for layer, banned := range forbidden {
		checked := 0
		for name, deps := range all {
			if !strings.HasPrefix(name, layer) || strings.HasPrefix(name, "internal/testenv") || strings.HasPrefix(name, "e2e") {
				continue
			}
			checked++
			for _, dep := range deps {
				if slices.ContainsFunc(banned, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
					t.Errorf("%s depends on %s", name, dep)
				}
			}
		}
		if checked == 0 {
			t.Errorf("there is no package under %q", layer)
		}
	}
}

func TestTheCheckerSharesNoCodeWithWhatItChecks(t *testing.T) {
	deps := dependencies(t)["internal/testenv/simulation/checker"]
	if len(deps) == 0 {
		t.Fatal("the checker was not found")
	}
	for _, dep := range deps {
		if slices.ContainsFunc(decisions, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
			t.Errorf("the checker depends on %s", dep)
		}
	}
}

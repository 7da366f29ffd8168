package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/testenv"
)

// heldSteps gives a roll commands that log their start, and then wait until the test gives them an exit code.
type heldSteps struct {
	*stack
	// released counts, for each "STEP NODE", the runs that have been given an exit code.
	released map[string]int
}

func newHeldSteps(s *stack) *heldSteps { return &heldSteps{s, map[string]int{}} }

// flags returns the flags for these steps.
func (h *heldSteps) flags(steps ...string) (flags []string) {
	for _, step := range steps {
		flags = append(flags, "--"+step, fmt.Sprintf(`echo "%[1]s $EBB_NODE" >>steps.log; code="%[1]s $EBB_NODE $(grep -c "^%[1]s $EBB_NODE$" steps.log)"
			echo "output of %[1]s on $EBB_NODE"; until [ -s "$code" ]; do sleep 0.05; done; exit "$(cat "$code")"`, step))
	}
	return flags
}

// started returns "STEP NODE" for each run so far.
func (h *heldSteps) started() []string {
	log, _ := os.ReadFile(h.Path("steps.log"))
	return strings.FieldsFunc(string(log), func(r rune) bool { return r == '\n' })
}

// await waits until the next run of a step has started.
func (h *heldSteps) await(step, node string) {
	h.Helper()
	run := step + " " + node
	testenv.Await(h, run+" to start", func() bool {
		return len(slices.DeleteFunc(h.started(), func(other string) bool { return other != run })) > h.released[run]
	})
}

// exit waits until the next run of a step has started, and lets it exit.
func (h *heldSteps) exit(step, node string, code int) {
	h.Helper()
	h.await(step, node)
	h.released[step+" "+node]++
	testenv.Check(h, os.WriteFile(h.Path(fmt.Sprint(step, " ", node, " ", h.released[step+" "+node])), fmt.Append(nil, code), 0o600))
}

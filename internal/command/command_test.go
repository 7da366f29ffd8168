package command_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ebb/ebb/internal/command"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var grant = &ebbv1.StepGrant{Run: &ebbv1.StepRun{NodeId: "id"}, NodeName: "a b; $c", NodeAddress: "10.0.0.1"}

func TestHowACommandEndsDecidesItsOutcome(t *testing.T) {
	plain, reboot, onlyIf := &ebbv1.StepSpec{}, &ebbv1.StepSpec{Reboots: true}, &ebbv1.StepSpec{Skips: true}
	for _, test := range []struct {
		spec *ebbv1.StepSpec
		text string
		want ebbv1.StepOutcome
	}{
		{plain, `test "$EBB_NODE|$EBB_NODE_ID|$EBB_NODE_ADDRESS|$EBB_REQUEST" = 'a b; $c|id|10.0.0.1|r'`, ebbv1.StepOutcome_STEP_OUTCOME_DONE},
		// ssh leaves a process like this behind when it shares connections.
		{plain, "sleep 5 &", ebbv1.StepOutcome_STEP_OUTCOME_DONE},
		{plain, "exit 75", ebbv1.StepOutcome_STEP_OUTCOME_NOT_YET},
		{plain, "exit 255", ebbv1.StepOutcome_STEP_OUTCOME_FAILED},
		{plain, "read -r answer", ebbv1.StepOutcome_STEP_OUTCOME_FAILED},
		{plain, "kill -9 $$", ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN},
		{onlyIf, "exit 1", ebbv1.StepOutcome_STEP_OUTCOME_FAILED},
		{onlyIf, "no-such-program", ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN},
		{onlyIf, "exit 255", ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN},
		{reboot, "exit 255", ebbv1.StepOutcome_STEP_OUTCOME_UNKNOWN},
		{reboot, "exit 1", ebbv1.StepOutcome_STEP_OUTCOME_FAILED},
		{reboot, "no-such-program", ebbv1.StepOutcome_STEP_OUTCOME_FAILED},
	} {
		if got := (command.Step{Spec: test.spec, Text: test.text, Timeout: time.Minute}).Run(t.Context(), "r", grant, nil); got.Outcome != test.want {
			t.Errorf("%q with %v: got %v, want %s", test.text, test.spec, got, test.want)
		}
	}
}

func TestOnlyTheEndOfTheOutputIsKeptAndAllOfItIsShown(t *testing.T) {
	var shown []string
	step := command.Step{Spec: &ebbv1.StepSpec{}, Text: `seq 5000; printf 'bad \377' >&2; exit 1`, Timeout: time.Minute}
	result := step.Run(t.Context(), "r", grant, func(line string) { shown = append(shown, line) })
	if !strings.HasSuffix(result.Output, "4999\n5000\nbad \uFFFD") || len(result.Output) > 2010 {
		t.Errorf("the output has %d bytes, and is %q", len(result.Output), result.Output)
	}
	if diff := cmp.Diff([]string{"5000", "bad \377"}, shown[4999:]); diff != "" {
		t.Error(diff)
	}
}

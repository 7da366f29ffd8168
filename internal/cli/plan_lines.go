package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A plan of up to fewNodes shows each node in full. A larger plan shows a table,
// and then up to maxInFull of the nodes that are blocked, are forced or cause an outage.
const fewNodes, maxInFull = 5, 20

// planLines formats a plan. roll is nil for the plan of a drain.
func planLines(plan *ebbv1.PlanReply, roll *ebbv1.RollRequest) (lines []string) {
	inFull := plan.Nodes
	if len(plan.Nodes) > fewNodes || roll != nil {
		lines = append(planTable(plan.Nodes, roll != nil, plan.Cluster), "")
		inFull = slices.DeleteFunc(slices.Clone(inFull), func(n *ebbv1.NodePlan) bool { return n.Abridged || !n.Blocked && n.Gaps+n.Forced == 0 })
	}
	for _, node := range inFull[:min(len(inFull), maxInFull)] {
		lines = append(append(lines, nodePlanLines(node, plan.Cluster)...), "")
	}
	if len(plan.Nodes) > fewNodes {
		lines = append(lines, "To see the work on a node, plan it alone, or use --json.")
	}
	if slices.ContainsFunc(plan.Nodes, func(n *ebbv1.NodePlan) bool { return n.Allocs > 0 }) {
		lines = append(lines, "Capacity was judged by CPU and memory alone: a drain also waits for any other replacement that cannot be placed.")
	}
	lines = append(lines, planGateLines(plan.Nodes, len(plan.Nodes) > fewNodes || roll != nil)...)
	for _, warning := range plan.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	if roll != nil {
		lines = append(lines, rollPlanLines(plan, roll)...)
	}
	return append(lines, planSummary(plan))
}

// planGateLines says what the plan assumes of steps. With list it first lists the gates of all nodes, each once.
func planGateLines(nodes []*ebbv1.NodePlan, list bool) (lines []string) {
	steps := false
	for _, node := range nodes {
		for _, gate := range node.Gates {
			if line := "- " + gate.Message; list && len(lines) < maxInFull && !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
			steps = steps || gate.Step != ""
		}
	}
	if steps {
		lines = append(lines, "No step of the policy was run: the plan takes each to pass at once.")
	}
	return lines
}

func rollPlanLines(plan *ebbv1.PlanReply, roll *ebbv1.RollRequest) (lines []string) {
	waves := slices.MaxFunc(plan.Nodes, func(a, b *ebbv1.NodePlan) int { return cmp.Compare(a.Wave, b.Wave) }).Wave
	lines = append(lines, fmt.Sprintf("%s, with %s for %s. No command was run, so every node counts, and the real order depends on how long each takes.",
		words.Count(waves, "wave"), words.Count(plan.Moves, "move"), words.Count(plan.Allocs, words.Alloc(plan.Cluster))))
	if roll.StepTime.AsDuration() == 0 {
		lines = append(lines, "The time leaves out the commands and the reboot, which each wave adds; --step-time includes them.")
	}
	return lines
}

func planTable(nodes []*ebbv1.NodePlan, withWaves bool, cluster string) []string {
	rows := [][]string{{"NODE", "STARTS IN", "TAKES", strings.ToUpper(words.Alloc(cluster)) + "S", "OUTCOME"}}
	for _, node := range nodes {
		rows = append(rows, []string{node.Node.Name, orUnknown(node.StartsIn), orUnknown(node.Takes), fmt.Sprint(node.Allocs), outcomeWords(node, cluster)})
	}
	if withWaves {
		rows[0] = []string{"WAVE", "NODE", "STARTS IN", "DRAIN TAKES", strings.ToUpper(words.Alloc(cluster)) + "S", "OUTCOME"}
		for i, node := range nodes {
			rows[i+1] = slices.Insert(rows[i+1], 0, map[bool]string{true: fmt.Sprint(node.Wave), false: "-"}[node.Wave > 0])
		}
	}
	return table("", rows)
}

func orUnknown(d *durationpb.Duration) string {
	if d == nil {
		return "unknown"
	}
	return words.Duration(d.AsDuration())
}

func outcomeWords(node *ebbv1.NodePlan, cluster string) string {
	outcome := "would wait indefinitely"
	switch {
	case node.Outcome == ebbv1.Phase_PHASE_COMPLETE && node.Blocked:
		outcome = "would be blocked until it is forced"
	case node.Outcome == ebbv1.Phase_PHASE_COMPLETE:
		outcome = "would complete"
	case node.Outcome == ebbv1.Phase_PHASE_SCHEDULED:
		outcome = "would not start"
	case node.Outcome == ebbv1.Phase_PHASE_FAILED || node.Outcome == ebbv1.Phase_PHASE_CANCELLED:
		outcome = "would fail"
	}
	if node.Forced > 0 {
		outcome += "; " + words.Count(node.Forced, words.Alloc(cluster)) + " forced"
	}
	if node.Gaps > 0 {
		outcome += "; " + words.Count(node.Gaps, "service") + " down for a while"
	}
	return outcome
}

func nodePlanLines(node *ebbv1.NodePlan, cluster string) []string {
	headline := node.Node.Name + ": " + outcomeWords(node, cluster)
	if node.StartsIn.AsDuration() > 0 {
		headline += "; starts in " + orUnknown(node.StartsIn)
	}
	if node.Takes != nil {
		headline += "; takes about " + orUnknown(node.Takes)
	}
	var rows [][]string
	for _, job := range node.Jobs {
		rows = append(rows, []string{words.Job(cluster, job.Job), words.Count(job.Allocs, words.Alloc(cluster)), treatmentWords(job), healthWords(job)})
	}
	// A window that outlasts the deadline is among the blockers too.
	gates := slices.DeleteFunc(slices.Clone(node.Gates), func(gate *ebbv1.Blocker) bool {
		return slices.ContainsFunc(node.Blockers, func(b *ebbv1.Blocker) bool { return b.Message == gate.Message })
	})
	return slices.Concat([]string{headline}, table("  ", rows), blockerLines(slices.Concat(gates, node.Blockers), time.Now()))
}

func treatmentWords(job *ebbv1.JobPlan) string {
	verbs := map[ebbv1.Treatment]string{
		ebbv1.Treatment_TREATMENT_MOVE: "moved", ebbv1.Treatment_TREATMENT_SURGE: "replaced first, then stopped", ebbv1.Treatment_TREATMENT_STOP: "stopped",
		ebbv1.Treatment_TREATMENT_WAIT: "left to finish until the deadline", ebbv1.Treatment_TREATMENT_EXEMPT: "exempt, and left running",
	}
	var parts []string
	if job.Stuck < job.Allocs {
		parts = append(parts, verbs[job.Treatment])
	}
	if len(parts) > 0 && job.Steps > 0 && job.Class == ebbv1.Class_CLASS_SERVICE {
		parts[0] += " in " + words.Count(job.Steps, "round")
	} else if len(parts) > 0 && job.Steps > 0 && job.Class == ebbv1.Class_CLASS_SYSTEM {
		parts[0] += " last"
	}
	if job.Forced > 0 {
		parts = append(parts, fmt.Sprintf("%d forced", job.Forced))
	}
	if job.Stuck > 0 {
		parts = append(parts, fmt.Sprintf("%d would not leave", job.Stuck))
	}
	return strings.Join(parts, "; ")
}

func healthWords(job *ebbv1.JobPlan) string {
	switch {
	case job.Count == 0 || job.Steps == 0:
		return ""
	case job.Gap && job.StartUp != nil:
		return fmt.Sprintf("GAP: 0 of %d healthy for about %s", job.Count, orUnknown(job.StartUp))
	case job.Gap:
		return fmt.Sprintf("GAP: 0 of %d healthy until a replacement has started", job.Count)
	default:
		return fmt.Sprintf("at least %d of %d healthy", min(job.Fewest, job.Count), job.Count)
	}
}

func planSummary(plan *ebbv1.PlanReply) string {
	summary, blocked := words.Count(len(plan.Nodes), "node"), 0
	for _, node := range plan.Nodes {
		if node.Blocked {
			blocked++
		}
	}
	if blocked > 0 {
		summary += fmt.Sprintf(", %d blocked", blocked)
	}
	if plan.Expected == nil {
		return summary + "; expected time unknown: " + plan.Unknown + ". Nothing was changed."
	}
	return summary + "; expected to take about " + orUnknown(plan.Expected) + ". Nothing was changed."
}

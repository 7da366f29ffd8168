package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func newReport() *cobra.Command {
	var t target
	var format string
	var asJSON, asMarkdown bool
	cmd := &cobra.Command{
		Use:   "report ID",
		Short: "Show what a roll has done to each node",
		Long: `Show what a roll has done to each node.
The report has each step's time, how many pods or allocations left the node, which were forced, and the end of a failed step's output.
ebb keeps a roll for seven days after its end. The command exits 0 if the roll is complete, 1 if it has failed, halted
or been cancelled, and 3 while it runs.`,
		Example: `  ebb report december
  ebb report december --format markdown > patching.md`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			format = cmp.Or(map[bool]string{true: "json"}[asJSON], map[bool]string{true: "markdown"}[asMarkdown || format == "md"], format)
			if !slices.Contains([]string{"text", "json", "markdown"}, format) {
				return exitf(exitUsage, "--format %q is not text, json or markdown", format)
			}
			return t.use(cmd, func(ctx context.Context, c *connection) error {
				if err := c.local.start(ctx, coordinatorProcess); err != nil {
					return err
				}
				id := words.Clip(args[0], limits.MaxIDBytes)
				if _, err := c.answerOfRoll(ctx, id); err != nil {
					return err
				}
				reply, err := c.rollStatus(ctx, id)
				switch {
				case err != nil:
					return err
				case format == "json":
					err = c.printJSON(reply)
				case format == "markdown":
					c.results(markdownReport(reply, time.Now()))
				default:
					c.results(c.textReport(reply, time.Now()))
				}
				return cmp.Or(err, rollExit(reply.Roll))
			})
		}),
	}
	cmd.Flags().StringVarP(&format, "format", "o", "text", "text, markdown, or json for a RollReply in protobuf JSON")
	cmd.Flags().BoolVar(&asJSON, "json", false, "the same as --format json")
	cmd.Flags().BoolVar(&asMarkdown, "markdown", false, "the same as --format markdown")
	cmd.MarkFlagsMutuallyExclusive("format", "json", "markdown")
	completeFlag(cmd, "format", "text", "json", "markdown")
	t.add(cmd, 10*time.Second, timeoutUsage)
	return cmd
}

// rollStatus returns a roll with its nodes in the order in which they started.
func (c *connection) rollStatus(ctx context.Context, id string) (*ebbv1.RollReply, error) {
	reply, err := c.ebb.RollStatus(ctx, id)
	if err != nil {
		return nil, usageError(err)
	}
	started := func(n *ebbv1.RollNode) time.Time { return cmp.Or(n.StartedAt, reply.Roll.At).AsTime() }
	slices.SortStableFunc(reply.Nodes, func(a, b *ebbv1.RollNode) int { return started(a).Compare(started(b)) })
	c.explainSuspension(reply.Roll)
	return reply, nil
}

// explainSuspension replaces the blocker of a roll in stored state that no ebb is running. That roll waits for its command, and not for the mirror.
func (c *connection) explainSuspension(s *ebbv1.RollStatus) {
	if c.local != nil && s.Blocker.GetReason() == ebbv1.BlockReason_BLOCK_REASON_MIRROR_STALE {
		s.Blocker = explain.NoRunner(&ebbv1.Roll{Request: &ebbv1.RollRequest{Id: s.Request.Id}, RequestedAt: s.Request.At})
	}
}

// reportRows returns a header and a row for each node.
func reportRows(nodes []*ebbv1.RollNode) [][]string {
	steps := stepsOfAll(nodes)
	rows := [][]string{{"NODE", "RESULT", "STARTED", "TOOK", "DRAIN", "GONE", "FORCED"}}
	for _, step := range steps {
		rows[0] = append(rows[0], strings.ToUpper(step.Spec.Name))
	}
	// In the agents' roll, each node has its own caller.
	logins := slices.ContainsFunc(nodes, func(n *ebbv1.RollNode) bool { return n.Agent.GetCaller() != nil })
	if logins {
		rows[0] = append(rows[0], "LOGIN")
	}
	for _, n := range nodes {
		row := []string{n.Node.Name, words.Enum(n.Phase), "-", between(n.StartedAt, n.EndedAt), between(n.Drain.GetStartedAt(), n.Drain.GetEndedAt()), "-", "-"}
		if n.DrainTime != nil {
			row[4] = words.Duration(n.DrainTime.AsDuration())
		}
		if n.StartedAt != nil {
			row[2] = n.StartedAt.AsTime().Local().Format("Mon 15:04:05")
		}
		if n.Drain != nil {
			row[5], row[6] = fmt.Sprint(n.Moved), fmt.Sprint(n.Forced)
		}
		for _, column := range steps {
			row = append(row, "-")
			if i := slices.IndexFunc(n.Steps, namedLike(column)); i >= 0 {
				row[len(row)-1] = stepCell(n.Steps[i])
			}
		}
		if logins {
			row = append(row, cmp.Or(explain.Caller(n.Agent.GetCaller()), "-"))
		}
		rows = append(rows, row)
	}
	return rows
}

// stepsOfAll returns one step of each name, in the order of their points. Each agent has its own steps.
func stepsOfAll(nodes []*ebbv1.RollNode) (steps []*ebbv1.StepStatus) {
	for _, n := range nodes {
		for _, step := range n.Steps {
			if !slices.ContainsFunc(steps, namedLike(step)) {
				steps = append(steps, step)
			}
		}
	}
	slices.SortStableFunc(steps, func(a, b *ebbv1.StepStatus) int { return cmp.Compare(a.Spec.Point, b.Spec.Point) })
	return steps
}

func namedLike(step *ebbv1.StepStatus) func(*ebbv1.StepStatus) bool {
	return func(other *ebbv1.StepStatus) bool { return other.Spec.Name == step.Spec.Name }
}

func between(start, end *timestamppb.Timestamp) string {
	if start == nil || end == nil {
		return "-"
	}
	return words.Duration(end.AsTime().Sub(start.AsTime()))
}

func stepCell(step *ebbv1.StepStatus) string {
	cell := between(step.StartedAt, step.EndedAt)
	switch {
	case step.State == ebbv1.StepState_STEP_STATE_CLAIMED:
		cell = "running"
	case step.State == ebbv1.StepState_STEP_STATE_WAITING:
		cell = "waiting"
	case step.State == ebbv1.StepState_STEP_STATE_FAILED && !step.Spec.Skips:
		cell += " failed"
	}
	// A reboot is judged by its machine, so its command may have ended in any way.
	if code, exited := strings.CutPrefix(step.Message, "exited with code "); exited && step.Spec.Reboots && step.Failures == 0 {
		cell += " (exit " + code + ")"
	}
	if step.Runs > 1 {
		cell += fmt.Sprintf(" (%d runs)", step.Runs)
	}
	return cell
}

// reportNotes returns what the table leaves out about a node.
func reportNotes(n *ebbv1.RollNode) (notes []string) {
	if n.Message != "" || state.UnderWay(n) || explain.RebootAdvice(n) != "" {
		notes = append(notes, rollNodeWords(n))
	}
	var forced []string
	for _, a := range n.Drain.GetForced() {
		forced = append(forced, a.Name)
	}
	if more := int(n.Forced) - len(forced); more > 0 {
		forced = append(forced, words.Count(more, "other"))
	}
	if len(forced) > 0 {
		notes = append(notes, "stopped by force: "+strings.Join(forced, ", "))
	}
	for _, step := range n.Steps {
		if step.Failures > 0 && step.State == ebbv1.StepState_STEP_STATE_DONE {
			notes = append(notes, fmt.Sprintf("%s was retried, after a run that %s", step.Spec.Name, step.Message))
		}
	}
	return notes
}

func requestWords(r *ebbv1.RequestRef) string {
	return joinWords(": ", "requested at "+words.Time(r.At.AsTime().Local())+explain.By(r.RequestedBy, r.Caller), r.Message)
}

func (c *connection) textReport(reply *ebbv1.RollReply, now time.Time) []string {
	summary := c.rollLines(reply.Roll, now)
	lines := slices.Concat(summary[:1], []string{"  " + requestWords(reply.Roll.Request)}, summary[1:], []string{""}, table("", reportRows(reply.Nodes)))
	var details []string
	for _, n := range reply.Nodes {
		for _, note := range reportNotes(n) {
			details = append(details, n.Node.Name+": "+note)
		}
		details = append(details, outputLines("  | ", state.CurrentStep(n), math.MaxInt)...)
	}
	if len(details) > 0 {
		lines = append(lines, "")
	}
	return append(lines, details...)
}

var markdownSyntax = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~#$@]")

// markdownText keeps names and messages from being read as Markdown or HTML.
func markdownText(text string) string { return markdownSyntax.ReplaceAllString(text, `\$0`) }

func markdownReport(reply *ebbv1.RollReply, now time.Time) []string {
	s := reply.Roll
	lines := []string{"# Roll " + markdownText(s.Request.Id), "", "- " + markdownText(rollWords(s, now)), "- " + markdownText(requestWords(s.Request))}
	if s.Blocker != nil {
		lines = append(lines, "- "+markdownText(s.Blocker.Message))
	}
	lines = append(lines, "")
	for i, row := range reportRows(reply.Nodes) {
		for j, cell := range row {
			row[j] = markdownText(cell)
		}
		if lines = append(lines, "| "+strings.Join(row, " | ")+" |"); i == 0 {
			lines = append(lines, strings.Repeat("|---", len(row))+"|")
		}
	}
	for _, n := range reply.Nodes {
		if notes := reportNotes(n); len(notes) > 0 {
			lines = append(lines, "", "## "+markdownText(n.Node.Name), "", markdownText(strings.Join(notes, "; ")))
		}
		// No output can end an indented block, as it could a fenced one.
		if output := outputLines("    ", state.CurrentStep(n), math.MaxInt); len(output) > 0 {
			lines = append(append(lines, ""), output...)
		}
	}
	return lines
}

package simulation

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	mutate = flag.Bool("mutate", false, "build the code with each safeguard removed in turn, and require a failure")
	sample = flag.Int("sample", 0, "with -mutate, try only this many mutants, spread over the list")
)

// mutants has, for each safeguard, the edits that remove it. If a safeguard has several layers, all are removed.
// The paths are relative to internal/.
var mutants = map[string][]edit{
	"the fence":                                {{"store/commit.go", "Header.Set(jetstream.ExpectedLastSubjSeqHeader,", `Header.Set("No-Fence",`}},
	"the check of the lease before a call":     {{"core/bridge/loop.go", " && l.running < MaxCalls && l.writer.Valid(l.now.Monotonic)", ""}},
	"the check of the lease before a decision": {{"core/coordinator/loop.go", " && (l.writer == nil || l.writer.Valid(now.Monotonic))", ""}},
	"the counting of moves in flight":          {{"rules/budget.go", "if health < Stopping && inFlight(a.Id) {", "if false {"}},
	"the wait for the cordon": {
		{"rules/node.go", "case state.Cordoning(hold) && node.Cordoned && snap.Done(hold.Step):", "case state.Cordoning(hold):"},
		{"rules/node.go", "(hold.Seen || !hold.Owned) && (!node.Cordoned || hold.Owned && node.ForeignCordon)", "false"},
		{"core/coordinator/lifecycle/nodes.go", "!ds.Mirror.Result(hold.Step.Serial).FoundCordoned", "true"},
	},
	"the bridge's check for staleness": {{"core/bridge/bridge.go", `b.Problem(now) != "" {`, "false {"}},
	"the readers' check for staleness": {{"state/fresh.go", `m.Problem(now) == "" && !m.Head.Partial`, "m.Populated()"}},
	"the wait for exits": {
		{"state/snapshot.go", "return a != nil && (a.State != ", "return a != nil && a.State != ebbv1.AllocState_ALLOC_STATE_STOPPING && (a.State != "},
		{"core/bridge/steps.go", "len(early) > 0 {", "false {"},
	},
	"the grace period of a vanished alloc": {{"state/snapshot.go", " || snap.Now.Before(snap.GraceEnd(a)))", ")"}},
	"the wait for a stored cancel":         {{"core/coordinator/coordinator.go", " && c.Head.RequestCursor >= r.LastCancel", ""}},
	"the bridge's own check of budgets":    {{"core/bridge/moves.go", "!eval.Grant(a) && (!offer || !eval.Offer(a)) {", "eval.Verdict(a).Denial != 0 {"}},
	"the ownership of cordons": {
		{"core/coordinator/lifecycle/cordons.go", "Owned: !node.Cordoned || node.LateCordon,", "Owned: true,"},
		{"core/bridge/steps.go", "FoundCordoned: foundCordoned", "FoundCordoned: false"},
	},
	"the wait for an earlier leader's cordon": {
		{"core/bridge/steps.go", "if hold.Owned && !hold.Seen {", "if false {"}, {"core/bridge/steps.go", "if !s.Mirror.Head.GetQuiet() {", "if false {"},
	},
	"the keeping of a requested cordon":             {{"core/coordinator/lifecycle/ending.go", "case hold.Requested != nil:", "case false:"}},
	"the wait for an extra copy":                    {{"rules/surge.go", "return own.Healthy > int(s.Count)", "return true"}},
	"the wait before scaling back":                  {{"rules/surge.go", "if job.Count != s.RaisedTo ||", "if true ||"}},
	"the undoing of a surge":                        {{"core/bridge/surges.go", "return drv.UndoSurge(ctx, s)", "return drv.UndoSurge(ctx, &ebbv1.Surge{JobId: s.JobId, Id: 1})"}},
	"the wait for an unanswered call to add copies": {{"core/bridge/surges.go", "!sg.Now.Before(task.addMayLand)", "true"}},
	"the wait for a surge to be gone":               {{"core/coordinator/lifecycle/drains.go", "case len(surges) > 0 || ", "case "}},
	"the capacity check":                            {{"core/bridge/moves.go", "stop.CheckCapacity = asks &&", "stop.CheckCapacity = false &&"}},
	"the shift after a clock's jump":                {{"lease/skew.go", "return own.Sub(r.least)", "return 0"}},

	"the check of a node before a step": {
		{"core/coordinator/roll/steps.go", "explain.StepSafety(s.Snapshot, n); why != \"\" {", "explain.StepSafety(s.Snapshot, n); false {"},
		{"core/coordinator/roll/steps.go", "&& !s.inspected(roll, n, step) {", "&& false {"},
		{"core/coordinator/roll/steps.go", ` && explain.StepSafety(s.Snapshot, n) == ""`, ""},
		{"core/coordinator/roll/nodes.go", "ROLL_PHASE_RESTORING && !rules.CompletionStands(rs.Snapshot, n):", "ROLL_PHASE_RESTORING && false:"},
	},
	"the confirmation of the boot before a reboot": {{"core/coordinator/roll/steps.go", "n.DrainId, step.Spec.Reboots)", "n.DrainId, false)"}},
	"the wait for a restart":                       {{"core/coordinator/roll/steps.go", "case up && rules.Rebooted(n, node):", "case up:"}},
	"the limit on retries":                         {{"core/coordinator/roll/steps.go", "limitsOf(roll, n).GetRetries() {", "limitsOf(roll, n).GetRetries()+1 {"}},
	"the slot of a node that has failed":           {{"core/coordinator/roll/nodes.go", "	if !keeps {", "	if !keeps || true {"}},
	"the nodes of rolls in max_draining":           {{"core/coordinator/admission/queues.go", "if reserved || rules.OutForRoll(q.Snapshot, n) {", "if false {"}},
	"the zone of a roll":                           {{"core/coordinator/roll/turns.go", "		case n.Zone != zone:", "		case n.Zone != zone && false:"}},
	"the pause of steps":                           {{"rules/roll_steps.go", "len(RollPauses(snap, n.RequestId)) > 0", "false"}},
	"the new options of a roll's open drains":      {{"core/coordinator/intake/roll_update.go", "h.amend(d, id, changes, answer)", ""}},
	"the removal of steering marks":                {{"core/bridge/steering.go", "return node != nil && rules", `return node != nil && node.SteeringMark == "" && rules`}},

	"the agent's boot id": {{"rules/roll_steps.go", "if n.Agent != nil && !n.Agent.Restarted {", "if false {"}},
	"the one reboot for a sentinel": {
		{"rules/agents.go", ` && r.GetSentinel() != n.GetAgent().GetSentinel()`, ""},
		{"rules/agents.go", "return SentinelChanged(n, r) ||", "return SentinelChanged(n, r) || n.GetPhase() == ebbv1.RollPhase_ROLL_PHASE_DONE ||"},
	},

	"each owner's last copy":                        {{"rules/evaluator.go", "budgets[0].Allows(health) && (health != Healthy || !e.LastCopy(a))", "budgets[0].Allows(health)"}},
	"the last copy in an offer":                     {{"rules/offers.go", " && !e.LastCopy(a)", ""}},
	"the last copy of a version":                    {{"rules/owners.go", "return cmp.Or(a.VersionId, a.JobId)", "return cmp.Or(a.JobId)"}},
	"the last copy beside copies that have no node": {{"rules/owners.go", "return counted == wanted", "return true"}},
	"the making of offers":                          {{"rules/evaluator.go", "{e.Grant, e.Offer}", "{e.Grant}"}},
	"the wait before an offer":                      {{"rules/offers.go", "stalled || e.neverOpens(b)", "stalled || true"}},
	"ebb's own rules in an offer":                   {{"rules/offers.go", " && e.obstacles(a) == 0", ""}},
	"the withdrawal of a refused offer":             {{"core/bridge/moves.go", "if offer && !now.forced &&", "if false &&"}},
	"the back-off after a refusal": {
		{"rules/offers.go", " || backsOff(snap, a) ||", " ||"}, {"core/bridge/moves.go", "last.waits(now, m.Now) {", "false {"},
	},
	"the honouring of Retry-After":            {{"core/bridge/refusals.go", "min(asked, rules.MaxRetryAfter)", "min(0, rules.MaxRetryAfter)"}},
	"the memory of a refusal after its move":  {{"core/bridge/moves.go", "delete(m.tasks, allocID)", "delete(m.tasks, allocID); delete(m.refused, allocID)"}},
	"the stability of drain.blocked":          {{"explain/blockers.go", `(!move.Offer || snap.Mirror.Result(move.Serial).GetDetail() != "")`, "true"}},
	"the keeping of a pinned copy":            {{"rules/evaluator.go", "!Pinned(e.snap, a)", "true"}},
	"the naming of a pinned copy":             {{"explain/blockers.go", "return rules.Pinned(snap, a)", "return false"}},
	"the keeping of a copy that would return": {{"rules/evaluator.go", "return exempt(a) || returns(a)", `return exempt(a) || returns(a) && a.PinnedBy == ""`}},
	"the order past a returning copy":         {{"rules/conditions.go", "if returns(a) {", "if false && returns(a) {"}},
	"the stages behind a returning copy": {
		{"rules/conditions.go", "if returning.Stage < current.Stage {", "if current.Stage == ebbv1.Stage_STAGE_EMPTY {"},
		{"rules/pinned.go", "RankOf(snap.Mirror.Job(a.JobId)).Stage > d.Stage", "false"},
		{"core/bridge/steps.go", "len(early) > 0 {", "false {"},
	},
	"the rest leaving before a returning job fails a drain": {
		{"rules/pinned.go", "if slices.ContainsFunc(left, func(a *ebbv1.Alloc) bool { return !returns(a) }) {", "if !slices.ContainsFunc(left, returns) {"},
	},
	"the completion of a node that was deleted empty":           {{"core/bridge/observe.go", "o.noteDeletedEmpty(id)", ""}},
	"the failure of a node that was deleted early":              {{"core/coordinator/lifecycle/nodes.go", "if !rules.DeletedEmpty(ds.Snapshot, d) {", "if false && !rules.DeletedEmpty(ds.Snapshot, d) {"}},
	"the position of ebb's own jobs in the order":               {{"rules/conditions.go", "case job.PartOfEbb:", "case false:"}},
	"the moving of ebb's own copies one at a time":              {{"rules/evaluator.go", "e.MovingPartOfEbb(a) == nil", "true"}},
	"the wait for an own copy whose drain has ended":            {{"rules/self.go", "e.ownJobs = unsettledPartsOfEbb(snap)", "e.ownJobs = PartsOfEbb(snap)"}},
	"the slot of a bad copy that runs":                          {{"rules/evaluator.go", "budgets[0].allowsRunning()", "budgets[0].Allows(Bad)"}},
	"the capacity for a bad copy that runs":                     {{"rules/budget.go", "(health != Bad || a.Running)", "health != Bad"}},
	"the pin of a bad copy that runs":                           {{"rules/pinned.go", "(HealthOf(snap, a) != Bad || a.Running)", "HealthOf(snap, a) != Bad"}},
	"the preemption by a dead copy's replacement":               {{"core/bridge/moves.go", "if asks && !stop.CheckCapacity {", "if false {"}},
	"the wait for batch work before an uncordon":                {{"core/bridge/steps.go", "!over && len(exiting) > 0:", "false:"}},
	"the lifting of a late mark's cordon":                       {{"core/coordinator/lifecycle/drains.go", "ds.cordons.liftLateCordon(nodeID)", ""}},
	"the fleet's limit":                                         {{"rules/admission.go", "case policy.GetMaxDraining() != nil &&", "case false &&"}},
	"a request's concurrency":                                   {{"rules/admission.go", "&& s.GetConcurrency() > 0 &&", "&& false &&"}},
	"the fleet's spacing":                                       {{"core/coordinator/admission/admit.go", "q.State.Fleet.LastStartedAt = d.StartedAt", ""}},
	"the wait for a window":                                     {{"rules/admission.go", "case opening.After(snap.Now):", "case false:"}},
	"the fit of a deadline in its window":                       {{"state/windows.go", "!start.Add(*allowed).After(s.to)", "true"}},
	"the rejection of a request that fits no window":            {{"core/coordinator/intake/nodes.go", "|| !toStart {", "|| !toStart || true {"}},
	"a trigger's spacing":                                       {{"rules/admission.go", "return t.Spacing.AsDuration()", "return 0"}},
	"a trigger's max_cordoned":                                  {{"rules/admission.go", "case c.MaxCordoned > 0 &&", "case false &&"}},
	"the time that a condition has to last":                     {{"rules/triggers.go", "case snap.Now.Before(since.Add(t.Lasted.AsDuration())):", "case since.IsZero():"}},
	"a trigger's dry run":                                       {{"core/coordinator/intake/triggers.go", "if !t.DryRun {", "if true {"}},
	"the limit on a trigger's retries":                          {{"core/coordinator/lifecycle/ending.go", " && alarm.Retries < t.Retries", ""}},
	"the restore after a condition has cleared":                 {{"core/coordinator/intake/triggers.go", "h.cordons.Restore(hold, why)", ""}},
	"the keeping of a shutdown's drain when a condition clears": {{"rules/triggers.go", " || state.Open(d) && ShuttingDown(d)", ""}},
	"each request's own deadline":                               {{"core/coordinator/lifecycle/requests.go", "if len(ending) == len(views) {", "if len(ending) > 0 {"}},
	"each request's own action at its deadline":                 {{"rules/views.go", "OnDeadline: m.OnDeadline, Deadline: m.Deadline,", "OnDeadline: d.Members[0].OnDeadline, Deadline: m.Deadline,"}},
	"a joiner's default beside a request that fails":            {{"rules/join.go", " && slices.ContainsFunc(others, fails) {", " && slices.ContainsFunc(others, fails) && false {"}},
	"the cancel of one request":                                 {{"core/coordinator/intake/cancel.go", "len(d.Requests) > 1 {", "false {"}},
	"the widest scope":                                          {{"rules/options.go", "d.IgnoreSystem && m.IgnoreSystem", "members[0].IgnoreSystem"}},
	"the removal of a joiner's waivers":                         {{"rules/join.go", "append(ignored, waiver.Field), nil", "append(ignored, waiver.Field), *asked"}},
	"the second judging of a rejected request":                  {{"core/coordinator/intake/inbox.go", "|| r.err != nil && old != nil", "|| old != nil"}},
	"the wait for a refresh":                                    {{"core/bridge/refresh.go", "return task.confirmed ||", "return true ||"}},
	"the names of pauses":                                       {{"core/coordinator/intake/pause.go", "return p.Name == name", "return true"}},
	"the draining of a terminating machine in a pause":          {{"rules/pauses.go", "if d.GetTerminatesAt() != nil {", "if false {"}},
	"the mention of a pause in a check":                         {{"explain/check.go", "if len(reply.Pauses) > 0 {", "if false {"}},
	"the obstacle to a surge":                                   {{"rules/surge.go", ` || snap.Mirror.Job(jobID).SurgeObstacle != ""`, ""}},

	"a tag's new request once its result is removed": {{"core/bridge/tags.go", "case state.ResultRemoved(", "case false && state.ResultRemoved("}},
	"a tag's one request while it stays":             {{"core/bridge/tags.go", "case live && old != nil", "case old.GetCordoned() && !node.Cordoned: return nil\ncase live && old != nil"}},
	"a tag's time after the mirror is lost":          {{"core/bridge/tags.go", "append(slices.Clone(old.GetTags()), alarm.Tag)", "slices.Clone(old.GetTags())"}},
	"a tag's time to last":                           {{"rules/tags.go", "case t.Lasted.AsDuration() > 0 &&", "case false &&"}},
	"a tag's turn on a cordoned node":                {{"core/coordinator/admission/admit.go", "q.preferOutOfService(scheduleID)", ""}},
	"a tag's withdrawal":                             {{"rules/tags.go", "case gone && !t.NoWithdraw:", "case false:"}},
	"a tag's request that is not withdrawn":          {{"rules/tags.go", "case gone && !t.NoWithdraw:", "case gone:"}},
	"a tag's own result":                             {{"explain/tags.go", "if !rules.Answers(alarm, t, tag) {", "if alarm.GetTrigger() != t.Name {"}},
	"a tag's result after an uncordon":               {{"explain/tags.go", "case safety == rules.Safe:", "case safety != rules.Busy:"}},
	"a tag's respect for an earlier cordon":          {{"core/coordinator/intake/triggers.go", " && !alarm.FoundCordoned && hold", " && hold"}},
	"the reload of the policy":                       {{"core/coordinator/policy.go", "e.Problem; reloaded {", "e.Problem; reloaded && false {"}},
	"the newer policy at a takeover":                 {{"core/coordinator/policy.go", "!c.inForce(own.Policy) && older(", "false && older("}},

	"the wait for a move step":                     {{"rules/evaluator.go", "AwaitsStep.unless(e.passedStep(a))", "0"}},
	"the move step before an offer":                {{"rules/offers.go", " || !e.passedStep(a)", ""}},
	"the wait for a cordoned step":                 {{"rules/move_gates.go", "NodeGated.unless(CordonedGate(snap, d) == nil)", "0"}},
	"the cordoned step of an empty node":           {{"core/coordinator/lifecycle/drains.go", "case rules.CordonedGate(ds.Snapshot, d) != nil:", "case false:"}},
	"the gates of a system job":                    {{"rules/evaluator.go", "return e.gateObstacles(a)", "return 0"}},
	"the hold of an unknown step":                  {{"rules/move_gates.go", "UnknownStep.unless(known)", "UnknownStep.unless(known || true)"}},
	"a job's window":                               {{"rules/move_gates.go", "closed = !opening.Equal(e.snap.Now)", "closed = opening.IsZero()"}},
	"one copy's step at a time":                    {{"rules/move_gates.go", "case OtherCopyInStep(snap, g) != nil:", "case false:"}, {"core/coordinator/gates/reports.go", " && !jobs[g.JobId]", ""}},
	"a passed copy's move before the next step":    {{"rules/move_gates.go", "(leaving || state", "(leaving && false || state"}},
	"one step at a time on a node":                 {{"rules/gates.go", "return OtherStepRuns", "return MayRun"}},
	"the life of a pass":                           {{"rules/gates.go", "PassLife = time.Minute", "PassLife = time.Hour"}},
	"the age of a late pass":                       {{"core/coordinator/gates/claims.go", "step.EndedAt = g.ClaimedAt", ""}},
	"the wait for a start step":                    {{"core/coordinator/admission/admit.go", "!q.awaitSteps(d) && ", ""}},
	"the limits after a start step":                {{"core/coordinator/admission/starting.go", "rules.Admit(q.Snapshot, q.Candidate(d))", "(*rules.Wait)(nil)"}},
	"the wait for a returned step":                 {{"core/bridge/steps.go", "case rules.ReleaseHeld(s.Snapshot, node.Id):", ""}},
	"the returned steps after a person's uncordon": {{"rules/gates.go", " && (hold != nil || snap.Mirror.Node(nodeID).GetCordoned()) {", " {"}},
	"the empty step in a check":                    {{"rules/check.go", "STEP_POINT_EMPTY) != nil {", "STEP_POINT_EMPTY) != nil && false {"}, {"rules/gates.go", "safety == StepPending", "safety == Safe"}},
	"the inspection before an empty step":          {{"core/coordinator/gates/claims.go", "&& !inspector.Inspected(", "&& false && !inspector.Inspected("}},
	"the retries of a policy's command":            {{"core/coordinator/gates/claims.go", " && defined.Repeatable:", ":"}},
	"the list of overridden gates":                 {{"core/coordinator/lifecycle/moves.go", "withOverridden(d.Overridden, eval.Overrides(a))", "d.Overridden[:len(d.Overridden)]"}},

	"a snapshot's skipping of changed records": {{"core/bridge/snapshots.go", "if !w.changed[key] {", "if true {"}},
	"the new start after purged batches":       {{"state/batches.go", "case skipped && batch.StartsSnapshot:", "case false:"}},

	"the journal's remainder":                {{"recovery/log.go", "slices.Clone(body[stored:])", "slices.Clone(body[stored:stored])"}},
	"the journal of a commit with no record": {{"lease/writer.go", " || w.journaled == nil || w.journaled.RequestCursor != c.Head.RequestCursor", ""}},
	"the cursor's limit at the stream's end": {{"recovery/requests.go", "min(stored.GetRequestCursor(), r.End)", "stored.GetRequestCursor()"}},
	"the time of the last answered request":  {{"recovery/requests.go", "if early.At.After(answeredUntil.AsTime()) {", "if false {"}},
	"the search for lost events":             {{"recovery/log.go", "return l.Copied.Sequence > max(", "return false && l.Copied.Sequence > max("}},
	"the search for lost requests": {
		{"core/coordinator/damage/damage.go", "last < requests.End {", "false {"}, {"core/coordinator/events.go", "e.Sequence > l.lastRead+1", "false"},
	},
	"the failing of drains after a loss": {{"core/coordinator/damage/settle.go", "if state.Open(open) {", "if state.Open(nil) {"}},
	"the refusal to run a request again": {
		{"core/coordinator/damage/damage.go", "&& until != nil &&", "&& false &&"}, {"recovery/log.go", "lost.archive()", "lost.archive()[:0]"},
	},
	"the wait for a repair": {{"core/coordinator/loop.go", "damage.Problem(l.stored.Damage)", "damage.Problem(nil)"}},
}

// otherTests has the mutants that the simulation does not catch, or too rarely, each with the package and the test that does.
var otherTests = map[string]struct{ pkg, test string }{
	"the fence": {"../../store", "Deposed"},
	"a snapshot's skipping of changed records":                  {"../../core/bridge", "WhereverAPurge"},
	"the new start after purged batches":                        {"../../core/bridge", "WhereverAPurge"},
	"the journal of a commit with no record":                    {"../../store", "OnlyHeadIsLost"},
	"the check of the lease before a call":                      {"../../core/bridge", "ValidLease"},
	"the keeping of a shutdown's drain when a condition clears": {"../scenario", "ShutdownGoesOnWhenTheCondition"},
	"the lifting of a late mark's cordon":                       {"../scenario", "LateMarksCordon"},
	"the wait for an unanswered call to add copies":             {"../scenario", "TimedOutCallAdds"},
	"the wait for a refresh":                                    {"../scenario", "JustAfterAnUncordon"},
	"a tag's respect for an earlier cordon":                     {"../scenario", "TagLeavesTheCordon"},
	"a tag's result after an uncordon":                          {"../scenario", "TagThatStays"},
	"the age of a late pass":                                    {"../scenario", "PassThatWaitedOut"},
	"the inspection before an empty step":                       {"../scenario", "NeverOnABusyNode"},
	"a tag's turn on a cordoned node":                           {"../scenario", "TagOnACordonedNode"},
}

type edit struct{ file, old, replacement string }

// overlay writes the edited files, and returns a file for go's -overlay. So the checkout stays as it is.
func overlay(t *testing.T, edits []edit) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, replace := t.TempDir(), map[string]string{}
	for _, e := range edits {
		path, err := filepath.Abs(filepath.Join("..", "..", e.file))
		must(err)
		source := path
		if replace[path] != "" {
			source = replace[path]
		}
		text, err := os.ReadFile(source)
		must(err)
		if n := strings.Count(string(text), e.old); n != 1 {
			t.Fatalf("%s has %q %d times; bring the mutant up to date", e.file, e.old, n)
		}
		replace[path] = filepath.Join(dir, strings.ReplaceAll(e.file, "/", "-"))
		must(os.WriteFile(replace[path], []byte(strings.Replace(string(text), e.old, e.replacement, 1)), 0o600))
	}
	data, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	must(err)
	path := filepath.Join(dir, "overlay.json")
	must(os.WriteFile(path, data, 0o600))
	return path
}

// TestMutants checks that each mutant still matches the code. With -mutate it also checks that a test catches the mutant.
func TestMutants(t *testing.T) {
	names := slices.Sorted(maps.Keys(mutants))
	for i, name := range names {
		t.Run(name, func(t *testing.T) {
			switch file := overlay(t, mutants[name]); {
			case !*mutate || *sample > 0 && i**sample%len(names) >= *sample:
			case otherTests[name].test != "":
				wantFailure(t, `--- FAIL: .*`, "-overlay", file, "-failfast", "-run", otherTests[name].test, otherTests[name].pkg)
			default:
				caught := wantFailure(t, `-seed (\d+): promise.{0,150}`, "-overlay", file, "-run", "Seeds", ".", "-seeds", "20000", "-failures", "1")
				seed, _ := strconv.ParseUint(caught[1], 10, 64)
				if _, err := run(seed, nil); err != nil {
					t.Errorf("that seed fails with the safeguard too: %v", err)
				}
			}
		})
	}
}

// wantFailure runs go test, and returns the match of a pattern that its output must have.
func wantFailure(t *testing.T, pattern string, args ...string) []string {
	t.Helper()
	out, _ := exec.CommandContext(t.Context(), "go", append([]string{"test", "-vet=off", "-timeout=50m"}, args...)...).CombinedOutput()
	caught := regexp.MustCompile(pattern).FindStringSubmatch(string(out))
	if caught == nil {
		t.Fatalf("no test caught the mutant:\n%s", out)
	}
	t.Log(caught[0])
	return caught
}

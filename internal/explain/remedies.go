package explain

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	stopNow       = "stop everything now, whatever the budgets say, even if services go down"
	overrideAll   = "skip every step and window, and " + stopNow
	giveUp        = "give up"
	staysCordoned = " (the node then stays cordoned until you restore it)"
)

// rollAdvice rewords the advice in a blocker's message for the drain of a roll.
var rollAdvice = strings.NewReplacer("drain with --update --", "add --", "drain with --update", "update the drain")

// ForPlan adapts a blocker to a drain that does not exist yet, and so has not waited and cannot be cancelled. A remedy's command would
// start a drain with other options than the plan's, so only its flags are kept. needsUpdate is set if they count only with --update.
func ForPlan(b *ebbv1.Blocker, needsUpdate bool) {
	b.Since, b.WaysOut = nil, slices.DeleteFunc(b.WaysOut, func(remedy *ebbv1.WayOut) bool { return remedy.What == giveUp })
	for _, remedy := range b.WaysOut {
		if remedy.Flags == "" {
			continue
		}
		if remedy.Command, remedy.What = "", strings.TrimSuffix(remedy.What, staysCordoned); needsUpdate && remedy.Flags != "--now" {
			remedy.Flags = "--update " + remedy.Flags
		}
	}
}

// ForRollPlan adapts a blocker that ForPlan has adapted to the flags that a roll has.
func ForRollPlan(b *ebbv1.Blocker, concurrency uint32) {
	b.Message = strings.ReplaceAll(rollAdvice.Replace(b.Message), "--update ", "")
	b.WaysOut = slices.DeleteFunc(b.WaysOut, func(remedy *ebbv1.WayOut) bool { return remedy.Flags == "--now" })
	if b.Reason == ebbv1.BlockReason_BLOCK_REASON_NO_ROOM && concurrency > 1 {
		b.WaysOut = slices.Insert(b.WaysOut, 0, &ebbv1.WayOut{What: "take only as many nodes at a time as there is capacity for", Flags: "--concurrency auto"})
	}
}

// OtherClusterRemedy says what to do about stored state that is of another cluster.
const OtherClusterRemedy = "use other state, or --adopt-cluster if it is the same one"

// AddRemedies adds to each of a drain's blockers the commands that would end it.
func AddRemedies(snap state.Snapshot, d *ebbv1.Drain, blockers []*ebbv1.Blocker) []*ebbv1.Blocker {
	if !state.Open(d) {
		for _, b := range blockers {
			b.WaysOut = gateRemedies(snap, d, b)
		}
		return blockers
	}
	for _, b := range blockers {
		if updateCommand(snap, d) != nil {
			b.Message = rollAdvice.Replace(b.Message)
		}
		if b.WaysOut = remediesFor(snap, d, b); !b.WaitingHelps && b.Reason != ebbv1.BlockReason_BLOCK_REASON_PAUSED {
			b.WaysOut = append(b.WaysOut, &ebbv1.WayOut{What: giveUp, Command: words.Command("ebb", "cancel", argument(snap, d.Node))})
		}
		// A command with characters that are escaped for display would not work when pasted.
		b.WaysOut = slices.DeleteFunc(b.WaysOut, func(remedy *ebbv1.WayOut) bool { return words.Printable(remedy.Command) != remedy.Command })
	}
	return blockers
}

// remediesFor returns the remedies for a blocker, the least disruptive first.
func remediesFor(snap state.Snapshot, d *ebbv1.Drain, b *ebbv1.Blocker) (remedies []*ebbv1.WayOut) {
	again := func(what string, flags ...string) {
		options := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return flag == "--update" })
		if command := updateCommand(snap, d); command != nil {
			remedies = append(remedies, &ebbv1.WayOut{What: what, Command: words.Command(append(command, options...)...), Flags: strings.Join(options, " ")})
			return
		}
		command := append([]string{"ebb", "drain", argument(snap, d.Node)}, flags...)
		// Without these flags, the request would widen the drain.
		if len(d.PodSelectors) > 0 {
			command = append(command, "--pod-selector", d.PodSelectors[0])
		}
		if d.IgnoreSystem && !slices.Contains(flags, "--update") {
			command = append(command, "--ignore-system")
		}
		// The command may be run after this drain has ended. It then starts another, which must not force where this one would fail.
		if failsByRequest(snap, d) && !slices.Contains(flags, "--now") {
			command = append(command, "--on-deadline", "fail")
		}
		// The command is a request of its own, for whose sake the cordon outlasts the roll.
		if snap.State.Rolls.UnderWayOn(d.Node.Id) != nil {
			what += staysCordoned
		}
		remedies = append(remedies, &ebbv1.WayOut{What: what, Command: words.Command(command...), Flags: strings.Join(options, " ")})
	}
	force := func() {
		if d.ForcedAt == nil {
			again(stopNow, "--now")
		}
	}
	switch job := jobNamed(snap, d, b.Job); b.Reason {
	case ebbv1.BlockReason_BLOCK_REASON_BUDGET:
		if job.GetSurgeOnRequest() && job.Surge > 0 && !d.Surge && !b.WaitingHelps && slices.ContainsFunc(remainingOf(snap, d, job), func(a *ebbv1.Alloc) bool { return rules.SurgeWouldFree(snap, a) }) {
			again("start replacements first", "--update", "--surge")
		}
		force()
	case ebbv1.BlockReason_BLOCK_REASON_NO_ROOM:
		if !job.GetPartOfEbb() {
			again("move all of the node's work without the capacity check, though a copy that fits nowhere is then down until capacity is added", "--update", "--no-room-check")
		}
	case ebbv1.BlockReason_BLOCK_REASON_PINNED:
		if !job.GetPartOfEbb() {
			again("stop it without the capacity check, though it is then down until the node is back, as is any other copy that fits nowhere", "--update", "--no-room-check")
		}
	case ebbv1.BlockReason_BLOCK_REASON_GUARDED:
		flags := waiverFlags(d, remainingOf(snap, d, job))
		again("allow that for every pod on the node"+waiverLosses(flags), append([]string{"--update"}, flags...)...)
	case ebbv1.BlockReason_BLOCK_REASON_BATCH:
		again("stop the batch work, though it loses any progress that it has not saved", "--update", "--stop-batch")
	case ebbv1.BlockReason_BLOCK_REASON_REPLACEMENT:
		again("complete without waiting, though the replacements may not be serving yet", "--update", "--settle", "0s")
	case ebbv1.BlockReason_BLOCK_REASON_SURGE:
		if rules.SurgeAbandoned(d, job.GetId()) {
			again("try the surge again", "--update")
		} else if job.GetSurgeObstacle() != "" && job.SurgeOnRequest && !b.WaitingHelps {
			again("move within the budgets, with no extra copies, though a single copy is then down while it moves", "--update", "--surge=false")
		}
		if d.EmptiedAt == nil {
			force()
		}
	case ebbv1.BlockReason_BLOCK_REASON_ROLLOUT, ebbv1.BlockReason_BLOCK_REASON_CLUSTER_DRAIN, ebbv1.BlockReason_BLOCK_REASON_OPERATOR:
		force()
	case ebbv1.BlockReason_BLOCK_REASON_STEP:
		if !b.WaitingHelps && b.Step != "" {
			again("run the step again", "--update")
		}
		again(overrideAll, "--now")
	case ebbv1.BlockReason_BLOCK_REASON_JOB_WINDOW:
		if b.Until != nil && !b.WaitingHelps {
			hours := int(b.Until.AsTime().Sub(snap.Now).Hours()) + 2
			again("move the deadline into the window", "--update", "--deadline", strconv.Itoa(hours)+"h")
		}
		again(overrideAll, "--now")
	case ebbv1.BlockReason_BLOCK_REASON_LIMIT, ebbv1.BlockReason_BLOCK_REASON_WINDOW:
		again("skip the queue and "+stopNow, "--now")
	case ebbv1.BlockReason_BLOCK_REASON_PAUSED:
		remedies = resumeRemedies(rules.PausesOf(snap, d))
	case ebbv1.BlockReason_BLOCK_REASON_FAILURES:
		remedies = append(remedies, &ebbv1.WayOut{What: "continue", Command: resumeCommand(d.Requests[0].Id, "")})
	case ebbv1.BlockReason_BLOCK_REASON_QUEUED:
		if b.WaitingHelps {
			break
		}
		slots := slotsOfSchedule(snap, snap.State.Schedule(d.ScheduleId))
		if i := slices.IndexFunc(slots, keptSlot.restorable); i >= 0 {
			remedies = append(remedies, &ebbv1.WayOut{What: "put " + slots[i].node.Name + " back in service", Command: words.Command("ebb", "restore", Argument(snap, slots[i].node))})
		}
		remedies = append(remedies, removals(snap, slots)...)
	default:
	}
	return remedies
}

// updateCommand returns the start of the command that changes a drain which only a roll has asked for, or nil for any other drain.
// 'ebb drain' would be a request of its own, and so keep the roll from restoring the node.
func updateCommand(snap state.Snapshot, d *ebbv1.Drain) []string {
	if len(d.Requests) != 1 || snap.State.Rolls.Get(d.Requests[0].Id) == nil {
		return nil
	}
	return []string{"ebb", "roll", argument(snap, d.Node), "--id", d.Requests[0].Id, "--update"}
}

// JoinsRoll returns the warning for a request that is about to join a drain, if only a roll has asked for that drain.
func JoinsRoll(snap state.Snapshot, d *ebbv1.Drain) []string {
	command := updateCommand(snap, d)
	if command == nil {
		return nil
	}
	return []string{"a roll is draining " + d.Node.Name + ", and will leave it cordoned for this request; to only change that drain, cancel this request by its id, and give the flags to " +
		words.InSentence(words.Command(command...))}
}

// failsByRequest reports whether a drain fails at its deadline, on a cluster where a drain forces by default.
func failsByRequest(snap state.Snapshot, d *ebbv1.Drain) bool {
	return d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL && snap.Mirror.Head.GetDefaultOnDeadline() == ebbv1.OnDeadline_ON_DEADLINE_FORCE
}

func resumeRemedies(pauses []*ebbv1.Pause) (remedies []*ebbv1.WayOut) {
	for _, p := range pauses[:min(len(pauses), maxNamed)] {
		what := "continue"
		if len(pauses) > 1 {
			what = "lift " + DescribePause(p)
		}
		remedies = append(remedies, &ebbv1.WayOut{What: what, Command: resumeCommand(p.RequestId, p.Name)})
	}
	return remedies
}

func jobNamed(snap state.Snapshot, d *ebbv1.Drain, name string) *ebbv1.Job {
	for _, departure := range d.Departures {
		if departure.Alloc.Job == name {
			return snap.Mirror.Job(departure.JobId)
		}
	}
	return nil
}

func remainingOf(snap state.Snapshot, d *ebbv1.Drain, job *ebbv1.Job) []*ebbv1.Alloc {
	return slices.DeleteFunc(rules.Remaining(snap, d), func(a *ebbv1.Alloc) bool { return a.JobId != job.GetId() })
}

// argument returns a node's name for a command line, or its id if the name is ambiguous or would need quoting.
func argument(snap state.Snapshot, node *ebbv1.NodeRef) string {
	if found, err := snap.Mirror.Resolve(node.Name); err == nil && found.Id == node.Id && words.IsPlain(node.Name) {
		return node.Name
	}
	return node.Id
}

package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// guardBlocker names the guarded allocs of one job, and the flags that would allow their stops.
func guardBlocker(snap state.Snapshot, d *ebbv1.Drain, guarded []*ebbv1.Alloc) *ebbv1.Blocker {
	job := snap.Mirror.Job(guarded[0].JobId)
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_GUARDED, d.StartedAt, describeGuards(d, guarded, "--update "))
	// Batch work that may finish leaves the node by itself.
	if blocker.WaitingHelps = job.Class == ebbv1.Class_CLASS_BATCH && !d.StopBatch && d.ForcedAt == nil; blocker.WaitingHelps {
		blocker.Message = snap.JobWords(job.Name) + " is batch work, and may finish; " + blocker.Message
	}
	lasts := func(a *ebbv1.Alloc) bool {
		return slices.ContainsFunc(rules.Guards(d, a), func(g *ebbv1.Guard) bool { return g.Until == nil })
	}
	blocker.WaitingHelps = blocker.WaitingHelps || !slices.ContainsFunc(guarded, lasts)
	return withAllocs(snap, blocker, guarded...)
}

func describeGuards(d *ebbv1.Drain, guarded []*ebbv1.Alloc, flagsBefore string) string {
	var stories []string
	for _, a := range guarded {
		var details []string
		for _, guard := range rules.Guards(d, a) {
			details = append(details, guard.Detail)
		}
		stories = append(stories, a.Name+" "+strings.Join(details, " and "))
	}
	return fmt.Sprintf("%s; to allow that, drain with %s%s", words.List(stories), flagsBefore, strings.Join(waiverFlags(d, guarded), " "))
}

// waiverFlags returns the flags that would allow the stops of these allocs.
func waiverFlags(d *ebbv1.Drain, allocs []*ebbv1.Alloc) (flags []string) {
	for _, waiver := range rules.Waivers {
		ofKind := func(g *ebbv1.Guard) bool { return g.Kind == waiver.Kind }
		if slices.ContainsFunc(allocs, func(a *ebbv1.Alloc) bool { return slices.ContainsFunc(rules.Guards(d, a), ofKind) }) {
			flags = append(flags, FlagName(waiver.Field))
		}
	}
	return flags
}

// OnlyGuarded returns the message of a forced drain that fails because of these allocs. See rules.OnlyGuarded.
func OnlyGuarded(d *ebbv1.Drain, guarded []*ebbv1.Alloc) string {
	return "force overrules budgets only, and " + describeGuards(d, guarded, "")
}

// waiverLosses returns a clause that says what the flags from waiverFlags give up.
func waiverLosses(flags []string) string {
	var losses []string
	for _, flag := range flags {
		losses = append(losses, map[string]string{
			"--evict-unmanaged":      "a pod with no controller never comes back",
			"--delete-emptydir-data": "the data in each emptyDir is lost",
			"--evict-protected":      "protected pods are interrupted",
		}[flag])
	}
	return strings.TrimSuffix(", though "+strings.Join(losses, ", and "), ", though ")
}

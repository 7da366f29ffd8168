package drain

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Exempt returns a test for the allocs that are meant to stay through d.
func (w World) Exempt(d *ebbv1.Drain) func(*ebbv1.Alloc) bool {
	selector := labels.Everything()
	// The selector was checked with its request. Labels come with the cordon.
	if d.PodSelector != "" && w.View.Node(d.Node.Id).GetCordoned() {
		if parsed, err := labels.Parse(d.PodSelector); err == nil {
			selector = parsed
		}
	}
	return func(a *ebbv1.Alloc) bool {
		job := w.View.Job(a.JobId)
		return job.Exempt || d.IgnoreSystem && job.Class == ebbv1.Class_CLASS_SYSTEM || !selector.Matches(labels.Set(a.Labels))
	}
}

// waivers has the field of a request that waives each kind of guard.
var waivers = []struct {
	kind  ebbv1.GuardKind
	field string
	of    func(*ebbv1.DrainRequest) *bool
}{
	{ebbv1.GuardKind_GUARD_KIND_UNMANAGED, "evict_unmanaged", func(r *ebbv1.DrainRequest) *bool { return r.EvictUnmanaged }},
	{ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA, "delete_emptydir_data", func(r *ebbv1.DrainRequest) *bool { return r.DeleteEmptydirData }},
	{ebbv1.GuardKind_GUARD_KIND_PROTECTED, "evict_protected", func(r *ebbv1.DrainRequest) *bool { return r.EvictProtected }},
}

// Risks is the fields of a request by which d may do harm that a plain request could not.
func (w World) Risks(d *ebbv1.Drain) (fields []string) {
	for _, waiver := range waivers {
		if slices.Contains(d.Waived, waiver.kind) {
			fields = append(fields, waiver.field)
		}
	}
	if d.StopBatch {
		fields = append(fields, "stop_batch")
	}
	if d.Surge {
		fields = append(fields, "surge")
	}
	if d.NoRoomCheck {
		fields = append(fields, "no_room_check")
	}
	if d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE && w.View.Head.GetDefaultOnDeadline() != d.OnDeadline && d.TerminatesAt == nil {
		fields = append(fields, forceField)
	}
	return fields
}

const forceField = "on_deadline force"

// Unasked is those of a drain's risks that a request says nothing about.
func Unasked(risks []string, r *ebbv1.DrainRequest) []string {
	said := map[string]bool{
		"stop_batch": r.StopBatch != nil, "surge": r.Surge != nil, "no_room_check": r.NoRoomCheck != nil,
		forceField: r.Now || r.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED,
	}
	for _, waiver := range waivers {
		said[waiver.field] = waiver.of(r) != nil
	}
	return slices.DeleteFunc(slices.Clone(risks), func(field string) bool { return said[field] })
}

// Guards is what keeps d from stopping an alloc. Force overrules budgets, and not these.
func Guards(d *ebbv1.Drain, a *ebbv1.Alloc) []*ebbv1.Guard {
	if Going(a) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.Guards), func(g *ebbv1.Guard) bool { return slices.Contains(d.Waived, g.Kind) })
}

// guardBlocker names guarded allocs of one job, and the flags that would let them go.
func (w World) guardBlocker(d *ebbv1.Drain, guarded []*ebbv1.Alloc) *ebbv1.Blocker {
	job := w.View.Job(guarded[0].JobId)
	blocker := waitFor(ebbv1.BlockReason_BLOCK_REASON_GUARDED, d.StartedAt, guardWords(d, guarded, "--update "))
	// Batch work that is left to finish goes by itself.
	if blocker.WaitingHelps = job.Class == ebbv1.Class_CLASS_BATCH && !d.StopBatch && d.ForcedAt == nil; blocker.WaitingHelps {
		blocker.Message = job.Name + " is batch work, and may finish; " + blocker.Message
	}
	lasts := func(a *ebbv1.Alloc) bool {
		return slices.ContainsFunc(Guards(d, a), func(g *ebbv1.Guard) bool { return g.Until == nil })
	}
	blocker.WaitingHelps = blocker.WaitingHelps || !slices.ContainsFunc(guarded, lasts)
	return w.naming(blocker, guarded...)
}

func guardWords(d *ebbv1.Drain, guarded []*ebbv1.Alloc, flagsBefore string) string {
	var stories []string
	for _, a := range guarded {
		var details []string
		for _, guard := range Guards(d, a) {
			details = append(details, guard.Detail)
		}
		stories = append(stories, a.Name+" "+strings.Join(details, " and "))
	}
	return fmt.Sprintf("%s; to allow that, drain with %s%s", words.List(stories), flagsBefore, strings.Join(waiverFlags(d, guarded), " "))
}

// waiverFlags is the flags that would let these allocs go.
func waiverFlags(d *ebbv1.Drain, allocs []*ebbv1.Alloc) (flags []string) {
	for _, waiver := range waivers {
		ofKind := func(g *ebbv1.Guard) bool { return g.Kind == waiver.kind }
		if slices.ContainsFunc(allocs, func(a *ebbv1.Alloc) bool { return slices.ContainsFunc(Guards(d, a), ofKind) }) {
			flags = append(flags, FlagName(waiver.field))
		}
	}
	return flags
}

// Stranded says why a forced drain can go no further, if all whose turn it is are guarded.
func (w World) Stranded(d *ebbv1.Drain) string {
	if d.ForcedAt == nil || d.PausedAt != nil {
		return ""
	}
	front, returns := w.Front(d), w.Returns(d)
	next := slices.DeleteFunc(w.Remaining(d), func(a *ebbv1.Alloc) bool { return returns(a) || !front.Includes(w.View.Job(a.JobId)) })
	if len(next) == 0 || slices.ContainsFunc(next, func(a *ebbv1.Alloc) bool { return len(Guards(d, a)) == 0 }) {
		return ""
	}
	return "force overrules budgets only, and " + guardWords(d, next, "")
}

package rules

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Exempt returns a test for the allocs that are meant to stay through d.
func Exempt(snap state.Snapshot, d *ebbv1.Drain) func(*ebbv1.Alloc) bool {
	var selectors []labels.Selector
	for _, text := range d.PodSelectors {
		// The selector was validated with its request. The mirror has the labels of pods only on cordoned nodes.
		if parsed, err := labels.Parse(text); err == nil && snap.Mirror.Node(d.Node.Id).GetCordoned() {
			selectors = append(selectors, parsed)
		}
	}
	return func(a *ebbv1.Alloc) bool {
		job := snap.Mirror.Job(a.JobId)
		selected := len(selectors) == 0 || slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(labels.Set(a.Labels)) })
		return job.Exempt || d.IgnoreSystem && job.Class == ebbv1.Class_CLASS_SYSTEM || !selected
	}
}

// Waiver is a field of a request that waives a safeguard.
type Waiver struct {
	// Kind is set if the safeguard is a guard.
	Kind  ebbv1.GuardKind
	Field string
	of    func(*ebbv1.DrainRequest) **bool
}

func (w Waiver) givenBy(r *ebbv1.DrainRequest) bool { return *w.of(r) != nil && **w.of(r) }

// Waivers has the waiver of each kind of guard.
var Waivers = []Waiver{
	{ebbv1.GuardKind_GUARD_KIND_UNMANAGED, "evict_unmanaged", func(r *ebbv1.DrainRequest) **bool { return &r.EvictUnmanaged }},
	{ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA, "delete_emptydir_data", func(r *ebbv1.DrainRequest) **bool { return &r.DeleteEmptydirData }},
	{ebbv1.GuardKind_GUARD_KIND_PROTECTED, "evict_protected", func(r *ebbv1.DrainRequest) **bool { return &r.EvictProtected }},
}

// safeguards has all waivers.
var safeguards = append([]Waiver{
	{Field: "stop_batch", of: func(r *ebbv1.DrainRequest) **bool { return &r.StopBatch }},
	{Field: "no_room_check", of: func(r *ebbv1.DrainRequest) **bool { return &r.NoRoomCheck }},
}, Waivers...)

// Risks returns the request fields by which d may do harm that a request with default options could not.
func Risks(snap state.Snapshot, d *ebbv1.Drain) (fields []string) {
	for _, waiver := range Waivers {
		if slices.Contains(d.Waived, waiver.Kind) {
			fields = append(fields, waiver.Field)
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
	forcing := d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE || slices.ContainsFunc(inEffect(d), forces)
	if forcing && snap.Mirror.Head.GetDefaultOnDeadline() != ebbv1.OnDeadline_ON_DEADLINE_FORCE && d.TerminatesAt == nil {
		fields = append(fields, forceField)
	}
	return fields
}

const forceField = "on_deadline force"

// UnconfirmedRisks returns those of a drain's risks that a request neither sets nor clears.
func UnconfirmedRisks(risks []string, r *ebbv1.DrainRequest) []string {
	said := map[string]bool{"surge": r.Surge != nil, forceField: setsOnDeadline(r)}
	for _, waiver := range safeguards {
		said[waiver.Field] = *waiver.of(r) != nil
	}
	return slices.DeleteFunc(slices.Clone(risks), func(field string) bool { return said[field] })
}

// Guards returns the guards that keep d from stopping an alloc. Force overrules budgets, but not guards.
func Guards(d *ebbv1.Drain, a *ebbv1.Alloc) []*ebbv1.Guard {
	if state.Terminating(a) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.Guards), func(g *ebbv1.Guard) bool {
		return slices.Contains(d.Waived, g.Kind) && slices.ContainsFunc(Waivers, func(w Waiver) bool { return w.Kind == g.Kind && reaches(d, w.givenBy, a) })
	})
}

// OnlyGuarded returns the allocs whose turn it is in a forced drain, if all of them are guarded. The drain then has to fail.
func OnlyGuarded(snap state.Snapshot, d *ebbv1.Drain) []*ebbv1.Alloc {
	if d.ForcedAt == nil || d.PausedAt != nil {
		return nil
	}
	current, returns := CurrentRank(snap, d), Returns(snap, d)
	next := slices.DeleteFunc(Remaining(snap, d), func(a *ebbv1.Alloc) bool { return returns(a) || !current.Includes(snap.Mirror.Job(a.JobId)) })
	if len(next) == 0 || slices.ContainsFunc(next, func(a *ebbv1.Alloc) bool { return len(Guards(d, a)) == 0 }) {
		return nil
	}
	return next
}

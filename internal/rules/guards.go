package rules

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Exempt returns a test for the allocs that are meant to stay through d.
func Exempt(snap state.Snapshot, d *ebbv1.Drain) func(*ebbv1.Alloc) bool {
	selector := labels.Everything()
	// The selector was validated with its request. The mirror has the labels of pods only on cordoned nodes.
	if d.PodSelector != "" && snap.Mirror.Node(d.Node.Id).GetCordoned() {
		if parsed, err := labels.Parse(d.PodSelector); err == nil {
			selector = parsed
		}
	}
	return func(a *ebbv1.Alloc) bool {
		job := snap.Mirror.Job(a.JobId)
		return job.Exempt || d.IgnoreSystem && job.Class == ebbv1.Class_CLASS_SYSTEM || !selector.Matches(labels.Set(a.Labels))
	}
}

// Waivers has the field of a request that waives each kind of guard.
var Waivers = []struct {
	Kind  ebbv1.GuardKind
	Field string
	of    func(*ebbv1.DrainRequest) *bool
}{
	{ebbv1.GuardKind_GUARD_KIND_UNMANAGED, "evict_unmanaged", func(r *ebbv1.DrainRequest) *bool { return r.EvictUnmanaged }},
	{ebbv1.GuardKind_GUARD_KIND_LOCAL_DATA, "delete_emptydir_data", func(r *ebbv1.DrainRequest) *bool { return r.DeleteEmptydirData }},
	{ebbv1.GuardKind_GUARD_KIND_PROTECTED, "evict_protected", func(r *ebbv1.DrainRequest) *bool { return r.EvictProtected }},
}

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
	if d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE && snap.Mirror.Head.GetDefaultOnDeadline() != d.OnDeadline && d.TerminatesAt == nil {
		fields = append(fields, forceField)
	}
	return fields
}

const forceField = "on_deadline force"

// UnconfirmedRisks returns those of a drain's risks that a request neither sets nor clears.
func UnconfirmedRisks(risks []string, r *ebbv1.DrainRequest) []string {
	said := map[string]bool{
		"stop_batch": r.StopBatch != nil, "surge": r.Surge != nil, "no_room_check": r.NoRoomCheck != nil,
		forceField: r.Now || r.OnDeadline != ebbv1.OnDeadline_ON_DEADLINE_UNSPECIFIED,
	}
	for _, waiver := range Waivers {
		said[waiver.Field] = waiver.of(r) != nil
	}
	return slices.DeleteFunc(slices.Clone(risks), func(field string) bool { return said[field] })
}

// Guards returns the guards that keep d from stopping an alloc. Force overrules budgets, but not guards.
func Guards(d *ebbv1.Drain, a *ebbv1.Alloc) []*ebbv1.Guard {
	if state.Terminating(a) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(a.Guards), func(g *ebbv1.Guard) bool { return slices.Contains(d.Waived, g.Kind) })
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

package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// DrainOptions returns how a request drains each node, without its text and the fields that choose and schedule its nodes.
func DrainOptions(r *ebbv1.DrainRequest) *ebbv1.DrainRequest { return optionsOf(r, "") }

// WithOptions returns a copy of a roll's drain request that has other options.
func WithOptions(r, options *ebbv1.DrainRequest) *ebbv1.DrainRequest {
	r = proto.CloneOf(r)
	for field := range DrainOptions(r).ProtoReflect().Range {
		r.ProtoReflect().Clear(field)
	}
	proto.Merge(r, DrainOptions(options))
	return r
}

// checkRollUpdate returns what makes a request with update_of invalid on any cluster.
func checkRollUpdate(r *ebbv1.RollRequest, spell func(field string) string) error {
	d := proto.CloneOf(cmp.Or(r.Drain, &ebbv1.DrainRequest{}))
	options := DrainOptions(d)
	options.Nodes, options.Update, options.PodSelector, options.ShuttingDown, options.TerminatesAt = d.Nodes, false, nil, false, nil
	switch named := len(d.Nodes) > 0; {
	case !proto.Equal(r, &ebbv1.RollRequest{Id: r.Id, UpdateOf: r.UpdateOf, Drain: options}):
		return errors.New("an update of a roll changes only how its nodes are drained, and not its nodes, limits, steps or text")
	case named && (d.IgnoreSystem != nil || d.ExcludeFromLoadBalancers):
		return fmt.Errorf("%s and %s cannot change for a drain that is under way", spell("ignore_system"), spell("exclude_from_load_balancers"))
	case !named && d.Now:
		return fmt.Errorf("%s needs the names of the nodes to force", spell("now"))
	case !named && r.UpdateOf == state.AgentRollID:
		return errors.New("the options of the agents' reboots come from the policy; to change a drain that is under way, name its node")
	case !named:
		d.Nodes = []string{"all"}
	}
	return cmp.Or(checkID(r.Id), checkID(r.UpdateOf), CheckDrainRequest(d, spell))
}

// OptionChanges returns the update that gives a drain the options to, if it has the options from. It leaves alone what the two have in common,
// so that a change to one drain outlasts a change to its roll. It cannot change what the drain moves, or remove a grace period.
func OptionChanges(from, to *ebbv1.DrainRequest) *ebbv1.DrainRequest {
	changes := &ebbv1.DrainRequest{}
	for _, waiver := range safeguards {
		if waiver.givenBy(from) != waiver.givenBy(to) {
			*waiver.of(changes) = new(waiver.givenBy(to))
		}
	}
	if from.GetSurge() != to.GetSurge() {
		changes.Surge = new(to.GetSurge())
	}
	if from.OnDeadline != to.OnDeadline {
		changes.OnDeadline = to.OnDeadline
	}
	changes.Settle, changes.GracePeriod = ifChanged(from.Settle, to.Settle), ifChanged(from.GracePeriod, to.GracePeriod)
	changes.Deadline, changes.NoDeadline = ifChanged(timeAllowed(from), timeAllowed(to)), to.NoDeadline && !from.NoDeadline
	return changes
}

func ifChanged(from, to *durationpb.Duration) *durationpb.Duration {
	if proto.Equal(from, to) {
		return nil
	}
	return to
}

// Amend changes the options of one of d's requests, as a request with update would. No request joins the drain, so the change
// has no ending of its own and no claim on the cordon, and it ends with the request that it has changed.
func Amend(snap state.Snapshot, d *ebbv1.Drain, requestID string, changes *ebbv1.DrainRequest) {
	update, last := proto.CloneOf(changes), len(d.Members)
	update.Update = true
	Join(snap, d, update, &ebbv1.RequestRef{}, &ebbv1.Member{})
	i := slices.IndexFunc(d.Members, func(m *ebbv1.Member) bool { return m.Request.Id == requestID })
	m := updated(d.Members[i], d.Members[last])
	if m.PausedAt != nil && setsDeadline(changes) {
		// The time that is left counts from the start of the pause, and the new deadline counts from now.
		m.PausedAt = timestamppb.New(snap.Now)
	}
	// The events of this commit may share the old lists.
	d.Requests, d.Members = slices.Clone(d.Requests[:last]), slices.Clone(d.Members[:last])
	d.Members[i] = m
	Combine(snap, d)
}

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

// maxUpdatedNodes keeps an update of named nodes within one commit.
const maxUpdatedNodes = 20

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
	case len(d.Nodes) > maxUpdatedNodes:
		return fmt.Errorf("an update of a roll names at most %d nodes", maxUpdatedNodes)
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
	// A drain may have a deadline or an on_deadline of its own. It must not come to force at a deadline that was meant to fail.
	if changes.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE {
		changes.Deadline = timeAllowed(to)
	} else if setsDeadline(changes) && to.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FAIL {
		changes.OnDeadline = to.OnDeadline
	}
	return changes
}

func ifChanged(from, to *durationpb.Duration) *durationpb.Duration {
	if proto.Equal(from, to) {
		return nil
	}
	return to
}

// Overruled returns an error if another request on d has used update to set an option that changes would set differently. That request
// replaces the options of those before it, so the change would have no effect, or would force at the other request's deadline.
func Overruled(d *ebbv1.Drain, requestID string, changes *ebbv1.DrainRequest) error {
	for _, m := range d.Members[memberIndex(d, requestID)+1:] {
		if what := conflict(m.Request, changes); m.Request.Update && what != "" {
			return fmt.Errorf("the request %s has set %s for the drain of %s with update; cancel that request first", m.Request.Id, what, d.Node.Name)
		}
	}
	return nil
}

// conflict names an option that two updates set differently, or returns "".
func conflict(a, b *ebbv1.DrainRequest) string {
	differ := func(x, y *bool) bool { return x != nil && y != nil && *x != *y }
	differInLength := func(x, y *durationpb.Duration) bool { return x != nil && y != nil && !proto.Equal(x, y) }
	for _, waiver := range safeguards {
		if differ(*waiver.of(a), *waiver.of(b)) {
			return waiver.Field
		}
	}
	switch {
	case (setsDeadline(a) || setsOnDeadline(a)) && (setsDeadline(b) || setsOnDeadline(b)):
		return "the deadline"
	case differ(a.Surge, b.Surge):
		return "surge"
	case differInLength(a.Settle, b.Settle):
		return "settle"
	case differInLength(a.GracePeriod, b.GracePeriod):
		return "grace_period"
	default:
		return ""
	}
}

func memberIndex(d *ebbv1.Drain, requestID string) int {
	return slices.IndexFunc(d.Members, func(m *ebbv1.Member) bool { return m.Request.Id == requestID })
}

// Amend changes the options of one of d's requests, and of no other. No request joins the drain, so the change
// has no ending of its own and no claim on the cordon, and it ends with the request that it has changed.
func Amend(snap state.Snapshot, d *ebbv1.Drain, requestID string, changes *ebbv1.DrainRequest) {
	i := memberIndex(d, requestID)
	update := &ebbv1.Member{Request: DrainOptions(changes), TimeAllowed: timeAllowed(changes), OnDeadline: changes.OnDeadline}
	if changes.Now {
		update.OnDeadline = ebbv1.OnDeadline_ON_DEADLINE_FORCE
	} else if atOnce(d.Members[i]) && setsDeadline(changes) && !setsOnDeadline(changes) {
		// The force that came with now ends with it.
		update.OnDeadline, update.Request.OnDeadline = ebbv1.OnDeadline_ON_DEADLINE_FAIL, ebbv1.OnDeadline_ON_DEADLINE_FAIL
	}
	if state.Started(d) {
		startClock(snap, update)
	}
	m := updated(d.Members[i], update)
	if m.PausedAt != nil && setsDeadline(changes) {
		// The time that is left counts from the start of the pause, and the new deadline counts from now.
		m.PausedAt = timestamppb.New(snap.Now)
	}
	// The events of this commit may share the old list.
	d.Members, d.Setbacks = slices.Clone(d.Members), nil
	d.Members[i] = m
	Combine(snap, d)
}

// RemoveGracePeriod takes the grace period from one of d's requests, which no update can express.
func RemoveGracePeriod(snap state.Snapshot, d *ebbv1.Drain, requestID string) {
	d.Members[memberIndex(d, requestID)].Request.GracePeriod = nil
	Combine(snap, d)
}

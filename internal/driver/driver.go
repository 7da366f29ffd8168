// Package driver is the interface through which the bridge watches and changes a cluster. Its subpackages implement it.
package driver

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Driver is a cluster, as the bridge uses it. Its calls may be made at the same time,
// and may be repeated. An error that wraps none of this package's
// leaves open whether the call took effect.
type Driver interface {
	// Address is where the cluster is reached, without credentials.
	Address() string
	// Watch reports on the cluster until it can no longer vouch for what it reports.
	// Its first report is whole, and it reports at least every two seconds, if only to
	// say that nothing has changed.
	Watch(ctx context.Context, report func(Report)) error
	// Inspect reads one node from the cluster itself.
	Inspect(ctx context.Context, node *ebbv1.Node) (Inspection, error)
	// SetCordon places or lifts a node's cordon, for a drain.
	SetCordon(ctx context.Context, node *ebbv1.Node, drainID string, cordoned bool) error
	// Stop tells an alloc to stop, and the scheduler to replace it if its class is replaced.
	Stop(ctx context.Context, stop Stop) error
	// CheckCapacity says whether a replacement could be placed now. If not, its error wraps ErrNoRoom.
	CheckCapacity(ctx context.Context, p Placement) error
	// AddCopies sees that as many of a surge's covered allocs as there is room for have an extra copy.
	// Its error wraps ErrNoRoom if that is none, and ErrOvertaken if the job is no longer as the surge knew it.
	AddCopies(ctx context.Context, surge *ebbv1.Surge, checkCapacity bool) (Added, error)
	// UndoSurge takes back what a surge has added, if anything, unless someone else has made that theirs.
	UndoSurge(ctx context.Context, surge *ebbv1.Surge) error
	// Mark records in the cluster that the drain has emptied its node.
	Mark(ctx context.Context, drain *ebbv1.Drain) error
}

// Stop is an alloc to be stopped, and how.
type Stop struct {
	Alloc *ebbv1.Alloc
	Job   *ebbv1.Job
	// Forced is set when the cluster's own budgets are not to hold it.
	Forced bool
	// Grace, unless nil, replaces the alloc's own grace period.
	Grace *durationpb.Duration
	// CheckCapacity has it refused, with ErrNoRoom, unless a replacement could be placed after those of earlier stops.
	CheckCapacity bool
}

// Placement is an alloc that is to be replaced.
type Placement struct {
	Alloc *ebbv1.Alloc
	Job   *ebbv1.Job
	// Surge is set if it is to be given an extra copy first.
	Surge bool
}

// Added is what has come of AddCopies.
type Added struct {
	// JobVersion is the job's, with the copies.
	JobVersion string
	// Covered is the ids of the allocs that have one.
	Covered []string
}

// maxStartUp is the longest that a copy is taken to have needed. One that was judged later than that has been judged again.
const maxStartUp = 30 * time.Minute

// StartUpMillis is an alloc's field of that name, or 0 if the times say nothing.
func StartUpMillis(placed, healthy time.Time) uint32 {
	if took := healthy.Sub(placed); !placed.IsZero() && took >= 0 && took <= maxStartUp {
		return uint32(max(took.Milliseconds(), 1))
	}
	return 0
}

// Notifier is a driver that shows drains where the cluster's operators look.
type Notifier interface {
	// Notify shows all that has come of a drain so far. It may be repeated.
	Notify(ctx context.Context, drain *ebbv1.Drain) error
}

// ErrUnmarked is wrapped by the error of a Notify that could not mark the node itself as scheduled.
var ErrUnmarked = errors.New("the node could not be marked")

// Excluder is a driver that has FEATURE_LOAD_BALANCER_EXCLUSION.
type Excluder interface {
	// SetExcluded takes a cordoned node out of external load balancers, or puts back an uncordoned one that it took out.
	SetExcluded(ctx context.Context, node *ebbv1.Node, excluded bool) error
}

// Configurer is a driver whose reports depend on the policy.
type Configurer interface {
	// Configure sets the policy, which may be nil, for the next watch. It reports whether a running watch is now out of date.
	Configure(policy *ebbv1.Policy) (changed bool)
}

// Finder is a driver that can look a node up with no mirror.
type Finder interface {
	// Find returns the node with this name or id, with only those two set.
	Find(ctx context.Context, name string) (*ebbv1.Node, error)
}

// Resumer is a driver that goes on from what the mirror holds, having no storage of its own.
type Resumer interface {
	// Resume is given the view of a cluster of that kind, or of none, and does not keep it.
	Resume(kind string, stored *state.Mirror)
}

// Report is news from a cluster. It vouches that nothing earlier has been missed.
// An alloc comes no earlier than its job.
type Report struct {
	// Full is set when the report lists everything. What it leaves out is gone.
	Full *Identity

	Nodes   []*ebbv1.Node
	Jobs    []*ebbv1.Job
	Allocs  []*ebbv1.Alloc
	Budgets []*ebbv1.Budget

	// The ids of what was deleted. An alloc deleted before it was seen to exit has vanished.
	DeletedNodes, DeletedJobs, DeletedAllocs, DeletedBudgets []string

	// MissingPermissions, unless nil, says from now on what the driver is not permitted to do. It is empty for nothing.
	MissingPermissions *string
	// Unchecked, in a whole report, says what the check for room leaves out for want of a permission.
	Unchecked string
}

// Identity says what kind of cluster a report is from.
type Identity struct {
	// Name is the kind of cluster: "nomad".
	Name string
	// OnDeadline is what its own drainer would do at a deadline.
	OnDeadline ebbv1.OnDeadline
	Features   []ebbv1.Feature
}

// Has reports whether the cluster has a feature.
func (i Identity) Has(feature ebbv1.Feature) bool { return slices.Contains(i.Features, feature) }

// Inspection is a node as the cluster itself has it.
type Inspection struct {
	Down, Cordoned, ClusterDraining bool
	// Allocs is the id of every alloc on it that has not exited.
	Allocs []string
	// System and Exempt are how many of those are of system jobs that can be stopped, and of exempt ones.
	System, Exempt int
	// Needs is what the cluster still does with the node on behalf of allocs that have exited.
	Needs []Need
}

// Need is work that would be lost if a node were switched off now.
type Need struct {
	// What says it for people: "db[0] is still copying its disk from the node".
	What string
	// Before is the first stage of a drain that has to wait for it.
	Before ebbv1.Stage
}

// NeededBefore describes the needs that a stage has to wait for.
func (i Inspection) NeededBefore(stage ebbv1.Stage) (descriptions []string) {
	for _, need := range i.Needs {
		if need.Before <= stage {
			descriptions = append(descriptions, need.What)
		}
	}
	return descriptions
}

// CoveredIDs returns the ids of the allocs that a surge covers.
func CoveredIDs(surge *ebbv1.Surge) (ids []string) {
	for _, a := range state.Covered(surge) {
		ids = append(ids, a.Id)
	}
	return ids
}

// Link is a driver with the limiter that paces all calls on it. Its fields are hidden,
// so that an exported type can be built on it and promise nothing.
type Link struct {
	driver  Driver
	limiter *rate.Limiter
}

// NewLink joins a driver and its limiter.
func NewLink(driver Driver, limiter *rate.Limiter) Link { return Link{driver, limiter} }

// Driver is nil in the zero Link.
func (l Link) Driver() Driver { return l.driver }

// Limiter paces the driver.
func (l Link) Limiter() *rate.Limiter { return l.limiter }

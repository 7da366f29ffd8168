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

// Driver is the bridge's interface to a cluster. Its calls may run concurrently, and may be repeated. If a call's
// error wraps none of this package's errors, the call may or may not have taken effect.
type Driver interface {
	// Address is where the cluster is reached, without credentials.
	Address() string
	// Watch reports changes in the cluster until it can no longer be sure that it sees all of them. The first report is a full
	// report. After that it reports at least every two seconds, with an empty report if nothing has changed.
	Watch(ctx context.Context, report func(Report)) error
	// Inspect reads one node from the cluster itself.
	Inspect(ctx context.Context, node *ebbv1.Node) (Inspection, error)
	// SetCordon places or lifts a node's cordon, for a drain.
	SetCordon(ctx context.Context, node *ebbv1.Node, drainID string, cordoned bool) error
	// Stop stops an alloc. The scheduler replaces it, unless its job's class gets no replacements.
	Stop(ctx context.Context, stop Stop) error
	// CheckCapacity says whether a replacement could be placed now. If not, its error wraps ErrNoCapacity.
	CheckCapacity(ctx context.Context, p Placement) error
	// AddCopies gives an extra copy to each alloc that the surge covers, as far as capacity allows. Its error wraps
	// ErrNoCapacity if no copy fits, and ErrJobChanged if the job has changed since the surge began.
	AddCopies(ctx context.Context, surge *ebbv1.Surge, checkCapacity bool) (Added, error)
	// UndoSurge removes the copies that a surge added, unless someone has since scaled or deployed the job.
	UndoSurge(ctx context.Context, surge *ebbv1.Surge) error
	// Mark records in the cluster that the drain has emptied its node.
	Mark(ctx context.Context, drain *ebbv1.Drain) error
}

// Stop describes a request to stop one alloc.
type Stop struct {
	Alloc *ebbv1.Alloc
	Job   *ebbv1.Job
	// Forced is set when the stop overrides the cluster's own disruption budgets.
	Forced bool
	// Grace, unless nil, replaces the alloc's own grace period.
	Grace *durationpb.Duration
	// CheckCapacity makes the stop fail with ErrNoCapacity unless its replacement would fit, counting the replacements of earlier stops.
	CheckCapacity bool
}

// Placement is an alloc that is to be replaced.
type Placement struct {
	Alloc *ebbv1.Alloc
	Job   *ebbv1.Job
	// Surge is set if the alloc gets an extra copy before it is stopped.
	Surge bool
}

// Added is the result of AddCopies.
type Added struct {
	// JobVersion is the job's version after the copies were added.
	JobVersion string
	// Covered lists the ids of the allocs that have an extra copy.
	Covered []string
}

// maxStartUp is the longest start-up time that is believed. A longer one means that the copy's health changed again after it started.
const maxStartUp = 30 * time.Minute

// StartUpMillis returns how long an alloc took to become healthy, or 0 if the two times are missing or implausible.
func StartUpMillis(placed, healthy time.Time) uint32 {
	if took := healthy.Sub(placed); !placed.IsZero() && took >= 0 && took <= maxStartUp {
		return uint32(max(took.Milliseconds(), 1))
	}
	return 0
}

// ConditionWriter is a driver that shows drains where the cluster's operators look.
type ConditionWriter interface {
	// ShowDrain shows the drain's progress so far. It may be repeated.
	ShowDrain(ctx context.Context, drain *ebbv1.Drain) error
}

// ErrUnmarked is wrapped by the error of a ShowDrain that could not mark the node itself as scheduled.
var ErrUnmarked = errors.New("the node could not be marked")

// Excluder is a driver that has FEATURE_LOAD_BALANCER_EXCLUSION.
type Excluder interface {
	// SetExcluded removes a cordoned node from external load balancers, or restores an uncordoned node that ebb removed.
	SetExcluded(ctx context.Context, node *ebbv1.Node, excluded bool) error
}

// Marker is a driver that has FEATURE_STEERING_MARKS.
type Marker interface {
	// SetSteeringMark makes the scheduler prefer other nodes to this one, or with an empty mark ends that.
	SetSteeringMark(ctx context.Context, node *ebbv1.Node, mark string) error
}

// WorkChecker is a driver that has FEATURE_STEERING_CORDONS.
type WorkChecker interface {
	// HasUnplacedWork reports whether any work in the cluster is waiting for a node.
	HasUnplacedWork(ctx context.Context) (bool, error)
}

// BootReader is a driver that can tell a node's present boot without waiting for its watch.
type BootReader interface {
	// BootID returns the boot id that the mirror will show for a node once it is up to date.
	BootID(ctx context.Context, node *ebbv1.Node) (string, error)
}

// Configurer is a driver whose reports depend on the policy.
type Configurer interface {
	// Configure sets the policy, which may be nil, for the next watch. It reports whether a running watch is now out of date.
	Configure(policy *ebbv1.Policy) (changed bool)
}

// StatusWriter is a driver that reports the tags of nodes, and answers them on the node.
type StatusWriter interface {
	// SetTagStatus writes a status on a node, or with nil removes it. If the node has changed in a way that could make the status wrong, it
	// writes nothing and returns nil, since the watch will report that change.
	SetTagStatus(ctx context.Context, node *ebbv1.Node, status *ebbv1.TagStatus) error
}

// Finder is a driver that can look a node up with no mirror.
type Finder interface {
	// Find returns the node with this name or id. Only its Id and Name are set.
	Find(ctx context.Context, name string) (*ebbv1.Node, error)
}

// Lister is a driver that can list the nodes with no mirror.
type Lister interface {
	// ListNodes returns every node. Only its Id, its Name and the Labels that the cluster's list shows are set.
	ListNodes(ctx context.Context) ([]*ebbv1.Node, error)
}

// Resumer is a driver that has no storage of its own, and restores its state from the mirror.
type Resumer interface {
	// Resume receives the stored mirror and the kind of cluster that it describes, which may be empty. It must not keep the mirror.
	Resume(kind string, stored *state.Mirror)
}

// Report carries changes from a cluster, and guarantees that no earlier change was missed. An alloc is never reported before its job.
type Report struct {
	// Full is set when the report lists everything. What it leaves out is gone.
	Full *Identity
	// Covered is set in the full report of a watch that has a Focus. It has the ids of the nodes whose allocs are all reported.
	Covered map[string]bool

	Nodes   []*ebbv1.Node
	Jobs    []*ebbv1.Job
	Allocs  []*ebbv1.Alloc
	Budgets []*ebbv1.Budget

	// These are the ids of deleted records. An alloc that is deleted before it was seen to exit counts as vanished.
	DeletedNodes, DeletedJobs, DeletedAllocs, DeletedBudgets []string

	// MissingPermissions, unless nil, replaces the description of the permissions that the driver lacks. It is empty if none are missing.
	MissingPermissions *string
	// Unchecked, in a full report, says what the capacity check skips because permissions are missing.
	Unchecked string
}

// Identity says what kind of cluster a report is from.
type Identity struct {
	// Name is the kind of cluster: "nomad".
	Name string
	// OnDeadline is what the cluster's own drainer would do at a deadline.
	OnDeadline ebbv1.OnDeadline
	Features   []ebbv1.Feature
	// TagKeys lists the tags that the watch reports, as state.TagKey spells them. A driver that lists any is a StatusWriter.
	TagKeys []string
}

// Has reports whether the cluster has a feature.
func (i Identity) Has(feature ebbv1.Feature) bool { return slices.Contains(i.Features, feature) }

// Inspection is the state of a node, read directly from the cluster.
type Inspection struct {
	Down, Cordoned, ClusterDraining bool
	// Allocs is the id of every alloc on it that has not exited.
	Allocs []string
	// System and Exempt count the allocs in Allocs that belong to stoppable system jobs, and to exempt jobs.
	System, Exempt int
	// Needs lists the work that the node still does for allocs that have exited.
	Needs []Need
}

// Need is work that would be lost if a node were switched off now.
type Need struct {
	// What describes the work to an operator: "db[0] is still copying its disk from the node".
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

// Link pairs a driver with the limiter that paces its calls. Its fields are unexported, so that a public type can wrap it without exposing them.
type Link struct {
	driver  Driver
	limiter *rate.Limiter
	focus   *Focus
}

// NewLink joins a driver and its limiter.
func NewLink(driver Driver, limiter *rate.Limiter) Link {
	return Link{driver: driver, limiter: limiter}
}

// WithFocus returns the link for a command that needs only a part of the cluster. With nil, it needs everything.
func (l Link) WithFocus(focus *Focus) Link {
	l.focus = focus
	return l
}

// Focus is nil unless WithFocus has set it.
func (l Link) Focus() *Focus { return l.focus }

// Driver is nil in the zero Link.
func (l Link) Driver() Driver { return l.driver }

// Limiter paces the driver.
func (l Link) Limiter() *rate.Limiter { return l.limiter }

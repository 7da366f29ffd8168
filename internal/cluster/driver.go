package cluster

import (
	"context"
	"errors"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Driver is a cluster, as the bridge uses it. Its calls may be made at the same time,
// and may be repeated. An error that wraps neither ErrRefused nor ErrUnreachable
// leaves open whether the call took effect.
type Driver interface {
	// Address is where the cluster is reached, without credentials.
	Address() string
	// Watch reports on the cluster until it can no longer vouch for what it reports.
	// Its first report is whole, and it reports at least every two seconds, if only to
	// say that nothing has changed.
	Watch(ctx context.Context, report func(Report)) error
	// Inspect reads one node from the cluster itself.
	Inspect(ctx context.Context, nodeID string) (Inspection, error)
	// SetCordon places or lifts a node's cordon.
	SetCordon(ctx context.Context, nodeID string, cordoned bool) error
	// Stop tells an alloc to stop, and the scheduler to replace it if its class is replaced.
	// An alloc that is gone is no error.
	Stop(ctx context.Context, alloc *ebbv1.Alloc, job *ebbv1.Job) error
	// Mark records in the cluster that the drain has emptied its node.
	Mark(ctx context.Context, drain *ebbv1.Drain) error
}

// Resumer is a driver with no storage of its own, which goes on from what the mirror holds.
type Resumer interface {
	Resume(stored Report)
}

// The errors of calls that certainly had no effect.
var (
	ErrRefused     = errors.New("refused")
	ErrUnreachable = errors.New("unreachable")
)

// Report is news from a cluster. It vouches that nothing earlier has been missed.
// An alloc comes no earlier than its job.
type Report struct {
	// Whole is set when the report lists everything. What it leaves out is gone.
	Whole *Identity

	Nodes  []*ebbv1.Node
	Jobs   []*ebbv1.Job
	Allocs []*ebbv1.Alloc

	// The ids of what was deleted. An alloc deleted before it was seen to exit has vanished.
	DeletedNodes, DeletedJobs, DeletedAllocs []string
}

// Identity says what kind of cluster a report is from.
type Identity struct {
	// Name is the kind of cluster: "nomad".
	Name string
	// OnDeadline is what its own drainer would do at a deadline.
	OnDeadline ebbv1.OnDeadline
}

// Inspection is a node as the cluster itself has it.
type Inspection struct {
	Down, Cordoned, ClusterDraining bool
	// Allocs is the id of every alloc on it that has not exited.
	Allocs []string
}

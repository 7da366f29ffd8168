package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Call is a kind of call on the cluster.
type Call int

// The calls that can be told to fail.
const (
	Watch Call = iota
	Inspect
	Cordon
	Stop
	Mark
	Plan
	Surge
)

// Fault is how a call fails. The zero Fault is none.
type Fault struct {
	Err error
	// Lands makes the call take effect despite the error, as a call that timed out may.
	Lands bool
}

// Fail makes every call of one kind fail, until it is called again with the zero Fault.
func (c *Cluster) Fail(call Call, fault Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults[call] = fault
	c.feed.wakeWatch()
}

func (c *Cluster) call(call Call, do func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	fault := c.faults[call]
	if fault.Err != nil && !fault.Lands {
		return fault.Err
	}
	if err := do(); err != nil {
		return err
	}
	return fault.Err
}

var identity = driver.Identity{
	Name: "sim", OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FORCE,
	Features: []ebbv1.Feature{ebbv1.Feature_FEATURE_SURGE_ON_REQUEST, ebbv1.Feature_FEATURE_ENFORCED_BUDGETS},
}

// Address implements driver.Driver.
func (*Cluster) Address() string { return "" }

// Snapshot starts a watch: it returns a full report, and drops the reports that were queued before.
func (c *Cluster) Snapshot() (driver.Report, error) { return c.snapshot(c.listWork) }

// snapshot is Snapshot with the jobs and allocs that list adds.
func (c *Cluster) snapshot(list func(*driver.Report)) (r driver.Report, err error) {
	err = c.call(Watch, func() error {
		c.scheduler.timers.advance()
		c.scheduler.budgets.publishChanges()
		r.Full, c.feed.reports = new(identity), nil
		r.Full.TagKeys = c.tagKeys
		steering := ebbv1.Feature_FEATURE_STEERING_MARKS
		if c.likeNomad {
			steering = ebbv1.Feature_FEATURE_STEERING_CORDONS
		}
		r.Full.Features = append(slices.Concat(identity.Features, c.features), steering)
		for _, b := range c.scheduler.budgets.all {
			r.Budgets = append(r.Budgets, b.record())
		}
		for _, n := range c.inv.nodes {
			r.Nodes = append(r.Nodes, n.record())
		}
		list(&r)
		return nil
	})
	return r, err
}

func (c *Cluster) listWork(r *driver.Report) {
	for _, j := range c.inv.jobs {
		r.Jobs = append(r.Jobs, j.record())
		for _, a := range j.allocs {
			r.Allocs = append(r.Allocs, a.record())
		}
	}
}

// News fires the timers that are due. It returns the queued reports, and the time of the next timer, or zero if there is none.
func (c *Cluster) News() (reports []driver.Report, next time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next = c.scheduler.timers.advance()
	c.scheduler.budgets.publishChanges()
	reports, c.feed.reports = c.feed.reports, nil
	if err := c.faults[Watch].Err; err != nil {
		return nil, next, err
	}
	return reports, next, nil
}

// Watch implements driver.Driver. The cluster's clock has to be the real one.
func (c *Cluster) Watch(ctx context.Context, report func(driver.Report)) error {
	full, err := c.Snapshot()
	if err != nil {
		return err
	}
	return c.follow(ctx, full, report)
}

// follow sends a full report, and then the changes.
func (c *Cluster) follow(ctx context.Context, full driver.Report, report func(driver.Report)) error {
	report(full)
	heartbeat, timer := time.NewTicker(time.Second), time.NewTimer(0)
	defer heartbeat.Stop()
	defer timer.Stop()
	for {
		select {
		case <-c.feed.wake:
		case <-timer.C:
		case <-heartbeat.C:
			report(driver.Report{})
		case <-ctx.Done():
			return ctx.Err()
		}
		reports, next, err := c.News()
		if err != nil {
			return err
		}
		for _, r := range reports {
			report(r)
		}
		if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
	}
}

func (c *Cluster) callOnNode(call Call, nodeID string, do func(*node)) error {
	return c.call(call, func() error {
		n := c.inv.byID[nodeID]
		if n == nil {
			return fmt.Errorf("no node %s", nodeID)
		}
		do(n)
		return nil
	})
}

// Inspect implements driver.Driver.
func (c *Cluster) Inspect(_ context.Context, target *ebbv1.Node) (found driver.Inspection, err error) {
	err = c.callOnNode(Inspect, target.Id, func(n *node) {
		found = driver.Inspection{Down: n.down, Cordoned: n.cordoned, ClusterDraining: n.clusterDraining}
		for _, name := range n.copying {
			found.Needs = append(found.Needs, driver.Need{What: name + " is being copied", Before: ebbv1.Stage_STAGE_EMPTY})
		}
		for _, a := range n.allocs {
			if !a.purged {
				found.Allocs = append(found.Allocs, a.id)
			}
		}
	})
	return found, err
}

// SetCordon implements driver.Driver.
func (c *Cluster) SetCordon(_ context.Context, target *ebbv1.Node, _ string, cordoned bool) error {
	return c.callOnNode(Cordon, target.Id, func(n *node) { c.scheduler.setCordon(n, cordoned, true) })
}

// Stop implements driver.Driver.
func (c *Cluster) Stop(_ context.Context, stop driver.Stop) error {
	return c.call(Stop, func() error {
		a := c.inv.allocs[stop.Alloc.Id]
		if a == nil {
			return nil
		}
		if stop.CheckCapacity && a.counts() {
			if _, err := c.scheduler.placer.fit(a.job, 1, false); err != nil {
				return err
			}
		}
		if !stop.Forced {
			if err := c.scheduler.admit(a); err != nil {
				return err
			}
		}
		c.scheduler.stop(a, true, true)
		return nil
	})
}

// Mark implements driver.Driver.
func (c *Cluster) Mark(_ context.Context, drain *ebbv1.Drain) error {
	return c.callOnNode(Mark, drain.Node.Id, func(n *node) {
		if !c.likeNomad {
			return
		}
		if n.markedBy, n.markedAt = drain.Id, c.scheduler.timers.now(); n.cordoned {
			c.feed.publishNode(n)
		} else {
			c.scheduler.setCordon(n, true, true)
		}
	})
}

// SetSteeringMark implements driver.Marker.
func (c *Cluster) SetSteeringMark(_ context.Context, target *ebbv1.Node, mark string) error {
	return c.callOnNode(Cordon, target.Id, func(n *node) {
		n.steeringMark = mark
		c.feed.publishNode(n)
	})
}

// HasUnplacedWork implements driver.WorkChecker.
func (c *Cluster) HasUnplacedWork(context.Context) (unplaced bool, err error) {
	err = c.call(Plan, func() error {
		unplaced = slices.ContainsFunc(c.inv.jobs, func(j *job) bool { return j.unplaced > 0 })
		return nil
	})
	return unplaced, err
}

// BootID implements driver.BootReader.
func (c *Cluster) BootID(_ context.Context, target *ebbv1.Node) (id string, err error) {
	err = c.callOnNode(Inspect, target.Id, func(n *node) { id = n.record().BootId })
	return id, err
}

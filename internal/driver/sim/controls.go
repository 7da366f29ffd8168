package sim

import (
	"slices"
	"sync"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// controls changes a cluster as its administrators or an outage would. Its methods take the names of nodes and jobs, which must exist.
type controls struct {
	// mu guards the entire cluster.
	mu        sync.Mutex
	inv       *inventory
	feed      *feed
	scheduler *scheduler
	// likeNomad is set by ActLikeNomad.
	likeNomad bool
	features  []ebbv1.Feature
	tagKeys   []string
}

// AddNodes adds schedulable nodes.
func (c *controls) AddNodes(names ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		n := c.inv.addNode(name)
		c.feed.publishNode(n)
		c.scheduler.fillNode(n)
	}
}

// Run adds a job with a healthy copy on each node named, cordoned or not, and returns their ids.
// Unless set, its class is service, its count the number of copies, and its max_parallel 1.
func (c *controls) Run(spec Job, nodes ...string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if spec.Class == ebbv1.Class_CLASS_UNSPECIFIED {
		spec.Class = ebbv1.Class_CLASS_SERVICE
	}
	if spec.Count == 0 {
		spec.Count = len(nodes)
	}
	spec.MaxParallel = max(spec.MaxParallel, 1)
	j := c.inv.addJob(spec)
	c.scheduler.budgets.attach(j)
	c.feed.publish(driver.Report{Jobs: []*ebbv1.Job{j.record()}})
	var ids []string
	for _, name := range nodes {
		a := c.inv.newAlloc(j, c.inv.byName[name])
		j.pin(a)
		c.scheduler.run(a)
		ids = append(ids, a.id)
	}
	return ids
}

// Edit changes a job, and resets a count that a surge has raised. A new count starts or stops copies, and 0 stops the job.
func (c *controls) Edit(name string, edit func(*Job)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.inv.jobNames[name]
	edit(&j.Job)
	j.raised, j.raisedBy, j.edits = 0, 0, j.edits+1
	c.scheduler.rescale(j)
}

// Purge deletes a job and the records of its allocs at once, while they are still exiting.
func (c *controls) Purge(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.inv.jobNames[name]
	r := driver.Report{DeletedJobs: []string{name}}
	for _, a := range slices.Clone(j.allocs) {
		a.purged, r.DeletedAllocs = true, append(r.DeletedAllocs, a.id)
		c.scheduler.stop(a, false, false)
	}
	c.inv.jobs = slices.DeleteFunc(c.inv.jobs, func(other *job) bool { return other == j })
	delete(c.inv.jobNames, name)
	c.feed.publish(r)
}

// Hang sets whether a job's new copies stay unready forever. The job's record does not change.
func (c *controls) Hang(name string, hangs bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inv.jobNames[name].hangs = hangs
}

// SetHealth makes an alloc healthy, unready or bad.
func (c *controls) SetHealth(allocID string, state ebbv1.AllocState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.inv.allocs[allocID]
	a.running, a.serving = false, false
	c.scheduler.setState(a, state, false)
}

// Misjudge marks an alloc as bad while it keeps running and serving. This imitates a health result that is out of date.
func (c *controls) Misjudge(allocID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.inv.allocs[allocID]
	a.running, a.serving = true, true
	c.scheduler.setState(a, ebbv1.AllocState_ALLOC_STATE_BAD, false)
}

// Migrate stops an alloc and replaces it, as the cluster's own drainer or a deployment does.
func (c *controls) Migrate(allocID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.stop(c.inv.allocs[allocID], true, false)
}

// Cordon places or lifts a cordon by hand.
func (c *controls) Cordon(name string, cordoned bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.setCordon(c.inv.byName[name], cordoned, false)
}

// SetClusterDraining cordons a node, and sets whether the cluster's own drainer is draining it.
func (c *controls) SetClusterDraining(name string, draining bool) {
	c.editNode(name, func(n *node) {
		c.scheduler.setCordon(n, true, false)
		n.clusterDraining = draining
	})
}

// Kill takes a node down. Its allocs are lost, and replaced at once.
func (c *controls) Kill(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.inv.byName[name]
	n.down = true
	c.feed.publishNode(n)
	c.scheduler.loseAllocs(n)
}

// Boot restarts a node, whether or not it was down.
func (c *controls) Boot(name string) {
	c.editNode(name, func(n *node) { n.down, n.boots = false, n.boots+1 })
}

// Label gives a node this label, and no other.
func (c *controls) Label(name, key, value string) {
	c.editNode(name, func(n *node) { n.labels = map[string]string{key: value} })
}

// SetCondition gives a node this condition, and no other.
func (c *controls) SetCondition(name, condition, status string) {
	c.editNode(name, func(n *node) { n.conditions = []*ebbv1.Condition{{Type: condition, Status: status}} })
}

// JoinControlPlane makes a node part of the control plane.
func (c *controls) JoinControlPlane(name string) {
	c.editNode(name, func(n *node) { n.controlPlane = true })
}

// SetObstacles makes a node report these obstacles. The scheduler ignores them.
func (c *controls) SetObstacles(name string, obstacles ...string) {
	c.editNode(name, func(n *node) { n.obstacles = obstacles })
}

func (c *controls) editNode(name string, edit func(*node)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit(c.inv.byName[name])
	c.feed.publishNode(c.inv.byName[name])
}

// Delete removes a node from the cluster.
func (c *controls) Delete(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.inv.byName[name]
	n.down = true
	c.inv.nodes = slices.DeleteFunc(c.inv.nodes, func(other *node) bool { return other == n })
	delete(c.inv.byName, name)
	delete(c.inv.byID, n.id)
	c.feed.publish(driver.Report{DeletedNodes: []string{n.id}})
	c.scheduler.loseAllocs(n)
}

// Twin adds a node with the same name as another, as happens when a machine is reinstalled.
func (c *controls) Twin(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.inv.addNode(name + " again")
	n.name = name
	c.feed.publishNode(n)
}

// Marked returns the names of the nodes that have a steering mark.
func (c *controls) Marked() (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.inv.nodes {
		if n.steeringMark != "" {
			names = append(names, n.name)
		}
	}
	return names
}

// Witness registers f to be called for every change. f must not call the cluster.
func (c *controls) Witness(f func(Change)) { c.feed.witness = f }

// SignCordons makes the cluster record who places each cordon from now on.
func (c *controls) SignCordons() { c.scheduler.signsCordons = true }

// ActLikeNomad makes Mark cordon its node, and makes full reports declare that an uncordon restarts exiting allocs, and that rolls steer by cordons.
func (c *controls) ActLikeNomad() {
	c.likeNomad = true
	c.Declare(ebbv1.Feature_FEATURE_RESTART_ON_UNCORDON)
}

// Declare makes full reports declare another feature.
func (c *controls) Declare(feature ebbv1.Feature) { c.features = append(c.features, feature) }

// LimitNodes sets how many service allocs each node can hold from now on.
func (c *controls) LimitNodes(slots int) { c.scheduler.placer.slots = slots }

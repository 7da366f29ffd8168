package sim

import (
	"slices"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// What people and bad luck do to a cluster. Nodes and jobs go by name, and must exist.

// AddNodes adds nodes that take work.
func (c *Cluster) AddNodes(names ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		n := c.addNode(name)
		c.publishNode(n)
		c.open(n)
	}
}

// Run adds a job with a healthy copy on each node named, cordoned or not, and returns their ids.
// Unless set, its class is service, its count the number of copies, and its max_parallel 1.
func (c *Cluster) Run(spec Job, nodes ...string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if spec.Class == ebbv1.Class_CLASS_UNSPECIFIED {
		spec.Class = ebbv1.Class_CLASS_SERVICE
	}
	if spec.Count == 0 {
		spec.Count = len(nodes)
	}
	spec.MaxParallel = max(spec.MaxParallel, 1)
	j := c.addJob(spec)
	c.publish(driver.Report{Jobs: []*ebbv1.Job{j.record()}})
	var ids []string
	for _, name := range nodes {
		a := c.newAlloc(j, c.byName[name])
		j.pin(a)
		c.run(a)
		ids = append(ids, a.id)
	}
	return ids
}

// Edit changes a job, and sets back a count that a surge has raised. A new count starts or stops copies, and 0 stops the job.
func (c *Cluster) Edit(name string, edit func(*Job)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.jobNames[name]
	edit(&j.Job)
	j.raised, j.raisedBy, j.edits = 0, 0, j.edits+1
	c.rescale(j)
}

// Purge deletes a job and the records of its allocs at once, while they are still exiting.
func (c *Cluster) Purge(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.jobNames[name]
	r := driver.Report{DeletedJobs: []string{name}}
	for _, a := range slices.Clone(j.allocs) {
		a.purged, r.DeletedAllocs = true, append(r.DeletedAllocs, a.id)
		c.stop(a, false, false)
	}
	c.jobs = slices.DeleteFunc(c.jobs, func(other *job) bool { return other == j })
	delete(c.jobNames, name)
	c.publish(r)
}

// Hang keeps a job's new copies from ever starting, or ends that. The job itself does not change.
func (c *Cluster) Hang(name string, hangs bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.jobNames[name].hangs = hangs
}

// SetHealth makes an alloc healthy, unready or bad.
func (c *Cluster) SetHealth(allocID string, state ebbv1.AllocState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.allocs[allocID]
	a.running, a.serving = false, false
	c.setState(a, state, false)
}

// Misjudge makes an alloc bad, while it runs and serves as before. So it is with a verdict that is out of date.
func (c *Cluster) Misjudge(allocID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.allocs[allocID]
	a.running, a.serving = true, true
	c.setState(a, ebbv1.AllocState_ALLOC_STATE_BAD, false)
}

// Migrate stops an alloc and replaces it, as the cluster's own drainer or a deployment does.
func (c *Cluster) Migrate(allocID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop(c.allocs[allocID], true, false)
}

// Cordon places or lifts a cordon by hand.
func (c *Cluster) Cordon(name string, cordoned bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setCordon(c.byName[name], cordoned, false)
}

// SetClusterDraining shows a node as one that the cluster's own drainer has, or has done with.
func (c *Cluster) SetClusterDraining(name string, draining bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.byName[name]
	c.setCordon(n, true, false)
	n.clusterDraining = draining
	c.publishNode(n)
}

// Kill takes a node down. Its allocs are lost, and replaced at once.
func (c *Cluster) Kill(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.byName[name]
	n.down = true
	c.publishNode(n)
	c.lose(n)
}

// Boot starts a node afresh, whether or not it was down.
func (c *Cluster) Boot(name string) {
	c.editNode(name, func(n *node) { n.down, n.boots = false, n.boots+1 })
}

// Label gives a node this label, and no other.
func (c *Cluster) Label(name, key, value string) {
	c.editNode(name, func(n *node) { n.labels = map[string]string{key: value} })
}

// SetCondition gives a node this condition, and no other.
func (c *Cluster) SetCondition(name, condition, status string) {
	c.editNode(name, func(n *node) { n.conditions = []*ebbv1.Condition{{Type: condition, Status: status}} })
}

func (c *Cluster) editNode(name string, edit func(*node)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit(c.byName[name])
	c.publishNode(c.byName[name])
}

// Delete removes a node from the cluster.
func (c *Cluster) Delete(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.byName[name]
	n.down = true
	c.nodes = slices.DeleteFunc(c.nodes, func(other *node) bool { return other == n })
	delete(c.byName, name)
	delete(c.byID, n.id)
	c.publish(driver.Report{DeletedNodes: []string{n.id}})
	c.lose(n)
}

// Twin adds a node with the name of another, as a machine that has been set up afresh does.
func (c *Cluster) Twin(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.addNode(name + " again")
	n.name = name
	c.publishNode(n)
}

package sim

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func (c *Cluster) addNode(name string) *node {
	n := &node{id: uuid(name), name: name}
	c.nodes, c.byName[name], c.byID[n.id] = append(c.nodes, n), n, n
	return n
}

func (c *Cluster) addJob(spec Job) *job {
	j := &job{Job: spec}
	c.attachBudgets(j)
	c.jobs, c.jobNames[j.Name] = append(c.jobs, j), j
	return j
}

func (c *Cluster) insert(a *alloc) {
	a.node.allocs, a.job.allocs, c.allocs[a.id] = append(a.node.allocs, a), append(a.job.allocs, a), a
}

func (c *Cluster) newAlloc(j *job, n *node) *alloc {
	c.serial++
	a := &alloc{id: uuid(strconv.FormatInt(c.serial, 10)), name: fmt.Sprintf("%s[%d]", j.Name, len(j.allocs)), job: j, node: n, number: len(j.allocs)}
	if j.Class == ebbv1.Class_CLASS_SYSTEM {
		a.name = j.Name
	}
	c.insert(a)
	return a
}

// free is how many more copies of a job a node takes.
func (c *Cluster) free(n *node, j *job) int {
	free := math.MaxInt32
	if n.cordoned || n.down {
		return 0
	}
	if c.slots > 0 {
		free = c.slots
		for _, a := range n.allocs {
			if a.job.Class == ebbv1.Class_CLASS_SERVICE {
				free--
			}
		}
	}
	if j.OnePerNode && slices.ContainsFunc(n.allocs, func(a *alloc) bool { return a.job == j }) {
		return 0
	} else if j.OnePerNode {
		free = min(free, 1)
	}
	return max(free, 0)
}

// places is how many more copies of a job the cluster takes, up to enough.
func (c *Cluster) places(j *job, enough int) (places int) {
	for i := 0; i < len(c.nodes) && places < enough; i++ {
		places += c.free(c.nodes[(c.next+i)%len(c.nodes)], j)
	}
	return min(places, enough)
}

// pick is the next node in turn that takes a copy of the job, or nil.
func (c *Cluster) pick(j *job) *node {
	for range c.nodes {
		n := c.nodes[c.next%len(c.nodes)]
		c.next++
		if c.free(n, j) > 0 {
			return n
		}
	}
	return nil
}

// pickFor chooses the node and the number of a job's next copy, in place of old if there is one. The node is nil if there is no room.
func (c *Cluster) pickFor(j *job, old *alloc) (n *node, number int) {
	if j.PinnedBy != "" {
		return c.pickPinned(j, old)
	}
	n = c.pick(j)
	if old != nil && j.IgnoresCordon && !old.node.down {
		return old.node, old.number
	}
	if n == nil && old != nil {
		n = c.preemptFor(j)
	}
	if old != nil {
		return n, old.number
	}
	for n != nil && j.hasCopy(number) {
		number++
	}
	return n, number
}

// place makes a new copy, unready and not yet started, in place of old if there is one. It is nil if there is no room.
func (c *Cluster) place(j *job, old *alloc) *alloc {
	n, number := c.pickFor(j, old)
	if n == nil {
		j.unplaced++
		return nil
	}
	a := c.newAlloc(j, n)
	if a.number = number; old != nil {
		a.name, a.replaces = old.name, old.id
	}
	j.pin(a)
	c.setState(a, ebbv1.AllocState_ALLOC_STATE_UNREADY, false)
	return a
}

func (c *Cluster) start(a *alloc) {
	if a == nil {
		return
	}
	c.after(a.job.StartDelay, func() {
		switch {
		case a.state != ebbv1.AllocState_ALLOC_STATE_UNREADY || a.job.hangs:
		case a.job.FailsChecks:
			a.running = a.job.KeepsRunning
			c.setState(a, ebbv1.AllocState_ALLOC_STATE_BAD, false)
		default:
			c.run(a)
		}
	})
}

func (c *Cluster) run(a *alloc) {
	c.setState(a, ebbv1.AllocState_ALLOC_STATE_HEALTHY, false)
	if a.job.Class == ebbv1.Class_CLASS_BATCH && a.job.RunTime > 0 {
		c.after(a.job.RunTime, func() { c.exit(a) })
	}
}

func (c *Cluster) stop(a *alloc, replace, called bool) {
	if a.state == ebbv1.AllocState_ALLOC_STATE_STOPPING {
		return
	}
	c.setState(a, ebbv1.AllocState_ALLOC_STATE_STOPPING, called)
	if replace && a.job.Class == ebbv1.Class_CLASS_SERVICE && a.job.Count > 0 && !a.replaced() {
		a.successor = c.place(a.job, a)
	}
	c.after(a.job.StopDelay, func() { c.exit(a) })
}

func (c *Cluster) exit(a *alloc) {
	if c.allocs[a.id] != a {
		return
	}
	if n, volume := a.node, "volume of "+a.name; a.job.DetachDelay > 0 {
		n.detaching = append(n.detaching, volume)
		c.publishNode(n)
		c.after(a.job.DetachDelay, func() {
			n.detaching = slices.DeleteFunc(n.detaching, func(other string) bool { return other == volume })
			c.publishNode(n)
		})
	}
	if n := a.node; a.job.CopyDelay > 0 {
		n.copying = append(n.copying, a.name)
		c.after(a.job.CopyDelay, func() { n.copying = slices.DeleteFunc(n.copying, func(name string) bool { return name == a.name }) })
	}
	c.setState(a, ebbv1.AllocState_ALLOC_STATE_EXITED, false)
	c.start(a.successor)
	if c.slots > 0 || a.job.OnePerNode {
		for _, j := range c.jobs {
			c.placeWaiting(j)
		}
	}
}

// lose gives up the allocs of a node that has died.
func (c *Cluster) lose(n *node) {
	for _, a := range slices.Clone(n.allocs) {
		stopping := a.state == ebbv1.AllocState_ALLOC_STATE_STOPPING
		c.setState(a, ebbv1.AllocState_ALLOC_STATE_VANISHED, false)
		if stopping {
			c.start(a.successor)
		} else if a.job.Class == ebbv1.Class_CLASS_SERVICE && !a.replaced() {
			c.start(c.place(a.job, a))
		}
	}
}

// open gives a node that takes work again its system jobs, and whatever had found no room.
func (c *Cluster) open(n *node) {
	for _, j := range c.jobs {
		has := func(a *alloc) bool { return a.job == j && a.state != ebbv1.AllocState_ALLOC_STATE_STOPPING }
		if j.Class == ebbv1.Class_CLASS_SYSTEM && j.Count > 0 && !slices.ContainsFunc(n.allocs, has) {
			a := c.newAlloc(j, n)
			c.setState(a, ebbv1.AllocState_ALLOC_STATE_UNREADY, false)
			c.start(a)
		}
		c.placeWaiting(j)
	}
}

func (c *Cluster) placeWaiting(j *job) {
	unplaced := j.unplaced
	j.unplaced = 0
	for range unplaced {
		c.start(c.place(j, nil))
	}
}

func (c *Cluster) setCordon(n *node, cordoned, called bool) {
	if n.cordoned == cordoned {
		return
	}
	n.cordoned, n.signed, n.called = cordoned, cordoned && c.signs, called
	if c.witness != nil {
		c.witness(Change{At: c.now(), Node: n.name, Cordoned: cordoned, Called: called})
	}
	c.publishNode(n)
	if !cordoned && !n.down {
		c.open(n)
	}
}

package sim

import (
	"fmt"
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
	c.jobs, c.jobNames[j.Name] = append(c.jobs, j), j
	return j
}

func (c *Cluster) insert(a *alloc) {
	a.node.allocs, a.job.allocs, c.allocs[a.id] = append(a.node.allocs, a), append(a.job.allocs, a), a
}

func (c *Cluster) newAlloc(j *job, n *node) *alloc {
	c.serial++
	a := &alloc{id: uuid(strconv.FormatInt(c.serial, 10)), name: fmt.Sprintf("%s[%d]", j.Name, len(j.allocs)), job: j, node: n}
	if j.Class == ebbv1.Class_CLASS_SYSTEM {
		a.name = j.Name
	}
	c.insert(a)
	return a
}

// pick is the next node in turn that takes work, or nil.
func (c *Cluster) pick() *node {
	for range c.nodes {
		n := c.nodes[c.next%len(c.nodes)]
		c.next++
		if !n.cordoned && !n.down {
			return n
		}
	}
	return nil
}

// place makes a new copy, unready and not yet started, in place of old if there is one. It is nil if there is no room.
func (c *Cluster) place(j *job, old *alloc) *alloc {
	n := c.pick()
	if old != nil && j.IgnoresCordon && !old.node.down {
		n = old.node
	}
	if n == nil {
		j.unplaced++
		return nil
	}
	a := c.newAlloc(j, n)
	if old != nil {
		a.name, a.replaces = old.name, old.id
	}
	c.setState(a, ebbv1.AllocState_ALLOC_STATE_UNREADY, false)
	return a
}

func (c *Cluster) start(a *alloc) {
	if a == nil {
		return
	}
	c.after(a.job.StartDelay, func() {
		switch {
		case a.state != ebbv1.AllocState_ALLOC_STATE_UNREADY:
		case a.job.FailsChecks:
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
	if replace && a.job.Class == ebbv1.Class_CLASS_SERVICE && a.job.Count > 0 {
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
	c.setState(a, ebbv1.AllocState_ALLOC_STATE_EXITED, false)
	c.start(a.successor)
}

// lose gives up the allocs of a node that has died.
func (c *Cluster) lose(n *node) {
	for _, a := range slices.Clone(n.allocs) {
		stopping := a.state == ebbv1.AllocState_ALLOC_STATE_STOPPING
		c.setState(a, ebbv1.AllocState_ALLOC_STATE_VANISHED, false)
		if stopping {
			c.start(a.successor)
		} else if a.job.Class == ebbv1.Class_CLASS_SERVICE {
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
		unplaced := j.unplaced
		j.unplaced = 0
		for range unplaced {
			c.start(c.place(j, nil))
		}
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

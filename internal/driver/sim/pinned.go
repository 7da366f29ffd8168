package sim

// A copy of a pinned job belongs to the node on which a copy with its number first ran.

// pin notes the node of a copy of a pinned job.
func (j *job) pin(a *alloc) {
	if j.PinnedBy == "" {
		return
	}
	if j.homes == nil {
		j.homes = map[int]*node{}
	}
	j.homes[a.number] = a.node
}

// pickPinned chooses the node and the number of a pinned job's next copy, in place of old if there is one.
// The node is nil if no missing copy can run now.
func (c *Cluster) pickPinned(j *job, old *alloc) (*node, int) {
	takes := func(n *node) bool { return !n.down && (!n.cordoned || j.IgnoresCordon) }
	if old != nil {
		if !takes(old.node) {
			return nil, 0
		}
		return old.node, old.number
	}
	for number := range j.Count + j.raised {
		switch home := j.homes[number]; {
		case j.hasCopy(number):
		case home == nil:
			return c.pick(j), number
		case takes(home):
			return home, number
		}
	}
	return nil, 0
}

package status

// largeFleet is the number of nodes above which the overviews of one second share their costly parts.
const largeFleet = 1000

// sharedParts has the parts of an overview that look at every node, so that more viewers cost the coordinator little more.
type sharedParts struct {
	second int64
	// zones is nil, and warnings is not valid, until an overview has needed them.
	zones    map[string]map[NodeState]int
	warnings []string
	rolls    map[rollView]Request
}

type rollView struct {
	id    string
	limit int
}

// renewShared forgets the parts that this overview may not use.
func (rp *Reporter) renewShared() {
	if rp.shared.rolls == nil || rp.shared.second != rp.Now.Unix() || len(rp.Mirror.NodeIDs()) <= largeFleet {
		rp.shared = sharedParts{second: rp.Now.Unix(), rolls: map[rollView]Request{}}
	}
}

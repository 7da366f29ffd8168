package sim

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Fleet is a cluster of generated services on the real clock. It has no storage of its own, so it
// restores its state from the mirror when a bridge starts or takes over.
type Fleet struct {
	*Cluster
	size, allocsPerNode int
	startDelay          time.Duration
	focus               *driver.Focus
	// kept has the jobs that the mirror has to keep, since they may have changed. It is nil if that is all of them.
	kept map[*job]bool
}

var _ interface {
	driver.Resumer
	driver.Focuser
} = (*Fleet)(nil)

// NewFleet returns a fleet of this size. If Resume finds a stored mirror, the fleet takes its contents from that instead.
func NewFleet(nodes, allocsPerNode int, startDelay time.Duration) *Fleet {
	return &Fleet{Cluster: New(time.Now), size: nodes, allocsPerNode: allocsPerNode, startDelay: startDelay}
}

// Resume implements driver.Resumer.
func (f *Fleet) Resume(kind string, stored *state.Mirror) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.scheduler.reset()
	f.kept = map[*job]bool{}
	if kind != "sim" {
		for i := range f.size {
			f.inv.addNode(nodeName(i)).labels = zones[i%len(zones)]
		}
		f.populate()
		return
	}
	f.load(stored)
	if perNode, partial := generatedPerNode(stored); partial {
		for _, j := range f.inv.jobs {
			f.kept[j] = true
		}
		f.size, f.allocsPerNode = len(f.inv.nodes), perNode
		f.populate()
	} else {
		f.kept = nil
	}
	if n := f.scheduler.placer.pick(&job{}); n != nil {
		f.scheduler.fillNode(n)
	}
}

// ListNodes implements driver.Lister. It returns the nodes that a new fleet has.
func (f *Fleet) ListNodes(context.Context) (nodes []*ebbv1.Node, _ error) {
	for i := range f.size {
		nodes = append(nodes, &ebbv1.Node{Id: uuid(nodeName(i)), Name: nodeName(i), Labels: zones[i%len(zones)]})
	}
	return nodes, nil
}

func nodeName(index int) string {
	return "node-" + strconv.Itoa(index+1)
}

func (f *Fleet) job(name string, class ebbv1.Class, count int) *job {
	j := f.inv.addJob(Job{Name: name, Class: class, Count: count, MaxParallel: 1, StartDelay: f.startDelay, StopDelay: f.startDelay / 4})
	f.scheduler.budgets.attach(j)
	return j
}

var zones = []map[string]string{{"zone": "a", "pool": "default"}, {"zone": "b", "pool": "default"}, {"zone": "c", "pool": "default"}}

// populate gives each node one system alloc, if allocsPerNode is over 1. It fills the rest
// with services of three copies: two on one node, and one on the next. It leaves alone what was loaded from the mirror.
func (f *Fleet) populate() {
	const copies, shipperName = 3, "log-shipper"
	names := []string{"web", "api", "cache", "search", "queue", "auth", "mail", "billing"}
	add := func(j *job, n *node) { f.inv.newAlloc(j, n).state = ebbv1.AllocState_ALLOC_STATE_HEALTHY }
	nodes := make([]*node, f.size)
	for i := range nodes {
		nodes[i] = f.inv.byName[nodeName(i)]
	}
	total := f.size * f.allocsPerNode
	f.inv.reserve(total/copies, total)
	if f.allocsPerNode > 1 {
		total -= f.size
		shipper := f.inv.jobNames[shipperName]
		if shipper == nil {
			shipper = f.job(shipperName, ebbv1.Class_CLASS_SYSTEM, 1)
		}
		for _, n := range nodes {
			if !n.cordoned && !slices.ContainsFunc(n.allocs, func(a *alloc) bool { return a.job == shipper }) {
				add(shipper, n)
			}
		}
	}
	for i := 0; i*copies < total; i++ {
		name := names[i%len(names)]
		if i >= len(names) {
			name += "-" + strconv.Itoa(i/len(names)+1)
		}
		if f.inv.jobNames[name] != nil {
			continue
		}
		j := f.job(name, ebbv1.Class_CLASS_SERVICE, min(copies, total-i*copies))
		for k := range j.Count {
			slot := i*copies + k
			if slot < total-total%(2*f.size) {
				slot /= 2
			}
			add(j, nodes[slot%f.size])
		}
	}
}

func (f *Fleet) load(stored *state.Mirror) {
	for record := range stored.Nodes() {
		n := f.inv.addNode(record.Name)
		n.cordoned, n.labels, n.steeringMark = record.Cordoned, record.Labels, record.SteeringMark
		n.boots, _ = strconv.Atoi(record.BootId)
	}
	for record := range stored.Jobs() {
		j := f.job(record.Id, record.Class, int(record.Count))
		if j.Class == ebbv1.Class_CLASS_SERVICE {
			j.unplaced = j.Count
		}
	}
	for record := range stored.Allocs() {
		if record.State == ebbv1.AllocState_ALLOC_STATE_VANISHED {
			continue
		}
		a := &alloc{
			id: record.Id, name: record.Name, replaces: record.Replaces, state: record.State, since: record.Since.AsTime(),
			job: f.inv.jobNames[record.JobId], node: f.inv.byID[record.NodeId],
		}
		f.inv.insert(a)
		if a.state == ebbv1.AllocState_ALLOC_STATE_STOPPING {
			f.scheduler.timers.after(a.job.StopDelay, func() { f.scheduler.exit(a) })
			continue
		}
		a.job.unplaced = max(a.job.unplaced-1, 0)
		if a.state == ebbv1.AllocState_ALLOC_STATE_UNREADY {
			f.scheduler.start(a)
		}
	}
}

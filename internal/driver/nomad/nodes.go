package nomad

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// node holds the fields that ebb reads from a node, or from its stub in a list.
type node struct {
	ID, Name, Status, SchedulingEligibility string
	ModifyIndex                             uint64
	Drain                                   bool
	DrainStrategy                           *struct{}
	LastDrain                               struct {
		Meta      map[string]string
		StartedAt time.Time
	}
	NodePool, NodeClass, Datacenter string
	Drivers                         map[string]struct {
		Detected, Healthy bool
		UpdateTime        time.Time
	}
	// Address is only in a stub, and the rest are not in one.
	Address, HTTPAddr                string
	Attributes, Meta                 map[string]string
	NodeResources, ReservedResources nodeResources
}

type nodeResources struct {
	CPU    struct{ CPUShares uint32 }
	Memory struct{ MemoryMB uint32 }
}

// resources returns what a node offers to allocs, or nil if that is unknown.
func (n *node) resources() *ebbv1.Resources {
	all, reserved := n.NodeResources, n.ReservedResources
	if all.Memory.MemoryMB == 0 {
		return nil
	}
	return &ebbv1.Resources{
		Cpu: all.CPU.CPUShares - min(reserved.CPU.CPUShares, all.CPU.CPUShares), MemoryMib: all.Memory.MemoryMB - min(reserved.Memory.MemoryMB, all.Memory.MemoryMB),
	}
}

// providerAttributes is where Nomad's fingerprinters put a machine's id.
var providerAttributes = []string{
	"unique.platform.aws.instance-id", "unique.platform.gce.id", "unique.platform.azure.id", "unique.platform.digitalocean.id",
}

func (n *node) draining() bool { return n.Drain || n.DrainStrategy != nil }

func (n *node) record() *ebbv1.Node {
	record := &ebbv1.Node{
		Id: n.ID, Name: n.Name, Version: strconv.FormatUint(n.ModifyIndex, 10), Labels: n.labels(), Conditions: n.conditions(),
		Unready: n.Status == api.NodeStatusInit, BootId: n.bootID(), Hostname: words.Clip(n.Attributes["unique.hostname"], limits.MaxIDBytes),
		// A node is initializing for a moment when its agent restarts, and its tasks run on.
		Down:     n.Status == api.NodeStatusDown || n.Status == api.NodeStatusDisconnected,
		Cordoned: n.SchedulingEligibility != api.NodeSchedulingEligible,
		// The Nomad drain that ebb starts in Mark does not count.
		ClusterDraining: n.draining() && n.LastDrain.Meta[drainKey] == "",
	}
	record.Address, _, _ = net.SplitHostPort(n.HTTPAddr)
	record.Resources, record.TagStatus = n.resources(), tagStatusOf(n.Meta)
	for _, name := range slices.Sorted(maps.Keys(n.Drivers)) {
		if !n.Drivers[name].Healthy {
			record.Obstacles = append(record.Obstacles, "the unhealthy task driver "+name)
		}
	}
	if id := n.LastDrain.Meta[drainKey]; id != "" {
		record.MarkedDrainId, record.MarkedAt = id, timestamppb.New(n.LastDrain.StartedAt)
	}
	for _, attribute := range providerAttributes {
		if id := n.Attributes[attribute]; id != "" {
			record.ProviderId = id
		}
	}
	return record
}

// bootID derives a boot id, which Nomad lacks: a node that restarts quickly stays ready throughout. An agent sets the
// UpdateTime of every task driver when it starts, so the oldest of those is its start time.
// A restart of the agent alone therefore counts as a reboot, and so does a change in the state of all of the node's task drivers.
func (n *node) bootID() string {
	var oldest time.Time
	for _, driver := range n.Drivers {
		if oldest.IsZero() || driver.UpdateTime.Before(oldest) {
			oldest = driver.UpdateTime
		}
	}
	if oldest.IsZero() {
		return ""
	}
	return oldest.UTC().Format(time.RFC3339Nano)
}

// sameBoot treats start times under a second apart as equal. When the oldest task driver changes state, the oldest time moves slightly.
func sameBoot(a, b string) bool {
	at, errA := time.Parse(time.RFC3339Nano, a)
	bt, errB := time.Parse(time.RFC3339Nano, b)
	return errA == nil && errB == nil && at.Sub(bt).Abs() < time.Second
}

// labels lists each meta key as both "key" and "meta.key", because the pool, class or datacenter may overwrite the first form.
func (n *node) labels() map[string]string {
	labels := map[string]string{}
	for key, value := range n.Meta {
		// Every node has the keys of Consul Connect, and they say nothing about it.
		if !strings.HasPrefix(key, "connect.") && key != resultKey && key != statusKey {
			labels[key], labels["meta."+key] = value, value
		}
	}
	maps.Copy(labels, map[string]string{"pool": n.NodePool, "class": n.NodeClass, "datacenter": n.Datacenter})
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return labels
}

const (
	// conditionPrefix marks a meta key as a node condition. The key's value is the condition's status.
	conditionPrefix = "ebb.condition."
	driverUnhealthy = "DriverUnhealthy"
)

// conditions returns the node's conditions without timestamps, which Nomad lacks. The bridge adds them.
func (n *node) conditions() (conditions []*ebbv1.Condition) {
	statuses := map[string]string{}
	for name, driver := range n.Drivers {
		if driver.Detected && !driver.Healthy {
			statuses[driverUnhealthy], statuses[driverUnhealthy+"."+name] = "True", "True"
		}
	}
	for key, value := range n.Meta {
		if name, ok := strings.CutPrefix(key, conditionPrefix); ok {
			statuses[name] = strings.TrimSpace(value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(statuses)) {
		conditions = append(conditions, &ebbv1.Condition{Type: name, Status: statuses[name]})
	}
	return conditions
}

// knownNodes caches the nodes that have been read individually. The list of nodes has no meta, and reading a large
// cluster node by node takes minutes at the default rate, so the cache outlasts a watch.
type knownNodes struct {
	mu    sync.Mutex
	nodes map[string]*ebbv1.Node
}

func (k *knownNodes) get(id string) *ebbv1.Node {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.nodes[id]
}

// aloneHasName reports whether a node has a name, and no other node has it too.
func (k *knownNodes) aloneHasName(id, name string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.nodes[id].GetName() != name {
		return false
	}
	for otherID, other := range k.nodes {
		if otherID != id && other.Name == name {
			return false
		}
	}
	return true
}

func (k *knownNodes) put(node *ebbv1.Node) *ebbv1.Node {
	k.mu.Lock()
	defer k.mu.Unlock()
	if old := k.nodes[node.Id].GetBootId(); sameBoot(old, node.BootId) {
		node.BootId = old
	}
	k.nodes[node.Id] = node
	return node
}

func (k *knownNodes) keep(ids map[string]bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.nodes, func(id string, _ *ebbv1.Node) bool { return !ids[id] })
}

// adopt caches a node from the mirror, unless a later version is already cached.
func (k *knownNodes) adopt(stored *ebbv1.Node) {
	index := func(n *ebbv1.Node) uint64 {
		i, _ := strconv.ParseUint(n.GetVersion(), 10, 64)
		return i
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if index(stored) >= index(k.nodes[stored.Id]) {
		k.nodes[stored.Id] = stored
	}
}

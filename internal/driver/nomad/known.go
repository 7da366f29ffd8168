package nomad

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// knownNodes has the nodes that have been read in full. The list of nodes has no meta, and
// at the usual rate a large cluster takes minutes to read one by one, so they outlast a watch.
type knownNodes struct {
	mu    sync.Mutex
	nodes map[string]*ebbv1.Node
}

func (k *knownNodes) get(id string) *ebbv1.Node {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.nodes[id]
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

func (k *knownNodes) keep(ids state.IDs) {
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.nodes, func(id string, _ *ebbv1.Node) bool { return !ids.Has(id) })
}

// adopt takes a stored node as it is, unless a later version has been read.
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

// Resume implements cluster.Resumer. What a standby read at its start may be days older than the mirror.
func (d *Driver) Resume(_ string, stored *state.Mirror) {
	for node := range stored.Nodes() {
		d.known.adopt(node)
	}
}

// Find implements cluster.Finder.
func (d *Driver) Find(ctx context.Context, name string) (*ebbv1.Node, error) {
	var nodes []*node
	if _, err := d.get(ctx, "/v1/nodes", &nodes, api.QueryOptions{Filter: fmt.Sprintf("ID == %[1]q or Name == %[1]q", name)}); err != nil {
		return nil, err
	}
	if len(nodes) != 1 {
		return nil, fmt.Errorf("%d nodes have the name or id %s", len(nodes), name)
	}
	return &ebbv1.Node{Id: nodes[0].ID, Name: nodes[0].Name}, nil
}

// LocalNode is the id of the node whose agent the driver talks to.
func (d *Driver) LocalNode(ctx context.Context) (string, error) {
	var self struct {
		Stats struct {
			Client struct {
				NodeID string `json:"node_id"`
			}
		}
	}
	if _, err := d.get(ctx, "/v1/agent/self", &self, api.QueryOptions{}); err != nil {
		return "", err
	}
	if self.Stats.Client.NodeID == "" {
		return "", errors.New("the agent at " + d.address + " is not a client")
	}
	return self.Stats.Client.NodeID, nil
}

// Package nomad drives a Nomad cluster for the bridge. Nomad's types stay in this package.
package nomad

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/state"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// Driver is a Nomad cluster.
type Driver struct {
	*capacityChecker
	*scaler
	recorder
	tagFilter
	client *client
	tokens tokenChecker
	known  *knownNodes
	// focus is for the next watch.
	focus atomic.Pointer[driver.Focus]
}

// The bridge finds these interfaces by type assertion, so only this check notices a missing method.
var _ interface {
	driver.Resumer
	driver.Finder
	driver.Focuser
} = (*Driver)(nil)

// FromEnv returns the cluster that Nomad's environment variables describe.
func FromEnv(limiter *rate.Limiter) (*Driver, error) {
	config := api.DefaultConfig()
	// Every namespace is watched, whichever one the operator's shell is set to.
	config.Namespace = ""
	u, err := url.Parse(config.Address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "unix" {
		return nil, errors.New("NOMAD_ADDR must be a URL, such as http://127.0.0.1:4646")
	}
	u.User = nil
	nomad, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	c := &client{api: nomad, address: strings.TrimSuffix(u.String(), "/"), region: config.Region, limiter: limiter}
	c.version.Store(oldestSupported)
	c.secret.file = os.Getenv(tokenFileVariable)
	c.secret.token.Store(&config.SecretID)
	_, err = c.secret.read()
	known := &knownNodes{nodes: map[string]*ebbv1.Node{}}
	capacity := &capacityChecker{client: c, known: known, reservations: reservations{open: map[string]*reservation{}}}
	return &Driver{capacityChecker: capacity, scaler: &scaler{c, capacity}, recorder: recorder{c}, client: c, tokens: tokenChecker{c}, known: known}, err
}

// Address implements driver.Driver.
func (d *Driver) Address() string { return d.client.address }

// Resume implements driver.Resumer. The nodes that a standby cached when it started may be days older than the mirror.
func (d *Driver) Resume(_ string, stored *state.Mirror) {
	for node := range stored.Nodes() {
		d.known.adopt(node)
	}
}

// Find implements driver.Finder.
func (d *Driver) Find(ctx context.Context, name string) (*ebbv1.Node, error) {
	var nodes []*node
	if _, err := d.client.get(ctx, "/v1/nodes", &nodes, api.QueryOptions{Filter: fmt.Sprintf("ID == %[1]q or Name == %[1]q", name)}); err != nil {
		return nil, err
	}
	if len(nodes) != 1 {
		return nil, fmt.Errorf("%d nodes have the name or id %s", len(nodes), name)
	}
	return &ebbv1.Node{Id: nodes[0].ID, Name: nodes[0].Name}, nil
}

// ListNodes implements driver.Lister.
func (d *Driver) ListNodes(ctx context.Context) (nodes []*ebbv1.Node, err error) {
	var stubs []*node
	_, err = d.client.get(ctx, "/v1/nodes", &stubs, api.QueryOptions{})
	for _, n := range stubs {
		nodes = append(nodes, &ebbv1.Node{Id: n.ID, Name: n.Name, Labels: n.labels()})
	}
	return nodes, err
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
	if err := d.client.read(ctx, "/v1/agent/self", &self); err != nil {
		return "", err
	}
	if self.Stats.Client.NodeID == "" {
		return "", errors.New("the agent at " + d.client.address + " is not a client")
	}
	return self.Stats.Client.NodeID, nil
}

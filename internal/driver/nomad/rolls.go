package nomad

import (
	"context"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var (
	_ driver.WorkChecker = (*Driver)(nil)
	_ driver.BootReader  = (*Driver)(nil)
)

// HasUnplacedWork implements driver.WorkChecker. Nomad keeps a blocked evaluation for each job that it could not place in full.
func (d *Driver) HasUnplacedWork(ctx context.Context) (bool, error) {
	var blocked []struct{ ID string }
	_, err := d.client.get(ctx, "/v1/evaluations", &blocked, api.QueryOptions{
		Namespace: api.AllNamespacesNamespace, PerPage: 1, Params: map[string]string{"status": api.EvalStatusBlocked},
	})
	return len(blocked) > 0, err
}

// BootID implements driver.BootReader. The servers show a node as ready for a while after its agent has stopped, so the agent itself
// has to answer first. Otherwise a restart of the agent that is under way would later be taken for the reboot.
func (d *Driver) BootID(ctx context.Context, target *ebbv1.Node) (string, error) {
	if _, err := d.client.get(ctx, "/v1/client/stats", &struct{}{}, api.QueryOptions{Params: map[string]string{"node_id": target.Id}}); err != nil {
		return "", fmt.Errorf("the node's agent does not answer: %w", err)
	}
	n, err := d.client.node(ctx, target.Id, 0)
	if err != nil || sameBoot(target.BootId, n.bootID()) {
		return target.BootId, err
	}
	return n.bootID(), nil
}

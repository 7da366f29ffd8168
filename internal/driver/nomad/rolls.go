package nomad

import (
	"cmp"
	"context"
	"errors"
	"time"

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
		// Nomad answers "not found" for a node to which it has no connection.
		return "", cmp.Or(ignoreNotFound(err), errors.New("the node's agent does not answer"))
	}
	n, err := d.client.node(ctx, target.Id, 0)
	switch {
	case err != nil:
		return "", err
	case sameBoot(n.bootID(), time.Now().UTC().Format(time.RFC3339Nano)):
		return "", errors.New("the node's agent has only just started, so its next start would look the same")
	case sameBoot(target.BootId, n.bootID()):
		return target.BootId, nil
	default:
		return n.bootID(), nil
	}
}

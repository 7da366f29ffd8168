package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/service"
	"github.com/ebb/ebb/internal/store/streams"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// A command that is meant for a kubeconfig's context uses the ebb of another process only if that ebb drives the context's cluster. The two may
// reach one cluster at different addresses, so the command compares the UIDs of nodes.

// contextTimeout bounds the reading of the nodes from the context's cluster.
const contextTimeout = 10 * time.Second

// onlyInContext returns work with that check before it.
func (t *target) onlyInContext(cmd *cobra.Command, work func(context.Context, *connection) error) (func(context.Context, *connection) error, error) {
	cluster, err := (&clusterFlags{kind: "kubernetes", apiRate: defaultAPIRate, kubernetes: t.kubernetes}).open()
	if err != nil {
		return nil, t.cannotCompare(err)
	}
	drv := driver.Link(cluster).Driver()
	return func(ctx context.Context, c *connection) error {
		sample, err := c.sampleNodes(ctx)
		if err != nil {
			return err
		}
		same, err := hasAnyOf(ctx, drv.(driver.Finder), sample)
		switch {
		case ctx.Err() != nil:
			return gaveUp(ctx, "reading the cluster of "+t.contextWords())
		case err != nil:
			return t.cannotCompare(err)
		case same:
			return work(ctx, c)
		}
		remedy := t.withoutDeployed(cmd)
		if c.clustered {
			remedy = "For the cluster of this context, give another --data"
		}
		return exitf(exitUsage, "nothing was changed: %s is the cluster at %s, and the ebb at %s drives another%s, whose node %s has the id %s. "+
			"To use that ebb, choose its cluster with --context. %s",
			t.contextWords(), drv.Address(), service.Address(c.nc), c.clusterAddress(ctx), sample[0].Name, sample[0].Id, remedy)
	}, nil
}

// sampleNodes returns at least one of the nodes that ebb knows. It waits for an ebb that has yet to read its cluster.
func (c *connection) sampleNodes(ctx context.Context) ([]*ebbv1.NodeRef, error) {
	for start := time.Now(); ; {
		reply, err := c.ebb.Status(ctx, &ebbv1.StatusQuery{Identify: true, AnswerOnly: true})
		switch {
		case err != nil:
			return nil, usageError(err)
		case len(reply.SampleNodes) > 0:
			return reply.SampleNodes, nil
		case reply.Format == 0:
			return nil, tooOld("cannot say which cluster it drives, so only plain ebb without --context and --kubeconfig can use it")
		case reply.MirrorProblem == "":
			return nil, exitf(exitUsage, "nothing was changed: the ebb at %s knows of no node, so its cluster cannot be recognised. %s", service.Address(c.nc), plainEbb)
		}
		problem := "ebb has not read its cluster: " + reply.MirrorProblem
		if time.Since(start) >= quietTime {
			c.wait(problem)
		}
		if !retry.Sleep(ctx, pollInterval) {
			return nil, gaveUp(ctx, problem)
		}
	}
}

// hasAnyOf reports whether a cluster has any of the nodes under the same id.
func hasAnyOf(ctx context.Context, cluster driver.Finder, nodes []*ebbv1.NodeRef) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, contextTimeout)
	defer cancel()
	var problem error
	for _, node := range nodes {
		if found, err := cluster.Find(ctx, node.Name); err == nil && found.Id == node.Id {
			return true, nil
		} else if !apierrors.IsNotFound(err) {
			problem = cmp.Or(problem, err)
		}
	}
	return false, problem
}

// clusterAddress returns where the bridge reaches its cluster, as part of a sentence. It returns "" if no bridge leads.
func (c *connection) clusterAddress(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, c.search.callTimeout())
	defer cancel()
	if address := streams.UnreadyReason(ctx, c.nc, streams.ClusterNote); address != "" {
		return ", at " + address
	}
	return ""
}

const plainEbb = "Plain ebb, without kubectl, --context and --kubeconfig, talks to the deployed ebb whichever cluster it drives"

func (t *target) cannotCompare(cause error) error {
	return exitf(exitUsage, "nothing was changed: cannot tell whether the deployed ebb drives the cluster of %s: %v. %s", t.contextWords(), cause, plainEbb)
}

func (t *target) contextWords() string {
	if t.kubernetes.Context == "" {
		return "the current context"
	}
	return fmt.Sprintf("the context %q", t.kubernetes.Context)
}

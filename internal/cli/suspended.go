package cli

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// prepareLocally gets an ebb that lives in this process ready for a request. Nothing is stored until the cluster
// answers: a request left behind by a command that seemed to do nothing would drain its nodes on some later run.
func (c *client) prepareLocally(ctx context.Context, r *ebbv1.DrainRequest) error {
	if c.kind == "" {
		return nil
	}
	if err := c.runLocally(ctx, bridgeProcess, coordinatorProcess); err != nil {
		return err
	}
	if err := c.awaitCluster(ctx); err != nil {
		return err
	}
	suspended, err := c.status(ctx, &ebbv1.StatusQuery{OpenOnly: true})
	if err != nil || len(suspended.Drains) == 0 {
		return err
	}
	named, err := c.nodesOf(ctx, r)
	if err != nil {
		return err
	}
	for _, d := range suspended.Drains {
		overdue := d.Deadline != nil && time.Now().After(d.Deadline.AsTime())
		switch {
		case named.Has(d.Node.Id):
			if risks := rules.UnconfirmedRisks(d.Risks, r); len(risks) > 0 {
				return exitf(exitUsage, "the suspended drain of %s has %s; give that again, or cancel the drain first", d.Node.Name, explain.FlagName(risks[0]))
			}
		case overdue && d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE:
			return exitf(exitUsage, "the suspended drain of %s is past its deadline, and this command would force it; cancel it first, or name it too", d.Node.Name)
		default:
			c.note("warning: the unfinished drain of %s also goes on while this command runs (%s)", d.Node.Name, deadlineWords(d, time.Now()))
		}
	}
	return nil
}

// repeatedFlags is what a way out has to give again, since it resumes a suspended drain.
func repeatedFlags(way *ebbv1.WayOut, risks []string) (flags string) {
	if way.Flags == "" {
		return ""
	}
	for _, risk := range rules.UnconfirmedRisks(risks, &ebbv1.DrainRequest{Now: way.Flags == "--now"}) {
		if flag := explain.FlagName(risk); !strings.Contains(way.Flags, flag) {
			flags += " " + flag
		}
	}
	return flags
}

// nodesOf is the nodes that a request names or selects. A name that fits none is left for the coordinator to reject.
func (c *client) nodesOf(ctx context.Context, r *ebbv1.DrainRequest) (state.IDs, error) {
	view, err := c.readNodes(ctx)
	if err != nil {
		return nil, err
	}
	ids := state.IDs{}
	for _, name := range r.Nodes {
		if node, err := view.Resolve(name); err == nil {
			ids.Add(node.Id)
		}
	}
	if len(r.Nodes) > 0 {
		return ids, nil
	}
	selector, err := state.ParseSelector(r.Selector)
	if err != nil {
		return nil, err
	}
	for _, id := range view.NodeIDs() {
		if selector.Matches(labels.Set(view.Node(id).Labels)) {
			ids.Add(id)
		}
	}
	return ids, nil
}

// readNodes reads the mirror's nodes once, since status does not have their labels.
func (c *client) readNodes(ctx context.Context) (*state.Mirror, error) {
	js, err := jetstream.New(c.nc)
	if err != nil {
		return nil, err
	}
	following, stop := context.WithCancel(ctx)
	defer stop()
	updates, ended := make(chan state.MirrorUpdate), make(chan error, 1)
	c.helpers.Go(func() { ended <- store.FollowMirror(following, js, wire.MirrorNodes, updates) })
	select {
	case u := <-updates:
		view := state.NewMirror()
		view.Apply(u, time.Now(), func(string, string) {})
		return view, nil
	case err := <-ended:
		if ctx.Err() != nil {
			err = gaveUp(ctx, "reading the cluster")
		}
		return nil, err
	}
}

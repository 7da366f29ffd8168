package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// choose is the nodes of a request, in the order in which they are to start.
func (c *Coordinator) choose(r *ebbv1.DrainRequest, answer *ebbv1.Accepted) (nodes []*ebbv1.Node, err error) {
	if len(r.Nodes) > 0 {
		nodes, err = c.resolve(r.Nodes)
	} else {
		nodes, err = c.selected(r.Selector, answer)
	}
	err = cmp.Or(err, checkZones(nodes, r.OneAtATimeBy), c.checkWindows(r, nodes))
	if err == nil && r.CordonFirst && len(nodes) > 1 && len(nodes) == len(c.Mirror.NodeIDs()) {
		err = errors.New("to cordon first would cordon every node, and leave allocs nowhere to go")
	}
	// If an earlier term got part of the way, it is too late to reject.
	if err != nil {
		begun := c.begunFor(answer.RequestId)
		if len(begun) == 0 {
			return nil, err
		}
		answer.Warnings = append(answer.Warnings, err.Error())
		for _, d := range begun {
			if c.Mirror.Node(d.Node.Id) == nil {
				nodes = append(nodes, &ebbv1.Node{Id: d.Node.Id, Name: d.Node.Name, ProviderId: d.Node.ProviderId})
			}
		}
	}
	return slices.Concat(state.GroupBy(nodes, func(node *ebbv1.Node) string { return node.Labels[r.OneAtATimeBy] })...), nil
}

// begunFor is the open drains that list a request which has no answer yet.
func (c *Coordinator) begunFor(requestID string) []*ebbv1.Drain {
	if c.State.Schedule(state.ScheduleOf(requestID)) == nil {
		return nil
	}
	return slices.DeleteFunc(c.State.Drains(), func(d *ebbv1.Drain) bool { return !state.Open(d) || !state.HasRequest(d.Requests, requestID) })
}

func (c *Coordinator) selected(text string, answer *ebbv1.Accepted) (nodes []*ebbv1.Node, err error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, err
	}
	var down []string
	for _, id := range c.Mirror.NodeIDs() {
		switch node := c.Mirror.Node(id); {
		case !selector.Matches(labels.Set(node.Labels)):
		case node.Down:
			down = append(down, node.Name)
		default:
			nodes = append(nodes, node)
		}
	}
	if len(down) > 0 {
		slices.Sort(down)
		answer.Warnings = append(answer.Warnings, "left out, being down: "+words.List(down))
	}
	slices.SortStableFunc(nodes, func(a, b *ebbv1.Node) int { return cmp.Compare(a.Name, b.Name) })
	switch {
	case len(nodes) == 0:
		return nil, fmt.Errorf("no node that is up matches the selector %q", text)
	case len(nodes) > rules.MaxNodes:
		return nil, fmt.Errorf("the selector matches %d nodes, and the limit is %d", len(nodes), rules.MaxNodes)
	default:
		return nodes, nil
	}
}

func checkZones(nodes []*ebbv1.Node, label string) error {
	var lacking []string
	for _, node := range nodes {
		if _, has := node.Labels[label]; !has && label != "" {
			lacking = append(lacking, node.Name)
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("the label %q, to go one at a time by, is missing from %s", label, words.List(lacking))
	}
	return nil
}

func (c *Coordinator) checkWindows(r *ebbv1.DrainRequest, nodes []*ebbv1.Node) error {
	toStart := slices.ContainsFunc(nodes, func(node *ebbv1.Node) bool { return !state.Started(c.State.Drain(node.Id)) })
	allowed, what := cmp.Or(r.Deadline, durationpb.New(rules.DefaultDeadline)), "a deadline of "
	if what += words.Duration(allowed.AsDuration()); r.NoDeadline {
		allowed, what = nil, "a drain with no deadline"
	}
	if r.Now || rules.IsShutdown(r) || !toStart || !c.State.Policy.Opening(c.Now, allowed).IsZero() {
		return nil
	}
	return fmt.Errorf("no window of the policy is long enough for %s", what)
}

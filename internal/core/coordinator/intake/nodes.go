package intake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// choose returns the nodes of a request, in the order in which they are to start.
func (h *Handler) choose(r *ebbv1.DrainRequest, answer *ebbv1.Accepted) ([]*ebbv1.Node, error) {
	nodes, err := h.find(r, answer)
	err = cmp.Or(err, checkZones(nodes, r.OneAtATimeBy), h.checkWindows(r, nodes))
	if err == nil && r.CordonFirst && len(nodes) > 1 && len(nodes) == len(h.Mirror.NodeIDs()) {
		err = fmt.Errorf("%s would cordon every node, and leave %ss nowhere to go", explain.FieldAndFlag("cordon_first"), h.AllocWord())
	}
	// If an earlier leader has already created some of the drains, it is too late to reject the request.
	if err != nil {
		begun := h.drainsWithoutAnswer(answer.RequestId)
		if len(begun) == 0 {
			return nil, err
		}
		answer.Warnings = append(answer.Warnings, err.Error())
		for _, d := range begun {
			if h.Mirror.Node(d.Node.Id) == nil {
				nodes = append(nodes, &ebbv1.Node{Id: d.Node.Id, Name: d.Node.Name, ProviderId: d.Node.ProviderId})
			}
		}
	}
	return slices.Concat(state.GroupBy(nodes, func(node *ebbv1.Node) string { return node.Labels[r.OneAtATimeBy] })...), nil
}

// find returns the nodes that a request names or selects.
func (h *Handler) find(r *ebbv1.DrainRequest, answer *ebbv1.Accepted) ([]*ebbv1.Node, error) {
	if len(r.Nodes) > 0 {
		return h.resolve(r.Nodes)
	}
	return h.selected(r.Selector, answer)
}

// drainsWithoutAnswer returns the open drains that list a request which has no answer yet.
func (h *Handler) drainsWithoutAnswer(requestID string) []*ebbv1.Drain {
	if h.State.Schedule(state.ScheduleOf(requestID)) == nil {
		return nil
	}
	return slices.DeleteFunc(h.State.Drains(), func(d *ebbv1.Drain) bool { return !state.Open(d) || !state.HasRequest(d.Requests, requestID) })
}

// matching returns the nodes that match a selector, in order of name.
func (h *Handler) matching(text string) (up, down []*ebbv1.Node, err error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, nil, err
	}
	for _, node := range slices.SortedStableFunc(h.Mirror.Nodes(), func(a, b *ebbv1.Node) int { return cmp.Compare(a.Name, b.Name) }) {
		switch {
		case !selector.Matches(labels.Set(node.Labels)):
		case node.Down:
			down = append(down, node)
		default:
			up = append(up, node)
		}
	}
	return up, down, nil
}

func (h *Handler) selected(text string, answer *ebbv1.Accepted) ([]*ebbv1.Node, error) {
	nodes, down, err := h.matching(text)
	if len(down) > 0 {
		var names []string
		for _, node := range down {
			names = append(names, node.Name)
		}
		answer.Warnings = append(answer.Warnings, "left out because they are down: "+words.List(names))
	}
	switch {
	case err != nil:
		return nil, err
	case len(nodes) == 0:
		return nil, fmt.Errorf("no node that is up matches the selector %q%s", text, explain.UnknownKey(h.Mirror, text))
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
		return fmt.Errorf("the label %q of %s is missing from %s", label, explain.FieldAndFlag("one_at_a_time_by"), words.List(lacking))
	}
	return nil
}

func (h *Handler) checkWindows(r *ebbv1.DrainRequest, nodes []*ebbv1.Node) error {
	toStart := slices.ContainsFunc(nodes, func(node *ebbv1.Node) bool {
		d := h.State.Drain(node.Id)
		return !state.Started(d) || h.drains.AboutToEnd(d, r)
	})
	if r.Now || rules.IsShutdown(r) || !toStart {
		return nil
	}
	return h.checkFitsWindow(r)
}

func (h *Handler) checkFitsWindow(r *ebbv1.DrainRequest) error {
	allowed, what := cmp.Or(r.Deadline, durationpb.New(rules.DefaultDeadline)), "a deadline of "
	if what += words.Duration(allowed.AsDuration()); r.NoDeadline {
		allowed, what = nil, "a drain with no deadline"
	}
	if !h.State.Policy.Opening(h.Now, allowed).IsZero() {
		return nil
	}
	return fmt.Errorf("no window of the policy is long enough for %s", what)
}

// Nodes returns the nodes of a request in the order in which they would start, or the cause for which it would be rejected.
func (h *Handler) Nodes(r *ebbv1.DrainRequest, now time.Time) ([]*ebbv1.Node, error) {
	h.SetTime(now)
	if err := rules.CheckFeatures(h.Snapshot, r); err != nil {
		return nil, err
	}
	return h.choose(r, &ebbv1.Accepted{})
}

// resolve finds each named node once, in order. The error names the first few that it could not.
func (h *Handler) resolve(names []string) ([]*ebbv1.Node, error) {
	var nodes []*ebbv1.Node
	var problems []string
	seen, unknown := map[string]bool{}, false
	for _, name := range names {
		node, err := h.Mirror.Resolve(name)
		if err != nil {
			problems = append(problems, err.Error())
			unknown = unknown || errors.Is(err, state.ErrUnknownNode)
		} else if !seen[node.Id] {
			seen[node.Id] = true
			nodes = append(nodes, node)
		}
	}
	if len(problems) == 0 {
		return nodes, nil
	}
	cause := words.List(problems)
	if stale := h.Mirror.Problem(h.Now); unknown && stale != "" {
		cause += " (the mirror of the cluster is stale: " + stale + ")"
	}
	return nodes, errors.New(cause)
}

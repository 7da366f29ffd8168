package nomad

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// trial is a job that is planned but never registered. Its copies fit exactly where an alloc's replacement would. A plan of the
// real job could update or stop its other copies, and so count capacity as free that they still hold.
type trial struct {
	spec
	// constraintNames maps each constraint that was added to avoid the other copies' nodes to the job's own constraint behind it.
	constraintNames map[string]string
}

// trialOf builds a trial with count copies of old's replacement. others lists the job's other allocs, if the job has distinct constraints.
func (c *capacityChecker) trialOf(ctx context.Context, s spec, old *ebbv1.Alloc, others []*alloc, count int) (trial, error) {
	t := trial{spec: s.withCount(count), constraintNames: map[string]string{}}
	t.job.ID, t.job.TaskGroups = new(*s.job.ID+".ebb-trial"), []*api.TaskGroup{t.group}
	t.job.Multiregion, t.job.JobModifyIndex = nil, nil
	t.group.Constraints, t.group.Volumes = slices.Clone(t.group.Constraints), maps.Clone(t.group.Volumes)
	for name, v := range t.group.Volumes {
		request := *v
		request.Source, request.PerAlloc = sourceFor(v.Source, v.PerAlloc, old.Name), false
		// The old alloc holds the volume's claim until it has exited. A reader needs the same plugin and topology, and no claim.
		request.ReadOnly = request.ReadOnly || v.Type == "csi"
		t.group.Volumes[name] = &request
	}
	for _, rule := range s.distinctRules() {
		taken, err := c.takenValues(ctx, rule, others)
		if err != nil {
			return t, err
		}
		for _, value := range taken {
			t.group.Constraints = append(t.group.Constraints, api.NewConstraint(rule.property, "!=", value))
			t.constraintNames[rule.property+" != "+value] = rule.description
		}
	}
	return t, nil
}

// distinctRule is a distinct_hosts or distinct_property constraint.
type distinctRule struct {
	property, description string
	// limit is how many copies may share a value.
	limit int
	// group is the one whose copies count, or empty for all of the job's.
	group string
}

const nodeIDProperty = "${node.unique.id}"

func (s spec) distinctRules() (rules []distinctRule) {
	add := func(constraints []*api.Constraint, group string) {
		for _, c := range constraints {
			on, notBool := strconv.ParseBool(c.RTarget)
			limit, _ := strconv.Atoi(c.RTarget)
			switch {
			case c.Operand == api.ConstraintDistinctHosts && (on || notBool != nil):
				rules = append(rules, distinctRule{nodeIDProperty, c.Operand, 1, group})
			case c.Operand == api.ConstraintDistinctProperty:
				rules = append(rules, distinctRule{c.LTarget, c.Operand + " " + c.LTarget, max(limit, 1), group})
			}
		}
	}
	add(s.job.Constraints, "")
	add(s.group.Constraints, *s.group.Name)
	return rules
}

// takenValues is the values of a rule's property that the other copies have used up.
func (c *capacityChecker) takenValues(ctx context.Context, rule distinctRule, others []*alloc) (taken []string, _ error) {
	copiesOn := map[string]int{}
	for _, a := range others {
		// A copy that is stopping has given up its value, but keeps its host until it has exited.
		holds := a.DesiredStatus == api.AllocDesiredStatusRun || rule.description == api.ConstraintDistinctHosts
		if a.live() && holds && (rule.group == "" || a.TaskGroup == rule.group) {
			copiesOn[a.NodeID]++
		}
	}
	used := map[string]int{}
	for nodeID, copies := range copiesOn {
		value, err := c.propertyOf(ctx, nodeID, rule.property)
		if ignoreNotFound(err) != nil {
			return nil, err
		}
		used[value] += copies
	}
	for _, value := range slices.Sorted(maps.Keys(used)) {
		if value != "" && used[value] >= rule.limit {
			taken = append(taken, value)
		}
	}
	return taken, nil
}

// propertyOf resolves a constraint's target, such as "${meta.rack}", on a node. It is empty if the node has no such property.
func (c *capacityChecker) propertyOf(ctx context.Context, nodeID, property string) (string, error) {
	name := strings.TrimSuffix(strings.TrimPrefix(property, "${"), "}")
	if attribute, ok := strings.CutPrefix(name, "attr."); ok {
		n, err := c.client.node(ctx, nodeID, 0)
		return n.Attributes[attribute], err
	}
	switch known := c.known.get(nodeID); {
	case property == nodeIDProperty:
		return nodeID, nil
	case property == "${node.unique.name}":
		return known.GetName(), nil
	case strings.HasPrefix(name, "meta.") && known.GetVersion() == "":
		// The node's record was made from a stub.
		n, err := c.client.node(ctx, nodeID, 0)
		return n.labels()[name], err
	default:
		// The labels have each meta key, and the datacenter, class and pool.
		return known.GetLabels()[strings.TrimPrefix(name, "node.")], nil
	}
}

package decide

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/drain"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// schedule gives each node of a request a drain, or joins the one that it has.
func (c *Coordinator) schedule(r *ebbv1.DrainRequest, answer *ebbv1.Accepted) error {
	if err := c.CheckFeatures(r); err != nil {
		return err
	}
	if lacks := c.View.Head.GetLacks(); lacks != "" {
		answer.Warnings = append(answer.Warnings, lacks)
	}
	ref := &ebbv1.RequestRef{Id: answer.RequestId, Message: r.Message, Meta: r.Meta}
	nodes, err := c.resolve(r.Nodes)
	if err != nil {
		// If an earlier term got part of the way, it is too late to reject.
		if !c.hasDrains(ref.Id) {
			return err
		}
		answer.Warnings = append(answer.Warnings, "left out: "+err.Error())
	}
	for _, node := range nodes {
		if d := c.Log.Drain(node.Id); drain.Open(d) && len(d.Requests) >= drain.MaxRequests && !lists(d, ref.Id) {
			return fmt.Errorf("the drain of %s has been joined by %d requests, which is the limit", node.Name, len(d.Requests))
		}
	}

	for position, node := range nodes {
		d := c.Log.Drain(node.Id)
		if !drain.Open(d) {
			d = c.newDrain(node, r, ref, position)
		} else if !lists(d, ref.Id) {
			if ignored := c.join(d, r, ref); len(ignored) > 0 {
				answer.Warnings = append(answer.Warnings,
					fmt.Sprintf("%s already has a drain, so without update this does not count: %s", node.Name, strings.Join(ignored, ", ")))
			}
		}
		if r.PodSelector == nil && d.PodSelector != "" {
			answer.Warnings = append(answer.Warnings, fmt.Sprintf("the drain of %s moves only pods that match %s", node.Name, d.PodSelector))
		}
		if drain.Urgent(d) {
			c.urgent.Add(node.Id)
		}
		answer.Nodes = append(answer.Nodes, &ebbv1.AcceptedNode{
			Node: nodeRef(node), DrainId: d.Id, AlreadyScheduled: d.Requests[0].Id != ref.Id,
		})
		c.out.checkpoint()
	}
	return nil
}

func (c *Coordinator) newDrain(node *ebbv1.Node, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef, position int) *ebbv1.Drain {
	id := sha256.Sum256(fmt.Appendf(nil, "%d %s", c.out.serial(), node.Id))
	d := &ebbv1.Drain{
		Id: fmt.Sprintf("%x", id[:8]), Node: nodeRef(node), Phase: ebbv1.Phase_PHASE_SCHEDULED,
		Requests: []*ebbv1.RequestRef{ref}, Position: uint32(position), RequestedAt: c.stamp(), AdvancedAt: c.stamp(),
		Notice: c.out.serial(),
	}
	if c.Log.Hold(node.Id) != nil {
		d.ShortJobIds = c.Log.Drain(node.Id).GetShortJobIds()
	}
	c.SetTerms(d, r)
	c.saveDrain(d)
	c.enqueue(d)
	return d
}

func (c *Coordinator) join(d *ebbv1.Drain, r *ebbv1.DrainRequest, ref *ebbv1.RequestRef) (ignored []string) {
	d.Requests = append(d.Requests, ref)
	if drain.Started(d) {
		c.running[ref.Id]++
		c.dirtyNodes.Add(d.Node.Id)
	}
	ignored = c.JoinTerms(d, r)
	c.saveDrain(d)
	return ignored
}

func lists(d *ebbv1.Drain, requestID string) bool {
	return slices.ContainsFunc(d.Requests, func(r *ebbv1.RequestRef) bool { return r.Id == requestID })
}

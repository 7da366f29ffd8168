package coordinator

import (
	"slices"

	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// maxListed bounds the lists of an ending that do not come from its departures.
const maxListed = 1000

// end gives d its one ending.
func (c *Coordinator) end(d *ebbv1.Drain, reason ebbv1.EndReason, message string) {
	phase, subject := ebbv1.Phase_PHASE_FAILED, wire.DrainFailed
	switch reason {
	case ebbv1.EndReason_END_REASON_EMPTY:
		phase, subject = ebbv1.Phase_PHASE_COMPLETE, wire.DrainComplete
	case ebbv1.EndReason_END_REASON_CANCELLED, ebbv1.EndReason_END_REASON_UNCORDONED:
		phase, subject = ebbv1.Phase_PHASE_CANCELLED, wire.DrainCancelled
	default:
	}
	ending := &ebbv1.DrainEnded{
		DrainId: d.Id, Node: d.Node, Phase: phase, Requests: d.Requests,
		RequestedAt: d.RequestedAt, StartedAt: d.StartedAt, EndedAt: c.stamp(),
		DeadlineReached: d.DeadlineReached, Reason: reason, Message: message,
	}
	c.account(d, ending)

	started := state.Started(d)
	for _, departure := range d.Departures {
		if delete(c.settling[departure.JobId], d.Node.Id); len(c.settling[departure.JobId]) == 0 {
			delete(c.settling, departure.JobId)
		}
	}
	c.dirtyQueues.Add(d.ScheduleId)
	c.dirtySurges.Add(c.State.Surges.On(d.Node.Id)...)
	if started {
		c.occupy(d, -1)
	}
	// The ending has the details now, and twice over they might not fit in a message.
	d.Phase, d.Ending, d.Departures, d.Requests = phase, ending, nil, requestIDs(d.Requests)
	d.Notice, d.PausedAt, d.Setbacks = c.out.serial(), nil, nil
	c.saveDrain(d)
	if hold := c.State.Hold(d.Node.Id); (started || d.CordonedAhead) && hold != nil {
		c.leaveHold(d, hold)
	}
	c.leaveSchedule(d)
	c.planRetry(d)
	c.out.emit(subject, ending)
}

func requestIDs(requests []*ebbv1.RequestRef) []*ebbv1.RequestRef {
	var bare []*ebbv1.RequestRef
	for _, r := range requests {
		bare = append(bare, &ebbv1.RequestRef{Id: r.Id})
	}
	return bare
}

// account says what became of the node's allocs and their jobs.
func (c *Coordinator) account(d *ebbv1.Drain, ending *ebbv1.DrainEnded) {
	for _, departure := range d.Departures {
		if departure.Left {
			ending.AllocsLeft++
		} else {
			ending.Remaining = append(ending.Remaining, departure.Alloc)
		}
		if departure.Forced {
			ending.Forced = append(ending.Forced, departure.Alloc)
		}
		if departure.Unconfirmed {
			ending.Unconfirmed = append(ending.Unconfirmed, departure.Alloc)
		}
	}
	exempt := rules.Exempt(c.Snapshot, d)
	for _, a := range c.Mirror.OnNode(d.Node.Id) {
		switch {
		case !c.Present(a) || len(ending.Exempt)+len(ending.Remaining) >= maxListed:
		case exempt(a):
			ending.Exempt = append(ending.Exempt, c.Ref(a))
		case departureOf(d, a.Id) == nil:
			ending.Remaining = append(ending.Remaining, c.Ref(a))
		}
	}
	ending.AttachedVolumes = rules.Detaching(c.Snapshot, d)
	var short []string
	for _, s := range rules.Shortfalls(c.Snapshot, d) {
		short = append(short, s.Job.Id)
	}
	for _, id := range d.ShortJobIds {
		if rules.Serving(c.Snapshot, id) < int(c.Mirror.Job(id).Count) && !slices.Contains(short, id) {
			short = append(short, id)
		}
	}
	d.ShortJobIds = short[:min(len(short), maxListed)]
	for _, id := range short {
		job := c.Mirror.Job(id)
		ending.Short = append(ending.Short, &ebbv1.ShortJob{Job: job.Name, Healthy: uint32(rules.Serving(c.Snapshot, id)), Count: job.Count})
	}
}

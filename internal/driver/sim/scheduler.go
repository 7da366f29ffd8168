package sim

import (
	"errors"
	"slices"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// scheduler places, starts and stops allocs. It does the work of both a real scheduler and the nodes' agents.
type scheduler struct {
	inv     *inventory
	feed    *feed
	placer  placer
	budgets budgetController
	timers  timers
	// signsCordons is set if a cordon records who placed it.
	signsCordons bool
}

// reset removes all nodes, jobs and allocs, with their timers and undelivered reports.
func (s *scheduler) reset() {
	*s.inv = inventory{
		byName: map[string]*node{}, byID: map[string]*node{}, jobNames: map[string]*job{}, allocs: map[string]*alloc{}, serial: s.inv.serial,
	}
	s.timers.queues, s.feed.reports, s.placer.next = nil, nil, 0
}

// pickFor chooses the node and the number of a job's next copy, which replaces old unless that is nil. The node is nil if none has capacity.
func (s *scheduler) pickFor(j *job, old *alloc) (n *node, number int) {
	if j.PinnedBy != "" {
		return s.placer.pickPinned(j, old)
	}
	n = s.placer.pick(j)
	if old != nil && j.IgnoresCordon && !old.node.down {
		return old.node, old.number
	}
	if n == nil && old != nil {
		n = s.preemptFor(j)
	}
	if old != nil {
		return n, old.number
	}
	for n != nil && j.hasCopy(number) {
		number++
	}
	return n, number
}

// place creates an unready copy that replaces old, unless that is nil. It does not start the copy, and returns nil if no node has capacity.
func (s *scheduler) place(j *job, old *alloc) *alloc {
	n, number := s.pickFor(j, old)
	if n == nil {
		j.unplaced++
		return nil
	}
	a := s.inv.newAlloc(j, n)
	if a.number = number; old != nil {
		a.name, a.replaces = old.name, old.id
	}
	j.pin(a)
	s.setState(a, ebbv1.AllocState_ALLOC_STATE_UNREADY, false)
	return a
}

func (s *scheduler) start(a *alloc) {
	if a == nil {
		return
	}
	s.timers.after(a.job.StartDelay, func() {
		switch {
		case a.state != ebbv1.AllocState_ALLOC_STATE_UNREADY || a.job.hangs:
		case a.job.FailsChecks:
			a.running = a.job.KeepsRunning
			s.setState(a, ebbv1.AllocState_ALLOC_STATE_BAD, false)
		default:
			s.run(a)
		}
	})
}

func (s *scheduler) run(a *alloc) {
	s.setState(a, ebbv1.AllocState_ALLOC_STATE_HEALTHY, false)
	if a.job.Class == ebbv1.Class_CLASS_BATCH && a.job.RunTime > 0 {
		s.timers.after(a.job.RunTime, func() { s.exit(a) })
	}
}

func (s *scheduler) stop(a *alloc, replace, called bool) {
	if a.state == ebbv1.AllocState_ALLOC_STATE_STOPPING {
		return
	}
	s.setState(a, ebbv1.AllocState_ALLOC_STATE_STOPPING, called)
	if replace && a.job.Class == ebbv1.Class_CLASS_SERVICE && a.job.Count > 0 && !a.replaced() {
		a.successor = s.place(a.job, a)
	}
	s.timers.after(a.job.StopDelay, func() { s.exit(a) })
}

func (s *scheduler) exit(a *alloc) {
	if s.inv.allocs[a.id] != a {
		return
	}
	if n, volume := a.node, "volume of "+a.name; a.job.DetachDelay > 0 {
		n.detaching = append(n.detaching, volume)
		s.feed.publishNode(n)
		s.timers.after(a.job.DetachDelay, func() {
			n.detaching = slices.DeleteFunc(n.detaching, func(other string) bool { return other == volume })
			s.feed.publishNode(n)
		})
	}
	if n := a.node; a.job.CopyDelay > 0 {
		n.copying = append(n.copying, a.name)
		s.timers.after(a.job.CopyDelay, func() { n.copying = slices.DeleteFunc(n.copying, func(name string) bool { return name == a.name }) })
	}
	s.setState(a, ebbv1.AllocState_ALLOC_STATE_EXITED, false)
	s.start(a.successor)
	if s.placer.slots > 0 || a.job.OnePerNode {
		for _, j := range s.inv.jobs {
			s.placeWaiting(j)
		}
	}
}

// loseAllocs marks the allocs of a dead node as vanished, and starts their replacements.
func (s *scheduler) loseAllocs(n *node) {
	for _, a := range slices.Clone(n.allocs) {
		stopping := a.state == ebbv1.AllocState_ALLOC_STATE_STOPPING
		s.setState(a, ebbv1.AllocState_ALLOC_STATE_VANISHED, false)
		if stopping {
			s.start(a.successor)
		} else if a.job.Class == ebbv1.Class_CLASS_SERVICE && !a.replaced() {
			s.start(s.place(a.job, a))
		}
	}
}

// fillNode starts the system jobs on a node that has become schedulable, and places the copies that were waiting for capacity.
func (s *scheduler) fillNode(n *node) {
	for _, j := range s.inv.jobs {
		has := func(a *alloc) bool { return a.job == j && a.state != ebbv1.AllocState_ALLOC_STATE_STOPPING }
		if j.Class == ebbv1.Class_CLASS_SYSTEM && j.Count > 0 && !slices.ContainsFunc(n.allocs, has) {
			a := s.inv.newAlloc(j, n)
			s.setState(a, ebbv1.AllocState_ALLOC_STATE_UNREADY, false)
			s.start(a)
		}
		s.placeWaiting(j)
	}
}

func (s *scheduler) placeWaiting(j *job) {
	unplaced := j.unplaced
	j.unplaced = 0
	for range unplaced {
		s.start(s.place(j, nil))
	}
}

func (s *scheduler) setCordon(n *node, cordoned, called bool) {
	if n.cordoned == cordoned {
		return
	}
	n.cordoned, n.signed, n.called = cordoned, cordoned && s.signsCordons, called
	if s.feed.witness != nil {
		s.feed.witness(Change{At: s.timers.now(), Node: n.name, Cordoned: cordoned, Called: called})
	}
	s.feed.publishNode(n)
	if !cordoned && !n.down {
		s.fillNode(n)
	}
}

// preemptFor stops another job's copy to free capacity for j, and returns its node, or nil. The preempted copy's replacement waits for capacity.
func (s *scheduler) preemptFor(j *job) *node {
	victim := s.placer.victimOf(j)
	if victim == nil {
		return nil
	}
	victim.preempted = true
	victim.job.unplaced++
	s.stop(victim, false, false)
	return victim.node
}

func (s *scheduler) setState(a *alloc, state ebbv1.AllocState, called bool) {
	a.state, a.since = state, s.timers.now()
	if state != ebbv1.AllocState_ALLOC_STATE_BAD {
		a.running, a.serving = false, false
	}
	if healthy := state == ebbv1.AllocState_ALLOC_STATE_HEALTHY; s.feed.witness != nil {
		s.feed.witness(Change{
			At: a.since, Node: a.node.name, Job: a.job.Name, Alloc: a.id, Replaces: a.replaces, State: state, Called: called, Number: a.number,
			Running: healthy || a.running, Serving: healthy || a.serving, Preempted: a.preempted,
		})
	}
	if state == ebbv1.AllocState_ALLOC_STATE_EXITED || state == ebbv1.AllocState_ALLOC_STATE_VANISHED {
		same := func(other *alloc) bool { return other == a }
		a.node.allocs, a.job.allocs = slices.DeleteFunc(a.node.allocs, same), slices.DeleteFunc(a.job.allocs, same)
		delete(s.inv.allocs, a.id)
	}
	if !a.purged {
		s.feed.publish(driver.Report{Allocs: []*ebbv1.Alloc{a.record()}})
	}
	s.wakeOperator(a.job)
}

// admit returns the error with which the cluster refuses an unforced stop of a, or nil.
// As on Kubernetes, a webhook sees the stop before the budget does.
func (s *scheduler) admit(a *alloc) error {
	if !a.job.Operated || a.state != ebbv1.AllocState_ALLOC_STATE_HEALTHY {
		return s.budgets.checkStop(a)
	}
	if !a.migrating {
		a.migrating = true
		s.start(s.place(a.job, a))
	}
	answer := "the operator is moving " + a.name
	return driver.Because(errors.New(answer), driver.ErrUnreachable, driver.LaterError{Answer: answer, ByWebhook: true, After: a.job.RetryAfter})
}

// wakeOperator schedules the job's operator, if it has one, to finish its migrations after OperatorDelay.
func (s *scheduler) wakeOperator(j *job) {
	if j.Operated && slices.ContainsFunc(j.allocs, func(a *alloc) bool { return a.migrating }) {
		s.timers.after(j.OperatorDelay, func() { s.finishMigrations(j) })
	}
}

// finishMigrations stops each old copy whose new one is healthy, or is no longer wanted.
func (s *scheduler) finishMigrations(j *job) {
	for _, old := range j.allocs {
		ready := func(a *alloc) bool {
			return a.counts() && a.number == old.number && a.state == ebbv1.AllocState_ALLOC_STATE_HEALTHY
		}
		if old.migrating && (slices.ContainsFunc(j.allocs, ready) || j.unplaced == 0 && !j.hasCopy(old.number)) {
			s.stop(old, false, false)
		}
	}
}

package checker

import (
	"slices"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
)

// Kind is what a call does.
type Kind string

// The kinds of call.
const (
	Read     Kind = "read"
	Cordon   Kind = "cordon"
	Uncordon Kind = "uncordon"
	Stop     Kind = "stop"
	Add      Kind = "surge"
	Undo     Kind = "unsurge"
)

// Call is a call that a bridge makes on the cluster.
type Call struct {
	Kind                   Kind
	Node, DrainID, AllocID string
	Forced, CheckCapacity  bool
	// Job and DrainIDs are set for the calls of a surge.
	Job      string
	DrainIDs []string
	// NoEffect is set if the call will fail, and the bridge will know that it had no effect.
	NoEffect bool
	// KnownAt is the time up to which the bridge had received every change, or zero if its watch was broken.
	KnownAt time.Time
	// Late is set if the bridge froze between deciding on the call and making it.
	Late bool
	// LeaderID is different for each period in which a bridge is the leader.
	LeaderID int
}

// callLog records the calls that ebb has made on the cluster, and their outcomes.
type callLog struct {
	*run
	history  *history
	requests *requestLog
	stops    map[string]*stop   // by alloc id
	refusals map[string]refusal // by alloc id
	surges   map[string]surge   // by job
	// landing is the call that last took effect.
	landing Call
	// lateCordons holds the nodes that a frozen bridge has cordoned or uncordoned late.
	lateCordons map[string]bool
	// cordonForbiddenAt has, by node, when the cluster last refused a cordon for good.
	cordonForbiddenAt map[string]time.Time
}

// stopInDoubt is how long a stop with an unknown outcome may still take effect.
const stopInDoubt = 55 * time.Second

// stop records ebb's attempts to stop one alloc.
type stop struct {
	alloc sim.Change
	// triedAt is the time of the last attempt that may take effect, and triedBefore that of the attempt before it.
	triedAt, triedBefore time.Time
	// landed is set if one of ebb's attempts stopped the alloc, and forced if that attempt was forced.
	landed, forced bool
}

// NoRoom records that a stop was refused for lack of capacity, and that the bridge will receive that answer.
func (l *callLog) NoRoom(call Call) {
	if s := l.stops[call.AllocID]; s != nil {
		l.Tally["stop with no capacity"]++
		s.triedAt = s.triedBefore
	}
}

// Landed records that a call is about to take effect.
func (l *callLog) Landed(call Call) {
	// The promises make an exception for a call that a frozen bridge makes late. To ebb, it looks like a person's action.
	if (call.Kind == Cordon || call.Kind == Uncordon) && call.Late {
		l.history.changedByHand[call.Node], l.lateCordons[call.Node] = true, true
	}
	l.landing = call
}

// Forbidden records that the cluster refuses a call for good, as it does for lack of a permission.
func (l *callLog) Forbidden(call Call) {
	if call.Kind == Cordon {
		l.cordonForbiddenAt[call.Node] = l.now()
	}
}

// refusal is the last time that the cluster refused to stop an alloc and asked for a later retry.
type refusal struct {
	driver.LaterError
	call Call
	at   time.Time
	// heard is set if the bridge received the answer.
	heard bool
}

// Refused records that the cluster refused a stop for now. heard says whether the bridge will receive that answer.
func (l *callLog) Refused(call Call, answer driver.LaterError, heard bool) {
	l.Tally[map[bool]string{true: "stop refused by a webhook", false: "stop refused by a budget"}[answer.ByWebhook]]++
	l.refusals[call.AllocID] = refusal{answer, call, l.now(), heard}
	if s := l.stops[call.AllocID]; heard && s != nil {
		s.triedAt = s.triedBefore
	}
}

// surge records a job's latest surge.
type surge struct {
	// late is set once a late call of a frozen bridge has added copies.
	late bool
	// stops holds the stops of healthy copies that ebb has made since the surge began.
	stops []*stop
}

// Extra records how many copies a job has beyond its own count.
func (l *callLog) Extra(name string, n int) {
	if j := l.history.present().jobs[name]; j.extra != n {
		if n > j.Surge && !l.surges[name].late {
			l.Fail(1, "%s has %d extra copies, and allows %d", name, n, j.Surge)
		}
		l.history.editJob(name, func(j *job) { j.extra = n })
	}
}

// Added records that a call has raised its job's number of extra copies to n.
func (l *callLog) Added(call Call, n int) {
	l.Tally["extra copies"]++
	s := l.surges[call.Job]
	if s.late = s.late || call.Late; l.history.present().jobs[call.Job].extra == 0 {
		s.stops = nil
	}
	l.surges[call.Job] = s
	l.Extra(call.Job, n)
	for _, id := range call.DrainIDs {
		// A drain that was never accepted has failed the run already.
		if d := l.requests.drains[id]; d != nil {
			d.surgedAt[call.Job] = len(l.history.moments) - 1
		}
	}
}

func (l *callLog) mayHaveStopped(a sim.Change) bool {
	s := l.stops[a.Alloc]
	return s != nil && (s.landed || l.now().Sub(s.triedAt) < stopInDoubt)
}

// copyCounts is a count of copies by health. stopped counts those that ebb may have stopped, even if the cluster does not show it yet, and
// terminating those that someone else stopped.
type copyCounts struct{ healthy, stopped, starting, terminating int }

// untraceable reports whether d may stop waiting for an alloc of a purged job. That is so once the alloc's grace period is over, or if
// the alloc may have come and gone between two watches.
func (l *callLog) untraceable(d *drain, a sim.Change, at time.Time) bool {
	j := l.history.present().jobs[a.Job]
	graceOver := !at.Before(sooner(a.At, j.purgedAt).Add(j.Grace))
	missed := !l.history.relistedAt.Before(j.purgedAt) && !slices.Contains(d.stops, l.stops[a.Alloc])
	return !j.purgedAt.IsZero() && (graceOver || missed)
}

// refusedRecently reports whether a's stop was refused so recently that the retry need not have been sent yet.
func (l *callLog) refusedRecently(a sim.Change) bool {
	r, refused := l.refusals[a.Alloc]
	return refused && l.now().Sub(r.at) <= max(longestBackOff, min(r.After, retryAfterLimit))+stallBeforeOffer
}

// awaitsOperator reports whether ebb is retrying a stop of a that an operator's webhook refuses.
func (l *callLog) awaitsOperator(a sim.Change) bool {
	return a.State == healthy && l.refusals[a.Alloc].ByWebhook && l.refusedRecently(a) && l.requests.open(a.Node) != nil
}

func (l *callLog) serves(a sim.Change) bool { return a.State == healthy && !l.awaitsOperator(a) }

// HasRefusedStops reports whether the cluster has recently refused a stop for an open drain.
func (l *callLog) HasRefusedStops() bool {
	return l.history.present().count(func(a sim.Change) bool { return l.refusedRecently(a) && l.requests.open(a.Node) != nil }) > 0
}

func (l *callLog) countCopies(m moment, match func(sim.Change) bool) (n copyCounts) {
	for _, a := range m.allocs {
		switch j := m.jobs[a.Job]; {
		case !match(a) || a.State == stopping && l.now().Sub(a.At) > j.Grace+30*time.Second-l.Slack:
		case a.State == stopping && !j.purgedAt.IsZero() && l.now().Sub(j.purgedAt) >= j.Grace:
			// ebb cannot see the copies of a purged job, and takes them for gone after their grace period.
		case l.mayHaveStopped(a):
			n.stopped++
		case a.State == healthy:
			n.healthy++
		case a.State == stopping && j.purgedAt.IsZero():
			n.terminating++
		case a.State == unready && !l.history.mayBeBad(m, a):
			n.starting++
		}
	}
	return n
}

package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ebb/ebb/internal/core/bridge"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/rules"
	"github.com/ebb/ebb/internal/service/health"
	"github.com/ebb/ebb/internal/state"
	"github.com/ebb/ebb/internal/store"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// localEbb is an ebb that runs in the command's own process, with --cluster.
// It is nil when the command talks to a deployed ebb, and its methods for starting and finishing then do nothing.
type localEbb struct {
	*connection
	stack *stack
	// kind is the value of --cluster.
	kind string
}

func (l *localEbb) start(ctx context.Context, services ...process) error {
	if l == nil {
		return nil
	}
	return l.stack.start(ctx, services...)
}

// syncMirror starts services, which must include the bridge, and waits until the bridge has read the cluster.
func (l *localEbb) syncMirror(ctx context.Context, services ...process) error {
	if err := l.start(ctx, services...); l == nil || err != nil {
		return err
	}
	_, err := retry.Do(ctx, func(context.Context) (any, error) {
		switch err := l.stack.board.Problem(string(bridgeProcess)); {
		case errors.Is(err, bridge.ErrOtherCluster):
			return nil, retry.Permanent(usageError(err))
		case errors.Is(err, driver.ErrRefused):
			return nil, retry.Permanent(err)
		case errors.Is(err, bridge.ErrMissingPermission):
			return nil, nil // The answer to the request will name the missing permissions.
		case errors.Is(err, health.ErrStarting) || errors.Is(err, state.ErrCatchingUp):
			return nil, errors.New("reading the cluster")
		default:
			return nil, err
		}
	})
	return err
}

// startWatchersIfIdle starts the watchers while the bridge reads the cluster, since a watcher that starts later has to wait for a heartbeat.
// It does nothing if there is a suspended drain, which they would resume before prepare has checked it.
func (l *localEbb) startWatchersIfIdle(ctx context.Context) error {
	if err := l.start(ctx, bridgeProcess, coordinatorProcess); l == nil || err != nil {
		return err
	}
	suspended, err := l.status(ctx, &ebbv1.StatusQuery{OpenOnly: true})
	if err != nil || len(suspended.Drains) > 0 {
		return err
	}
	return l.start(ctx, nodewatcherProcess, jobwatcherProcess)
}

// prepare waits for the cluster, and checks that it is safe to resume the suspended drains. It runs before the request
// is stored, because a request left behind by a command that seemed to do nothing would drain its nodes on a later run.
func (l *localEbb) prepare(ctx context.Context, r *ebbv1.DrainRequest) error {
	if err := l.syncMirror(ctx, bridgeProcess, coordinatorProcess); l == nil || err != nil {
		return err
	}
	if err := l.startNotifier(ctx); err != nil {
		return err
	}
	suspended, err := l.status(ctx, &ebbv1.StatusQuery{OpenOnly: true})
	// A drain's risks depend on the cluster's defaults, which the coordinator may not have read yet.
	for len(suspended.GetDrains()) > 0 && suspended.MirrorProblem != "" {
		if !retry.Sleep(ctx, pollInterval/10) {
			return gaveUp(ctx, "the mirror of the cluster is stale: "+suspended.MirrorProblem)
		}
		suspended, err = l.status(ctx, &ebbv1.StatusQuery{OpenOnly: true})
	}
	if err != nil || len(suspended.Drains) == 0 {
		return err
	}
	named, err := l.nodesOf(ctx, r)
	if err != nil {
		return err
	}
	earlier, err := l.answerOfRoll(ctx, r.Id)
	if err != nil {
		return err
	}
	for _, d := range suspended.Drains {
		overdue := d.Deadline != nil && time.Now().After(d.Deadline.AsTime())
		switch {
		case len(d.Requests) == 1 && d.Requests[0].Id == r.Id && earlier.GetKind() == ebbv1.RequestKind_REQUEST_KIND_ROLL:
			// This is the roll's own drain, which takes the flags of this command. A flag that --update gave only this drain need not be repeated.
		case named[d.Node.Id]:
			if risks := rules.UnconfirmedRisks(d.Risks, r); len(risks) > 0 {
				return exitf(exitUsage, "the suspended drain of %s has %s; give that again, or cancel the drain first", d.Node.Name, explain.FlagName(risks[0]))
			}
			// Nobody waits for the suspended request any more, so it must not keep the drain open after this one has failed.
			sooner := d.Deadline == nil || time.Until(d.Deadline.AsTime()) > r.Deadline.AsDuration()
			r.Update = r.Update || r.Deadline != nil && d.StartedAt != nil && sooner
		case overdue && d.OnDeadline == ebbv1.OnDeadline_ON_DEADLINE_FORCE:
			return exitf(exitUsage, "the suspended drain of %s is past its deadline, and this command would force it; cancel it first, or name it too", d.Node.Name)
		default:
			l.note("warning: the unfinished drain of %s also goes on while this command runs (%s)", d.Node.Name, deadlineWords(d, time.Now()))
		}
	}
	return nil
}

// nodesOf returns the nodes that a request names or selects. It skips unknown names, which the coordinator will reject.
func (l *localEbb) nodesOf(ctx context.Context, r *ebbv1.DrainRequest) (map[string]bool, error) {
	mirror, err := l.readNodes(ctx)
	if err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	for _, name := range r.Nodes {
		if node, err := mirror.Resolve(name); err == nil {
			ids[node.Id] = true
		}
	}
	if len(r.Nodes) > 0 {
		return ids, nil
	}
	selector, err := state.ParseSelector(r.Selector)
	if err != nil {
		return nil, err
	}
	for _, id := range mirror.NodeIDs() {
		if selector.Matches(labels.Set(mirror.Node(id).Labels)) {
			ids[id] = true
		}
	}
	return ids, nil
}

// readNodes reads the nodes from the mirror, since a status reply does not have their labels.
func (l *localEbb) readNodes(ctx context.Context) (*state.Mirror, error) {
	js, err := jetstream.New(l.nc)
	if err != nil {
		return nil, err
	}
	following, stop := context.WithCancel(ctx)
	defer stop()
	updates, ended := make(chan state.MirrorUpdate), make(chan error, 1)
	l.background.Go(func() { ended <- store.FollowNodes(following, js, updates) })
	select {
	case u := <-updates:
		mirror := state.NewMirror()
		mirror.Apply(u, time.Now(), func(string, string) {})
		return mirror, nil
	case err := <-ended:
		if ctx.Err() != nil {
			err = gaveUp(ctx, "reading the cluster")
		}
		return nil, err
	}
}

// conditionTimeout limits the wait for the bridge to record a drain's ending on its node.
const conditionTimeout = 10 * time.Second

// finish keeps the services running until they have cleaned up after the ended drains that match query:
// extra copies from a surge are removed, each ending is recorded in the cluster, no roll steers any more, and the notices are sent.
func (l *localEbb) finish(ctx context.Context, query *ebbv1.StatusQuery) {
	if l != nil {
		l.awaitSurgeRollback(ctx, query)
		l.awaitConditions(ctx, query)
		l.awaitSteeringEnd(ctx)
		l.awaitNotices(ctx)
	}
}

func (l *localEbb) awaitSurgeRollback(ctx context.Context, query *ebbv1.StatusQuery) {
	for start := time.Now(); ctx.Err() == nil; {
		reply, _ := l.status(ctx, query)
		i := slices.IndexFunc(reply.GetDrains(), func(d *ebbv1.DrainStatus) bool { return d.Surging && d.Ending != nil })
		if i < 0 {
			return
		}
		name, blocker := reply.Drains[i].Node.Name, reply.Drains[i].Blockers[0]
		if time.Since(start) >= quietTime {
			l.wait(name + ": " + blocker.Message)
		}
		if !blocker.WaitingHelps || !retry.Sleep(ctx, pollInterval) {
			l.note("%s: extra copies are left: %s. The next drain, cancel or restore with the same --cluster and --data removes them", name, blocker.Message)
			return
		}
	}
}

func (l *localEbb) awaitConditions(ctx context.Context, query *ebbv1.StatusQuery) {
	ctx, cancel := context.WithTimeout(ctx, conditionTimeout)
	defer cancel()
	for ctx.Err() == nil {
		reply, err := l.status(ctx, query)
		if err != nil || !slices.ContainsFunc(reply.Drains, (*ebbv1.DrainStatus).GetNoticePending) {
			return
		}
		retry.Sleep(ctx, pollInterval/10)
	}
}

// awaitSteeringEnd waits until the rolls that have ended have no taint or cordon left on the nodes that they did not get to.
func (l *localEbb) awaitSteeringEnd(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
	defer cancel()
	for {
		reply, err := l.status(ctx, &ebbv1.StatusQuery{})
		// A stale mirror may not show a taint that the last bridge placed.
		steers := func(s *ebbv1.RollStatus) bool {
			return s.EndedAt != nil && (s.Steered > 0 || reply.MirrorProblem != "")
		}
		if err != nil || !slices.ContainsFunc(reply.Rolls, steers) || !retry.Sleep(ctx, pollInterval/4) {
			return
		}
	}
}

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const (
	// stuckNode has batch work that never finishes, and a person's cordon that keeps other work away.
	stuckNode = "n3"
	// requestInterval is the time between two requests for stuckNode.
	requestInterval = 200 * time.Millisecond
)

// requestLoad acts as ebb's clients, and keeps sending requests through every fault.
type requestLoad struct {
	t        testing.TB
	cluster  testenv.Cluster
	recorder *streamRecorder
	client   *client.Client
	bus      *bus.Bus

	mu sync.Mutex
	// acknowledged has the id of each request that NATS or the coordinator has said is stored.
	acknowledged []string
	// delivered has the drains whose endings a durable subscriber was given.
	delivered map[string]bool
	// resumedAt is when a frozen bridge was last resumed. It may then have made a cluster call that it had decided on before the freeze.
	resumedAt time.Time
	// hitByLateCall has the nodes whose cordons such a call may have changed.
	hitByLateCall map[string]bool
}

func newRequestLoad(t testing.TB, c testenv.Cluster, ebb *testenv.Replicated, l *streamRecorder) *requestLoad {
	f, nc := &requestLoad{t: t, cluster: c, recorder: l, delivered: map[string]bool{}, hitByLateCall: map[string]bool{}}, ebb.Connect("operator")
	testenv.Await(t, "the operator's connection", func() bool {
		f.bus, _ = bus.Open(t.Context(), nc)
		return f.bus != nil
	})
	var err error
	f.client, err = client.New(t.Context(), nc)
	testenv.Check(t, err)
	return f
}

func (l *requestLoad) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

// runInBackground runs each task until stop is called or the test ends. stop waits for the tasks.
func (l *requestLoad) runInBackground(tasks ...func(ctx context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(l.t.Context())
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() {
			if err := task(ctx); err != nil && l.t.Context().Err() == nil {
				l.t.Error(err)
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	l.t.Cleanup(stop)
	return stop
}

func (l *requestLoad) subscribe(ctx context.Context) error {
	err := l.client.Subscribe(ctx, "flow", func(_ context.Context, event bus.Event) error {
		l.locked(func() { l.delivered[event.Message.(*ebbv1.DrainEnded).DrainId] = true })
		return nil
	}, bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled)
	if ctx.Err() == nil {
		return fmt.Errorf("the subscriber gave up: %w", err)
	}
	return nil
}

// failingDrain asks for a drain of the stuck node, which fails at its deadline.
func failingDrain(id string) *ebbv1.DrainRequest {
	return &ebbv1.DrainRequest{Id: id, Nodes: []string{stuckNode}, Deadline: durationpb.New(requestInterval), OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL}
}

// drainAndCancel drains and cancels the stuck node at a steady rate, so that cancels race deadlines. It sends each request once and waits for
// no answer, so no retry can hide a loss.
func (l *requestLoad) drainAndCancel(ctx context.Context) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	random := rand.New(rand.NewPCG(*faultSeed, 1))
	for n := 0; sleep(ctx, requestInterval); n++ {
		id := fmt.Sprint("load-", n)
		var request proto.Message = failingDrain(id)
		if random.IntN(5) == 0 {
			request = &ebbv1.CancelRequest{Id: id, Nodes: []string{stuckNode}}
		}
		sending.Go(func() {
			if _, err := l.bus.Publish(l.t.Context(), request); err == nil {
				l.locked(func() { l.acknowledged = append(l.acknowledged, id) })
			}
		})
	}
	return nil
}

// rotate returns a task that drains and restores each node in turn. The task finishes its current node before it stops.
func (l *requestLoad) rotate(nodes ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		// A late call can affect a node's next drain, but no later one.
		previous := map[string]time.Time{}
		for n := 0; ctx.Err() == nil; n++ {
			node, start := nodes[n%len(nodes)], time.Now()
			err := l.cycle(node)
			if errors.Is(err, errCordonMisattributed) && l.lateCallPossible(node, previous[node]) {
				l.cluster.Cordon(node, false)
			} else if err != nil {
				return fmt.Errorf("%s: %w", node, err)
			}
			previous[node] = start
		}
		return nil
	}
}

var errCordonMisattributed = errors.New("ebb takes a change to its cordon for a person's")

// lateCallPossible reports whether a frozen bridge has been resumed since the given time, and so may have made a call late. That is the one
// exception in docs/reference/promises.md.
func (l *requestLoad) lateCallPossible(node string, since time.Time) (possible bool) {
	l.locked(func() {
		if possible = l.resumedAt.After(since); possible {
			l.hitByLateCall[node] = true
		}
	})
	return possible
}

func (l *requestLoad) cycle(node string) error {
	// Faults follow one another, and a drain may have to outlast several.
	ctx, cancel := context.WithTimeout(l.t.Context(), 2*testenv.Timeout)
	defer cancel()
	drainID, err := l.drain(ctx, node)
	if err == nil {
		err = l.completion(ctx, drainID)
	}
	if err != nil {
		return err
	}
	answer, err := l.client.Restore(ctx, &ebbv1.RestoreRequest{Nodes: []string{node}})
	if _, rejected := errors.AsType[*client.RejectedError](err); rejected {
		return fmt.Errorf("%w: %w", errCordonMisattributed, err)
	}
	return l.answered(answer, err)
}

func (l *requestLoad) drain(ctx context.Context, node string) (drainID string, err error) {
	answer, err := l.client.Drain(ctx, &ebbv1.DrainRequest{Nodes: []string{node}})
	if err := l.answered(answer, err); err != nil {
		return "", err
	}
	return answer.Nodes[0].DrainId, nil
}

func (l *requestLoad) answered(answer *ebbv1.Accepted, err error) error {
	if err == nil {
		l.locked(func() { l.acknowledged = append(l.acknowledged, answer.RequestId) })
	}
	return err
}

// completion waits for a drain to complete, and checks in the cluster that the node is then safe to switch off.
func (l *requestLoad) completion(ctx context.Context, drainID string) error {
	for l.recorder.ending(drainID) == nil {
		if !sleep(ctx, 10*time.Millisecond) {
			return fmt.Errorf("drain %s has not ended: %w", drainID, ctx.Err())
		}
	}
	ending := l.recorder.ending(drainID)
	if ending.Reason == ebbv1.EndReason_END_REASON_UNCORDONED {
		return fmt.Errorf("%w: %v", errCordonMisattributed, ending)
	} else if ending.Phase != ebbv1.Phase_PHASE_COMPLETE {
		return fmt.Errorf("a drain did not complete: %v", ending)
	}
	cordoned, live := l.cluster.Inspect(ending.Node.Name)
	if !cordoned {
		return fmt.Errorf("%w: it is in service at the end of %s", errCordonMisattributed, drainID)
	}
	equal(l.t, "what runs on "+ending.Node.Name+" at the end of "+drainID, live, jobsOf(ending.Exempt))
	return nil
}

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
	// requestInterval paces the requests for it.
	requestInterval = 200 * time.Millisecond
)

// flow is the other services, whose requests go on through every fault.
type flow struct {
	t       testing.TB
	cluster testenv.Cluster
	ledger  *ledger
	client  *client.Client
	bus     *bus.Bus

	mu sync.Mutex
	// acknowledged has the id of each request that NATS or the coordinator has said is stored.
	acknowledged []string
	// delivered has the drains whose endings a durable subscriber was given.
	delivered map[string]bool
	// thawedAt is when a bridge last woke from a freeze, with any call that it had cleared before.
	thawedAt time.Time
	// upset has the nodes whose cordons such a call may have changed.
	upset map[string]bool
}

func newFlow(t testing.TB, c testenv.Cluster, ebb *testenv.Replicated, l *ledger) *flow {
	f, nc := &flow{t: t, cluster: c, ledger: l, delivered: map[string]bool{}, upset: map[string]bool{}}, ebb.Connect("operator")
	testenv.Await(t, "the operator's connection", func() bool {
		f.bus, _ = bus.Open(t.Context(), nc)
		return f.bus != nil
	})
	var err error
	f.client, err = client.New(t.Context(), nc)
	testenv.Check(t, err)
	return f
}

func (f *flow) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// keep runs each task until stop is called or the test ends. stop waits for them.
func (f *flow) keep(tasks ...func(ctx context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() {
			if err := task(ctx); err != nil && f.t.Context().Err() == nil {
				f.t.Error(err)
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

func (f *flow) subscribe(ctx context.Context) error {
	err := f.client.Subscribe(ctx, "flow", func(_ context.Context, event bus.Event) error {
		f.locked(func() { f.delivered[event.Message.(*ebbv1.DrainEnded).DrainId] = true })
		return nil
	}, bus.DrainComplete, bus.DrainFailed, bus.DrainCancelled)
	if ctx.Err() == nil {
		return fmt.Errorf("the subscriber gave up: %w", err)
	}
	return nil
}

// hopelessDrain asks for a drain of the stuck node, which fails at its deadline.
func hopelessDrain(id string) *ebbv1.DrainRequest {
	return &ebbv1.DrainRequest{Id: id, Nodes: []string{stuckNode}, Deadline: durationpb.New(requestInterval), OnDeadline: ebbv1.OnDeadline_ON_DEADLINE_FAIL}
}

// pester drains and cancels the stuck node at a steady rate, so that cancels race deadlines.
// It sends each request once and waits for no answer, so no retry can hide a loss.
func (f *flow) pester(ctx context.Context) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	random := rand.New(rand.NewPCG(*faultSeed, 1))
	for n := 0; pause(ctx, requestInterval); n++ {
		id := fmt.Sprint("pester-", n)
		var request proto.Message = hopelessDrain(id)
		if random.IntN(5) == 0 {
			request = &ebbv1.CancelRequest{Id: id, Nodes: []string{stuckNode}}
		}
		sending.Go(func() {
			if _, err := f.bus.Publish(f.t.Context(), request); err == nil {
				f.locked(func() { f.acknowledged = append(f.acknowledged, id) })
			}
		})
	}
	return nil
}

// rotate is a task that drains and restores each node in turn. It finishes the one in hand before it stops.
func (f *flow) rotate(nodes ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		// A late call can upset a node's next drain, and no later one.
		previous := map[string]time.Time{}
		for n := 0; ctx.Err() == nil; n++ {
			node, start := nodes[n%len(nodes)], time.Now()
			err := f.cycle(node)
			if errors.Is(err, errOtherHand) && f.excuse(node, previous[node]) {
				f.cluster.Cordon(node, false)
			} else if err != nil {
				return fmt.Errorf("%s: %w", node, err)
			}
			previous[node] = start
		}
		return nil
	}
}

var errOtherHand = errors.New("ebb takes a change to its cordon for a person's")

// excuse reports whether the promises' one exception applies: a bridge has thawed since, and may have made a call late.
func (f *flow) excuse(node string, since time.Time) (excused bool) {
	f.locked(func() {
		if excused = f.thawedAt.After(since); excused {
			f.upset[node] = true
		}
	})
	return excused
}

func (f *flow) cycle(node string) error {
	// Faults follow one another, and a drain may have to outlast several.
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*testenv.Patience)
	defer cancel()
	drainID, err := f.drain(ctx, node)
	if err == nil {
		err = f.completion(ctx, drainID)
	}
	if err != nil {
		return err
	}
	answer, err := f.client.Restore(ctx, &ebbv1.RestoreRequest{Nodes: []string{node}})
	if _, rejected := errors.AsType[*client.RejectedError](err); rejected {
		return fmt.Errorf("%w: %w", errOtherHand, err)
	}
	return f.answered(answer, err)
}

func (f *flow) drain(ctx context.Context, node string) (drainID string, err error) {
	answer, err := f.client.Drain(ctx, &ebbv1.DrainRequest{Nodes: []string{node}})
	if err := f.answered(answer, err); err != nil {
		return "", err
	}
	return answer.Nodes[0].DrainId, nil
}

func (f *flow) answered(answer *ebbv1.Accepted, err error) error {
	if err == nil {
		f.locked(func() { f.acknowledged = append(f.acknowledged, answer.RequestId) })
	}
	return err
}

// completion waits for one, and asks the cluster at that moment what a subscriber would be switching off.
func (f *flow) completion(ctx context.Context, drainID string) error {
	for f.ledger.ending(drainID) == nil {
		if !pause(ctx, 10*time.Millisecond) {
			return fmt.Errorf("drain %s has not ended: %w", drainID, ctx.Err())
		}
	}
	ending := f.ledger.ending(drainID)
	if ending.Reason == ebbv1.EndReason_END_REASON_UNCORDONED {
		return fmt.Errorf("%w: %v", errOtherHand, ending)
	} else if ending.Phase != ebbv1.Phase_PHASE_COMPLETE {
		return fmt.Errorf("a drain did not complete: %v", ending)
	}
	cordoned, live := f.cluster.Inspect(ending.Node.Name)
	if !cordoned {
		return fmt.Errorf("%w: it is in service at the end of %s", errOtherHand, drainID)
	}
	equal(f.t, "what runs on "+ending.Node.Name+" at the end of "+drainID, live, jobsOf(ending.Exempt))
	return nil
}

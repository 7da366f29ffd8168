package client_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// waits has the two ways to wait for a request of one node.
var waits = []struct {
	name string
	call func(context.Context, *client.Client, *ebbv1.Accepted) (*ebbv1.DrainEnded, error)
}{
	{"Wait", func(ctx context.Context, c *client.Client, answer *ebbv1.Accepted) (*ebbv1.DrainEnded, error) {
		return c.Wait(ctx, answer.Nodes[0].DrainId)
	}},
	{"WaitRequest", func(ctx context.Context, c *client.Client, answer *ebbv1.Accepted) (*ebbv1.DrainEnded, error) {
		endings, err := c.WaitRequest(ctx, answer)
		if err != nil {
			return nil, err
		}
		return endings[0], nil
	}},
}

// wantEnding waits for a request in both ways, in ebb's account and in a role's. Each wait may receive at most limit messages.
// meanwhile is called once all of them have begun.
func (p *past) wantEnding(what string, answer *ebbv1.Accepted, limit uint64, meanwhile func()) {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.Context(), testenv.Timeout)
	defer cancel()
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for _, user := range []string{"ebb", "observer"} {
		for _, wait := range waits {
			c, nc := p.client(user)
			before := nc.Stats().InMsgs
			waiting.Go(func() {
				ending, err := wait.call(ctx, c, answer)
				if received := nc.Stats().InMsgs - before; ending.GetDrainId() != answer.Nodes[0].DrainId || received > limit {
					p.Errorf("%s as %s for %s gives {%v}, %v after %d messages, want its ending after at most %d", wait.name, user, what, ending, err, received, limit)
				}
			})
			if meanwhile != nil {
				testenv.Await(p, "the wait to read events", func() bool { return nc.Stats().InMsgs > before+5 })
			}
		}
	}
	if meanwhile != nil {
		meanwhile()
	}
}

func TestAWaitDoesNotReadTheEventsOfEarlierDrains(t *testing.T) {
	// A reader fetches 2,000 messages ahead, and a wait for an old request has two readers.
	const earlier, recentLimit, oldLimit = 6000, 600, 4600
	t.Parallel()
	p := newPast(t)
	p.drain(earlier)
	old := p.drain(1)
	p.drain(earlier / 2)
	p.wantEnding("an old drain", old, oldLimit, nil)

	open := p.answer()
	p.store(p.event(wire.DrainAccepted, open))
	p.wantEnding("an open drain", open, recentLimit, func() { p.store(p.completion(open)) })

	p.stopCoordinator()
	p.released = true
	p.wantEnding("a recent drain, with no coordinator", p.drain(1), recentLimit, nil)
}

func TestAWaitFindsAnEndingWhereverItIs(t *testing.T) {
	const unlimited = 1 << 20
	t.Parallel()
	p := newPast(t)
	p.released = true
	first := p.drain(1)
	// The answer of a request that has run for a week has expired.
	unanswered := p.answer()
	p.store(p.completion(unanswered))
	// The answer to a cancel names the drain after its ending.
	cancel := proto.CloneOf(first)
	cancel.RequestId, cancel.Kind = "cancel", ebbv1.RequestKind_REQUEST_KIND_CANCEL
	p.drain(1200)
	last := p.drain(1)
	p.store(p.event(wire.DrainAccepted, cancel))

	p.wantEnding("a drain that the released version stored", first, unlimited, nil)
	p.wantEnding("a request whose answer has expired", unanswered, unlimited, nil)
	first.At, last.At = timestamppb.New(time.Now().Add(time.Hour)), timestamppb.New(time.Now().Add(-time.Hour))
	p.wantEnding("an answer from a clock that is ahead", first, unlimited, nil)
	p.wantEnding("an answer from a clock that is behind", last, unlimited, nil)

	// A role's copy can be behind the coordinator's reply.
	late := p.answer()
	p.wantEnding("a request whose events come late", late, unlimited, func() { p.store(p.event(wire.DrainAccepted, late), p.completion(late)) })
}

// BenchmarkWait waits for the latest drain, and for the one in the middle of the past.
func BenchmarkWait(b *testing.B) {
	for _, drains := range []int{100, 100_000} {
		b.Run(fmt.Sprint(drains, " drains"), func(b *testing.B) {
			p := newPast(b)
			p.drain(drains/2 - 1)
			middle := p.drain(1)
			p.drain(drains/2 - 1)
			latest := p.drain(1)
			for _, user := range []string{"requester", "operator"} {
				// These copies would otherwise catch up during the measurement.
				p.client(user)
			}
			for _, user := range []string{"ebb", "observer"} {
				c, nc := p.client(user)
				for _, wait := range waits {
					for i, answer := range []*ebbv1.Accepted{latest, middle} {
						b.Run(fmt.Sprint(user, "/", wait.name, "/", []string{"latest", "middle"}[i]), func(b *testing.B) {
							before := nc.Stats().InMsgs
							for b.Loop() {
								_, err := wait.call(b.Context(), c, answer)
								testenv.Check(b, err)
							}
							b.ReportMetric(float64(nc.Stats().InMsgs-before)/float64(b.N), "messages/op")
						})
					}
				}
			}
		})
	}
}

package e2e

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/pkg/bus"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// mayPublish has, for each of streams.Roles, the subjects that the role adds to those of the previous role.
var mayPublish = [][]string{
	{"drain.status", "drain.check"},
	{"drain.request"},
	{"drain.cancel", "drain.pause", "drain.resume", "node.cordon", "node.restore"},
}

var internalSubjects = []string{
	"drain.complete", "drain.accepted", "drain.revoked", "drain.stuck", "node.overdue", "alloc.transition", "node.transition",
	"drain.request.allocs", "alloc.migrated", "node.changed", "node.deadline", "gate.runner", "gate.passed", "gate.failed", "ebb.from.operator.=.gate.runner",
	"ebb.mirror.head", "ebb.mirror.node.x", "ebb.log.state.head", "ebb.log.event.drain.complete.1",
	"$JS.API.STREAM.DELETE.EBB_EVENTS", "$JS.API.STREAM.UPDATE.EBB_EVENTS", "$JS.API.STREAM.PURGE.EBB_EVENTS", "$JS.API.STREAM.CREATE.MINE",
	"$JS.EBB.API.CONSUMER.CREATE.EBB_LOG.x", "$JS.EBB.COPY.observer.x",
}

func (s *stack) connectAs(role string) *nats.Conn {
	return s.Connect(s.As(role), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
}

func TestEachRoleMayPublishOnlyItsOwnSubjects(t *testing.T) {
	t.Parallel()
	equal(t, "the roles", streams.Roles, []string{"observer", "requester", "operator"})
	s := newStack(t, "coordinator")
	for i, role := range streams.Roles {
		allowed := slices.Concat(mayPublish[:i+1]...)
		for _, subject := range slices.Concat(slices.Concat(mayPublish...), internalSubjects) {
			nc := s.connectAs(role)
			testenv.Check(t, errors.Join(nc.Publish(subject, []byte("{}")), nc.Flush()))
			equal(t, "whether the "+role+" may publish "+subject, !errors.Is(nc.LastError(), nats.ErrPermissionViolation), slices.Contains(allowed, subject))
			nc.Close()
		}
	}
	s.ebb("drain node-1 --user observer").Exits(2).Says("does not let this user do that", "drain.request")
	s.ebb("cancel --all --user requester").Exits(2).Says("does not let this user do that", "drain.cancel")
}

// A permission does not cover the subject that a user names for a reply, or for a consumer's deliveries.
func TestNoRoleGetsPastItsPermissionsByWayOfAReply(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	s.ebb("drain node-1").Exits(0)
	s.ending(bus.DrainComplete)
	subscribe := func(nc *nats.Conn, subject string) *nats.Subscription {
		sub, err := nc.SubscribeSync(subject)
		testenv.Check(t, errors.Join(err, nc.Flush()))
		return sub
	}
	inside := s.connectAs("ebb")
	var unseen []*nats.Subscription
	for _, subject := range []string{"drain.complete", "alloc.transition", "drain.request", "drain.cancel", "gate.runner", "ebb.mirror.node.x", "ebb.log.event.drain.complete.1"} {
		unseen = append(unseen, subscribe(inside, subject))
	}

	for i, role := range streams.Roles {
		nc, targets := s.connectAs(role), slices.Concat(slices.Concat(mayPublish[i+1:]...), internalSubjects)
		js, err := jetstream.New(nc)
		testenv.Check(t, err)
		// A reply must not be delivered as an event, even within the role's own account.
		sameRole := []*nats.Subscription{subscribe(nc, "drain.complete"), subscribe(nc, "alloc.transition")}
		for _, target := range targets {
			for _, subject := range []string{"drain.status", "$JS.API.INFO"} {
				testenv.Check(t, nc.PublishRequest(subject, target, nil))
			}
		}
		for _, subject := range []string{"drain.status", "$JS.API.INFO"} {
			_, err = nc.Request(subject, nil, testenv.Timeout)
			testenv.Check(t, err)
		}
		wantSilent(t, nc, sameRole)

		// A consumer can replay true events within the account. They must not leave it.
		for _, target := range targets {
			if !strings.HasPrefix(target, "$JS") && (role != "requester" || target != "drain.complete") {
				replayTo(t, js, subscribe(nc, target))
			}
		}
	}
	wantSilent(t, inside, unseen)
	s.noMoreEndings()
	s.ebb("check node-1").Exits(0)
}

func replayTo(t *testing.T, js jetstream.JetStream, target *nats.Subscription) {
	t.Helper()
	_, err := js.CreatePushConsumer(t.Context(), bus.EventStream, jetstream.ConsumerConfig{
		DeliverSubject: target.Subject, FilterSubject: "drain.complete", AckPolicy: jetstream.AckNonePolicy,
	})
	testenv.Check(t, err)
	_, err = target.NextMsg(testenv.Timeout)
	testenv.Check(t, errors.Join(err, target.Unsubscribe()))
}

func wantSilent(t *testing.T, nc *nats.Conn, subs []*nats.Subscription) {
	t.Helper()
	testenv.Check(t, nc.Flush())
	for _, sub := range subs {
		if n, _, err := sub.Pending(); n != 0 {
			t.Errorf("%s was received %d times (error: %v)", sub.Subject, n, err)
		}
	}
}

func TestAnyClientReplaysTheEventsFromTheStream(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	s.ebb("drain node-1").Exits(0)
	s.services["nats"].Kill()
	s.start("nats")
	s.ebb("drain node-2").Exits(0)
	for _, user := range append([]string{"ebb"}, streams.Roles...) {
		js, err := jetstream.New(s.connectAs(user))
		testenv.Check(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
		defer cancel()
		consumer, err := js.CreateConsumer(ctx, "EBB_EVENTS", jetstream.ConsumerConfig{Durable: "late", FilterSubject: "drain.complete"})
		testenv.Check(t, err)
		for _, node := range []string{"node-1", "node-2"} {
			msg, err := consumer.Next(jetstream.FetchContext(ctx))
			testenv.Check(t, err)
			ending := &ebbv1.DrainEnded{}
			testenv.Check(t, proto.Unmarshal(msg.Data(), ending))
			equal(t, "the completion that "+user+" replays", ending.Node.Name, node)
		}
	}
}

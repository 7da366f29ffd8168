package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/explain"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var quiet = nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})

// issue issues a login with the flags of 'ebb credentials add', and returns the flag that logs a command in with it.
func (s *stack) issue(file, flags string) string {
	s.Helper()
	s.ebb("credentials add --out " + file + " " + flags).Exits(0)
	return " --creds " + file
}

func (s *stack) connectWith(file string) *nats.Conn {
	return s.Connect(bus.Credentials(s.Path(file)), quiet)
}

func (s *stack) rejection() *ebbv1.Rejected {
	s.Helper()
	rejected := &ebbv1.Rejected{}
	s.receive(bus.DrainRejected, rejected)
	return rejected
}

// mayPublishOn reports whether NATS lets a connection publish on a subject.
func mayPublishOn(tb testing.TB, nc *nats.Conn, subject string) bool {
	tb.Helper()
	testenv.Check(tb, errors.Join(nc.Publish(subject, nil), nc.Flush()))
	return !strings.Contains(fmt.Sprint(nc.LastError()), fmt.Sprintf("Publish to %q", subject))
}

func TestANodesLoginActsOnItsOwnNodeAndOnNoOther(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	own := s.issue("node", "--node node-1")

	for _, command := range []string{"drain node-2", "drain node-1 node-2", "self-drain --node node-2", "restore node-2", "status node-2"} {
		s.ebb(command + own).Exits(2).Says(`the login of the node node-1 may not act on "node-2"`)
	}
	for _, command := range []string{"drain -l zone", "restore --all"} {
		s.ebb(command + own).Exits(2).Says("must name its own node")
	}
	s.ebb("drain node-1 --update" + own).Exits(2).Says("may not use update")
	s.ebb("drain node-1 --hold-until restored" + own).Exits(2).Says("may not use hold_until")
	for _, command := range []string{"pause", "resume", "cancel node-1", "plan node-1", "events"} {
		s.ebb(command + own).Exits(2).Says("does not let this user do that")
	}
	s.ebb("agent --node node-2" + own).Says(`may not act on`).Kill()
	s.ebb("status").Exits(0).Says("no drains")

	// The node can neither read another's request, nor use up its id.
	s.ebb("drain node-1 --id patch" + own).Exits(0).Says("patch@node-1")
	s.ebb("drain node-2 --id patch").Exits(0).Says("node-2")
	s.ebb("check node-1" + own).Exits(0)
	s.ebb("check node-2" + own).Exits(2).Says("may not act on")
	for _, command := range []string{"status", "status node-1", "status --request patch", "wait patch"} {
		equal(t, "whether ebb "+command+" shows node-2", strings.Contains(s.ebb(command+own).Exits(0).Says("node-1").Stdout(), "node-2"), false)
	}
	s.ebb("restore node-1" + own).Exits(0).Says("node-1: in service")
	s.ebb("wait patch" + own).Exits(1).Says("since put back in service")
	s.ebb("self-drain" + own).Exits(0).Says("node-1")
	s.ebb("restore --self" + own).Exits(0).Says("node-1: in service")

	nc := s.connectWith("node")
	asNode, err := client.New(t.Context(), nc)
	testenv.Check(t, err)
	_, err = asNode.Status(t.Context(), &ebbv1.StatusQuery{EndingOf: s.drainStatus("node-2").DrainId})
	equal(t, "whether the node is refused another's ending", strings.Contains(fmt.Sprint(err), "cannot look up an ending"), true)
	forbidden := slices.Concat(slices.Concat(mayPublish...), internalSubjects, []string{
		"agent.report", "roll.runner", "ebb.token", "$JS.API.INFO", "_INBOX.x",
		"ebb.from.node.node-2.drain.request", "ebb.from.node.node-1.drain.pause", "ebb.from.operator.node-1.drain.request",
	})
	for _, subject := range forbidden {
		equal(t, "whether the node may publish "+subject, mayPublishOn(t, nc, subject), false)
	}
	equal(t, "whether the node may ask for its status", mayPublishOn(t, nc, "ebb.from.node.node-1.drain.status"), true)
	for _, subject := range []string{">", "_INBOX.>", "drain.complete", "ebb.from.node.node-2.>"} {
		_, err := nc.SubscribeSync(subject)
		testenv.Check(t, errors.Join(err, nc.Flush()))
		equal(t, "whether the node may subscribe to "+subject, !strings.Contains(fmt.Sprint(nc.LastError()), fmt.Sprintf("Subscription to %q", subject)), false)
	}
}

func TestEveryRequestRecordsItsVerifiedCaller(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	alice, node := s.issue("alice", "--name alice@example.org --role operator"), s.issue("node", "--node node-1")
	const login = "(login: operator alice@example.org)"

	s.ebb("pause --requested-by bob" + alice).Exits(0)
	s.ebb("drain node-1 --detach --requested-by root" + node).Exits(0)
	s.ebb("drain node-1 --detach --requested-by carol --user requester").Exits(0)
	s.ebb("status node-1").Exits(0).Says("by bob "+login, "requested by root (login: node node-1)", "joined by carol (login: requester)")
	page, err := s.connectAs("ebb").Request(wire.Overview, nil, testenv.Timeout)
	testenv.Check(t, err)
	equal(t, "whether the page's data has the caller", strings.Contains(string(page.Data), `"caller":{"role":"ROLE_NODE","name":"node-1"}`), true)
	s.ebb("cancel node-1" + alice).Exits(0)
	s.ebb("status node-1").Exits(0).Says("cancelled on request " + login)
	s.ebb("resume").Exits(0)
	s.ebb("roll node-2 --id kernel --exec true" + alice).Exits(0)
	s.ebb("report kernel").Exits(0).Says(login)
	s.ebb("drain node-3" + alice).Exits(0)
	s.ebb("restore node-3" + alice).Exits(0)
	s.ebb("events --all"+alice).Says(login+": pause", login+": cancel", "(login: operator): resume", login+": roll", login+": restore", "restored on request "+login).Kill()

	// A named login has the rights of its role, and also works with the usual option for NATS credentials.
	s.ebb("cancel --all" + s.issue("ci", "--name ci --role requester")).Exits(2).Says("does not let this user do that")
	s.ebb("drain node-3" + s.issue("wall", "--name wall --role observer")).Exits(2).Says("does not let this user do that")
	s.ebb("status node-3 --creds wall").Exits(0).Says(login)
	ebb, err := client.New(t.Context(), s.Connect(nats.UserCredentials(s.Path("ci"))))
	testenv.Check(t, err)
	answer, err := ebb.Drain(t.Context(), &ebbv1.DrainRequest{Nodes: []string{"node-3"}})
	testenv.Check(t, err)
	equal(t, "the caller", explain.Caller(answer.Caller), "requester ci")
}

func TestACallerCannotBeForged(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	s.issue("node", "--node node-1")
	s.issue("bob", "--name bob --role operator")
	node, bob := s.connectWith("node"), s.connectWith("bob")
	send := func(nc *nats.Conn, subject, body string) {
		header := nats.Header{"Ebb-Direct": {"1"}, "Nats-Request-Info": {`{"acc": "EBB_OPERATOR", "user": "operator.alice"}`}}
		_, err := nc.RequestMsg(&nats.Msg{Subject: subject, Header: header, Data: []byte(body)}, testenv.Timeout)
		testenv.Check(t, err)
	}

	const own = "ebb.from.node.node-1.drain.request"
	send(node, own, `{"nodes": ["node-2"], "caller": {"role": "ROLE_OPERATOR", "name": "alice"}}`)
	equal(t, "who sent the request with a caller field", explain.Caller(s.rejection().Caller), "node node-1")
	send(node, own, `{"nodes": ["node-1"], "requested_by": "alice (login: operator alice)"}`)
	s.statusSays("node-1", `requested by "alice (login: operator alice)" (login: node node-1)`)

	const alices = "ebb.from.operator.alice.drain.pause"
	equal(t, "whether bob may publish as alice", mayPublishOn(t, bob, alices), false)
	equal(t, "whether bob may publish as the role", mayPublishOn(t, bob, "drain.pause"), false)
	equal(t, "whether the role may publish as alice", mayPublishOn(t, s.connectAs("operator"), alices), false)

	// A permission does not cover the subject of a reply. A consumer that has nothing replies with no bytes, which is a valid pause.
	js, err := jetstream.New(bob)
	testenv.Check(t, err)
	_, err = js.CreateConsumer(t.Context(), bus.EventStream, jetstream.ConsumerConfig{Durable: "empty", FilterSubject: "roll.halted"})
	testenv.Check(t, err)
	testenv.Check(t, bob.PublishRequest("$JS.API.CONSUMER.MSG.NEXT.EBB_EVENTS.empty", alices, []byte(`{"no_wait": true, "batch": 1}`)))
	rejected := s.rejection()
	equal(t, "why a reply on alice's subject is refused", rejected.Cause, "a message on a login's own subject needs the header Ebb-Direct: 1")
	equal(t, "who is said to have sent it", explain.Caller(rejected.Caller), "")
}

func TestARevokedLoginIsDisconnectedAndRefused(t *testing.T) {
	t.Parallel()
	s := newStack(t, append(watchersAndCoordinator, simBridge)...).ready()
	revoked, kept := s.issue("one", "--node node-1"), s.issue("two", "--node node-2")
	live, other := s.connectWith("one"), s.connectWith("two")
	s.ebb("status" + revoked).Exits(0)

	s.ebb("credentials revoke --node node-1").Exits(0)
	s.ebb("drain node-1" + revoked).Exits(1).Says("does not take this login")
	testenv.Await(t, "the revoked connection to be closed", live.IsClosed)
	testenv.Check(t, other.Flush())
	equal(t, "the other node's reconnections", other.Stats().Reconnects, 0)

	s.services["nats"].Kill()
	s.start("nats")
	s.ebb("status --timeout 1m" + kept).Exits(0)
	s.ebb("status" + revoked).Exits(1).Says("does not take this login")
}

func TestALoginIsIssuedAndRevokedOnEveryServerOfACluster(t *testing.T) {
	t.Parallel()
	s := bareStack(t)
	s.Env = []string{"EBB_SECRETS=" + testenv.Secrets, "EBB_LOGINS=elsewhere"}
	testenv.Check(t, os.Mkdir(s.Path("elsewhere"), 0o700))
	var servers, peers []string
	for range testenv.Replicas {
		servers, peers = append(servers, fmt.Sprint("127.0.0.1:", testenv.FreePort(t))), append(peers, fmt.Sprint("127.0.0.1:", testenv.FreePort(t)))
	}
	for i, listen := range servers {
		name := fmt.Sprint("nats-", i)
		s.services[name] = s.Serve(nil, "nats", "--name", name, "--data", name, "--listen", listen, "--peer-listen", peers[i], "--peers", strings.Join(peers, ","))
	}
	s.ready().Serve(nil, "--cluster", "sim", "--nats", servers[0]).Ready()

	own := s.issue("node", "--node node-1")
	var live []*nats.Conn
	for _, server := range servers {
		s.ebb("drain node-1 --detach --nats " + server + own).Exits(0)
		nc, err := nats.Connect(server, bus.Credentials(s.Path("node")), nats.NoReconnect(), nats.Timeout(testenv.Timeout))
		testenv.Check(t, err)
		live = append(live, nc)
	}
	s.ebb("credentials revoke --node node-1").Exits(0)
	for i, nc := range live {
		testenv.Await(t, "the end of the connection to "+servers[i], nc.IsClosed)
	}
}

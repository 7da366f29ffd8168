package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/internal/testenv"
)

func TestTheStepRunnerFollowsItsOwnPolicyAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	server, s := newStepServer(t), newStack(t, "nodewatcher", "jobwatcher", "deadline", simBridge)
	policy := fmt.Appendf(nil, `steps: [{name: ask, at: start, http: {url: "%s/SECRET-PATH", bearer_token: {file: token}}}]`, server.url)
	s.writePolicy(string(policy))
	testenv.Check(t, os.WriteFile(s.Path("own.yaml"), []byte("{}"), 0o600))
	inside := s.connectAs("ebb")
	reports, err := inside.SubscribeSync("gate.runner")
	testenv.Check(t, errors.Join(err, inside.Flush()))
	s.start("coordinator --config policy.yaml", "steprunner --config own.yaml --log-level debug")
	runner := s.ready().services["steprunner"]

	// A runner that has no steps sends nothing.
	drain := s.ebb("drain node-1")
	s.statusSays("node-1", "ask", "runner")
	wantSilent(t, inside, []*nats.Subscription{reports})

	testenv.Check(t, os.WriteFile(s.Path("own.yaml"), policy, 0o600))
	runner.Signal(syscall.SIGHUP).Says("a step cannot run")
	s.monitor.metricsSay("steprunner", `ebb_steprunner_problems{kind="unusable_step"} 1`)
	s.statusSays("node-1", "open token: no such file")
	testenv.Check(t, os.WriteFile(s.Path("token"), []byte("SECRET-TOKEN\n"), 0o600))
	call := server.next("ask", "node-1")
	equal(t, "the header", call.header.Get("Authorization"), "Bearer SECRET-TOKEN")
	call.answer(http.StatusForbidden, "SECRET-TOKEN may not call /SECRET-PATH")
	s.statusSays("node-1", "answered 403 Forbidden: [hidden] may not call [hidden]")
	s.monitor.metricsSay("steprunner", `ebb_step_runs_total{outcome="failed",step="ask"} 1`, "ebb_steps_running 0")

	events := s.ebb("events --all --json --user observer").Says(`"subject":"gate.failed"`)
	shown := []string{events.Stdout(), drain.Stderr(), s.output("status --json"), runner.Stderr(), s.services["coordinator"].Stderr()}
	s.terminate("coordinator")
	s.monitor.notReady("steprunner", "no coordinator is answering")
	s.terminate("steprunner", "nats")
	stored := testenv.Start(t, s.Path(""), nil, "grep", "-rohaE", "SECRET|answered 403", "--include=*.blk").Exits(0).Says("answered 403")
	for _, text := range append(shown, stored.Stdout()) {
		if strings.Contains(text, "SECRET") {
			t.Errorf("a secret shows in %s", text)
		}
	}
}

func TestAfterSIGTERMTheResultsOfTheRunningStepsAreStored(t *testing.T) {
	t.Parallel()
	server, s := newStepServer(t), bareStack(t)
	s.writePolicy(fmt.Sprintf(`steps:
  - {name: once, at: start, command: 'echo "$EBB_NODE" >>runs; until [ -e go ] || [ "$EBB_NODE" = node-2 ]; do sleep 0.05; done'}
  - {name: slow, at: start, http: {url: %q}}`, server.url))
	serve := func() *testenv.Service {
		return s.Serve(nil, "--cluster", "sim", "--sim-start-delay", "10ms", "--config", "policy.yaml").Ready()
	}
	first := serve()
	s.ebb("drain node-1 --id one --detach").Exits(0)
	s.ebb("drain node-2 --id two --detach").Exits(0)
	interrupted := server.next("slow", "node-2")
	runs := func() int {
		data, _ := os.ReadFile(s.Path("runs"))
		return strings.Count(string(data), "\n")
	}
	testenv.Await(t, "both commands", func() bool { return runs() == 2 })

	// The command ends in time, and the call does not.
	first.Signal(syscall.SIGTERM).Says("waiting for the running steps")
	testenv.Check(t, os.WriteFile(s.Path("go"), nil, 0o600))
	equal(t, "whether a result was left behind", strings.Contains(first.Exits(0).Says("was interrupted").Stderr(), "could not store"), false)

	serve()
	keys := map[string]string{}
	for range 2 {
		call := server.receive()
		keys[call.Node.Name] = call.Key
		call.answer(http.StatusOK, "")
	}
	s.ebb("wait one").Exits(0)
	s.ebb("wait two").Exits(0)
	equal(t, "the key of the call that was interrupted", keys["node-2"], interrupted.Key)
	equal(t, "the runs of the command", runs(), 2)
}

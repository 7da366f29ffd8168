package scenario

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/limits"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestThreeRequestsMakeOneDrain(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.mayForceAfter(10 * time.Minute)
	r.began = r.now
	first := `{"id":"a","nodes":["n1"],"deadline":"3600s","meta":{"ticket":"OPS-7"}}`
	r.request(first)
	r.request(first, `{"id":"b","nodes":["n1"],"deadline":"600s"}`)

	answers := eventsOf[*ebbv1.Accepted](r)
	r.equal("answers", len(answers), 2)
	r.equal("joined", []bool{answers[0].Nodes[0].AlreadyScheduled, answers[1].Nodes[0].AlreadyScheduled}, []bool{false, true})
	ending := r.awaitComplete("n1")
	r.wantEndedAt(ending, 10*time.Minute+time.Second)
	r.equal("drain ids", []string{answers[0].Nodes[0].DrainId, answers[1].Nodes[0].DrainId}, []string{ending.DrainId, ending.DrainId})
	r.equal("requests", []string{ending.Requests[0].Id, ending.Requests[0].Meta["ticket"], ending.Requests[1].Id}, []string{"a", "OPS-7", "b"})

	r.restore("n1")
	r.start(coordinatorProcess)
	r.request(first)
	r.pass(time.Minute)
	r.equal("endings", len(eventsOf[*ebbv1.DrainEnded](r)), 1)
}

func TestAnUpdateMovesTheTimerAndDoesNotNarrowTheDrain(t *testing.T) {
	r := newRig(t, "n1")
	r.run(sim.Job{Name: "job", Class: batch}, "n1")
	r.run(sim.Job{Name: "shipper", Class: system}, "n1")
	r.mayForceAfter(5 * time.Minute)
	r.drain("n1", `"deadline":"1m"`)
	r.request(`{"nodes":["n1"],"update":true,"deadline":"5m","ignore_system":true}`)
	r.wantText(r.warnings(), "moves more than this request asks for")
	r.equal("exempt", jobsOf(r.awaitComplete("n1").Exempt), "")
	r.wantCalls("0s cordon n1", "5m0s stop job n1", "5m1s stop shipper n1")
}

func TestConcurrencyKeepsOrderAndEachDeadlineCountsFromItsStart(t *testing.T) {
	r := newRig(t, "n1", "n2", "n3", "n4", "n5")
	r.run(sim.Job{Name: "job", Class: batch}, "n1", "n2", "n3", "n4", "n5")
	r.mayForceAfter(0)
	r.began = r.now
	r.request(`{"nodes":["n4","n2","n3","n1","n2","n5"],"concurrency":2,"deadline":"60s","max_failures":0}`)
	r.wantBlocker("n1", ebbv1.BlockReason_BLOCK_REASON_QUEUED, "2 nodes at a time")
	r.pass(10 * time.Second)
	r.start(coordinatorProcess)
	r.pass(10 * time.Second)
	r.request(`{"nodes":["n5"],"now":true}`)
	r.awaitComplete("n1")
	r.wantCalls("0s cordon n4", "0s cordon n2", "20s cordon n5", "20s stop job n5", "1m0s stop job n4", "1m0s stop job n2",
		"1m1s cordon n3", "1m1s cordon n1", "2m1s stop job n3", "2m1s stop job n1")
}

func TestBadRequestsAreRejectedAndBlockNothing(t *testing.T) {
	r := newRig(t, "n1", "twin", "other")
	r.Twin("twin")
	tooMany, _ := json.Marshal(strings.Fields(strings.Repeat("n1 ", 20_001)))
	for body, cause := range map[string]string{
		``:                                 "empty",
		"\xff\xfe junk":                    "neither protobuf nor a JSON object",
		"\xf8\x06\x01":                     "field 111",
		`{"nodes":["n1"]`:                  "bad JSON",
		`{}`:                               "names no node",
		`{"nodes":"n1"}`:                   "bad JSON",
		`{"nodes":[" "]}`:                  "name is empty",
		`{"nodes":["n1"],"dedline":"1s"}`:  `unknown field "dedline"`,
		`{"nodes":["n1","n9"]}`:            `unknown node "n9"`,
		`{"nodes":["n1","twin"]}`:          `ambiguous node "twin"`,
		`{"nodes":["n1"],"deadline":600}`:  "600",
		`{"nodes":["n1"],"deadline":"0s"}`: "either now or no_deadline",
		`{"nodes":["n1"],"settle":"-1s"}`:  "settle is negative",

		`{"nodes":["n1"],"deadline":"-5m"}`:                                 "deadline is negative",
		`{"nodes":["n1"],"deadline":"300000000000s"}`:                       "365 days",
		`{"nodes":["n1"],"on_deadline":"explode"}`:                          "explode",
		`{"nodes":["n1"],"on_deadline":7}`:                                  "neither force nor fail",
		`{"nodes":["n1"],"now":true,"deadline":"1s"}`:                       "now and deadline contradict",
		`{"nodes":["n1"],"now":true,"on_deadline":"fail"}`:                  "contradict",
		`{"nodes":["n1"],"no_deadline":true,"deadline":"1s"}`:               "contradict",
		`{"nodes":["n1"],"nodes":["other"],"deadline":"1m"}`:                "duplicate field",
		`{"nodes":` + string(tooMany) + `}`:                                 "the limit is 20000",
		`{"nodes":["n1"],"id":"` + strings.Repeat("é", 200) + `"}`:          "the id is 400 bytes",
		`{"nodes":["n1"],"meta":{"k":"` + strings.Repeat("x", 5000) + `"}}`: "the limit is 4096",
	} {
		before := len(r.events)
		r.request(body)
		if len(r.events) != before+1 {
			t.Fatalf("%.80q caused %v", body, r.events[before:])
		}
		r.wantText(last[*ebbv1.Rejected](r).Cause, cause)
	}
	r.equal("acceptances", len(eventsOf[*ebbv1.Accepted](r)), 0)
	r.wantCalls()
	r.drain("n1")
	r.awaitComplete("n1")
}

func TestARejectedRequestIsAnsweredOnceAndMayBeCorrected(t *testing.T) {
	r := newRig(t, "n1")
	r.request(`{"nods":["n1"],"id":"r1"}`, `{"nods":["n1"],"id":"r1"}`)
	r.equal("rejections", len(eventsOf[*ebbv1.Rejected](r)), 1)
	r.equal("the id", last[*ebbv1.Rejected](r).RequestId, "r1")
	r.request(`{"nodes":["n1"],"id":"r1"}`)
	r.awaitComplete("n1")
}

func TestANodeGoesByNameIDOrPrefix(t *testing.T) {
	r := newRig(t, "a.b *>\n\x1b[2J é")
	r.drain(r.bridgeMirror().NodeIDs()[0][:4])
	id := last[*ebbv1.DrainEnded](r).Node.Id
	r.request(fmt.Sprintf(`{"nodes":[%q]}`, id), `{"nodes":["a.b *>\n\u001b[2J é"]}`)
	r.equal("acceptances", len(eventsOf[*ebbv1.Accepted](r)), 3)
	r.request(fmt.Sprintf(`{"nodes":[%q]}`, id[:1]))
	r.wantText(last[*ebbv1.Rejected](r).Cause, "at least 4 characters")
}

func TestARequestThatSpansCommitsSurvivesACrashBetweenAnyTwo(t *testing.T) {
	var nodes []string
	for i := range 2500 {
		nodes = append(nodes, fmt.Sprintf("n%d", i))
	}
	list, _ := json.Marshal(nodes)
	for stored := range 3 {
		t.Run(fmt.Sprint(stored), func(t *testing.T) {
			r := newRig(t, nodes...)
			r.run(sim.Job{Name: "job", Class: batch}, "n0")
			r.commitsLeft = stored
			r.request(`{"id":"big","nodes":` + string(list) + `}`)
			r.equal("answers before the crash", len(eventsOf[*ebbv1.Accepted](r)), 0)
			r.start(coordinatorProcess)
			r.pass(time.Second)

			r.equal("answers", len(eventsOf[*ebbv1.Accepted](r)), 1)
			answer, drains := last[*ebbv1.Accepted](r), map[string]bool{}
			for _, node := range answer.Nodes {
				drains[node.DrainId] = true
				r.equal("joined", node.AlreadyScheduled, false)
			}
			r.equal("drains", len(drains), len(nodes))
			r.equal("started", len(eventsOf[*ebbv1.DrainStarted](r)), 1)

			listed := 0
			for query := (&ebbv1.StatusQuery{RequestId: "big"}); ; {
				page := r.coordinator.Reporter.Status(query, r.now)
				listed += len(page.Drains)
				if query.Page = page.NextPage; query.Page == "" {
					break
				}
			}
			r.equal("drains in the pages of status", listed, len(nodes))

			r.commitsLeft = stored
			r.send(wire.DrainCancel, `{"request_id":"big"}`)
			r.start(coordinatorProcess)
			r.pass(time.Second)
			r.equal("endings", len(eventsOf[*ebbv1.DrainEnded](r)), len(nodes))
			r.equal("started", len(eventsOf[*ebbv1.DrainStarted](r)), 1)
		})
	}
}

func TestOldRecordsAreForgottenButNotACordon(t *testing.T) {
	r := newRig(t, "n1", "n2")
	r.request(`{"id":"a","nodes":["n1","n2"]}`)
	r.restore("n2")
	r.pass(2 * time.Second)
	r.now = r.now.Add(limits.Retention + time.Hour)
	r.pass(2 * time.Second)
	r.coordinator.Inbox.Recall(r.lookUp("a"))
	reply := r.coordinator.Reporter.Status(&ebbv1.StatusQuery{RequestId: "a"}, r.now)
	r.equal("what is left", []any{len(reply.Drains), reply.Drains[0].Node.Name, reply.Answer == nil}, []any{1, "n1", true})
	r.restore("n1")
	r.equal("cordoned", r.witness.cordoned["n1"], false)
}

func TestWhatTheClusterCannotDoIsRejected(t *testing.T) {
	r := newRig(t, "n1")
	// Allocs with no labels would match nothing, and the node would seem empty.
	r.drain("n1", `"pod_selector":"app=web"`)
	r.wantText(last[*ebbv1.Rejected](r).Cause, "a pod selector does not work on sim")
	r.drain("n1", `"grace_period":"5s"`)
	r.wantText(last[*ebbv1.Rejected](r).Cause, "a grace period cannot be set on sim")
	r.drain("n1", `"deadline":600`)
	r.wantText(last[*ebbv1.Rejected](r).Cause, "deadline is 600, and must be a duration")
	r.wantCalls()
}

package api_test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/wire"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestTheDocumentIsValidAndAgreesWithTheManual(t *testing.T) {
	r := newRig(t, "")
	document, err := openapi3.NewLoader().LoadFromData([]byte(r.as("").get("/v1/openapi.json").body))
	testenv.Check(t, err)
	testenv.Check(t, document.Validate(t.Context()))
	manual, err := os.ReadFile("../../docs/reference/api.md")
	testenv.Check(t, err)
	rows := regexp.MustCompile("(?m)^\\| `(GET|POST) (/v1/\\S+)` .* `(\\w+)` \\|$").FindAllStringSubmatch(string(manual), -1)
	if len(rows) != document.Paths.Len() {
		t.Errorf("the manual has %d routes, and the document %d", len(rows), document.Paths.Len())
	}
	for _, row := range rows {
		if item := document.Paths.Value(row[2]); item == nil || !strings.Contains(item.GetOperation(row[1]).Description, "role "+row[3]) {
			t.Errorf("the document does not agree with %s", row[0])
		}
	}
	events := document.Paths.Value("/v1/events").Get.Extensions["x-events"].(map[string]any)
	for _, subject := range wire.EventSubjects() {
		if events[subject] == nil {
			t.Errorf("the document lacks the event %s", subject)
		}
	}
}

func TestARequestIsCompleteOnlyWhenEveryNodeIs(t *testing.T) {
	r := newEbb(t)
	c := r.role("operator")
	c.post("/v1/plan", `{"nodes": ["node-1"]}`).is(http.StatusOK, "node-1")
	c.post("/v1/pause", "").is(http.StatusOK, "REQUEST_KIND_PAUSE")
	answer := c.post("/v1/drains", `{"id": "a/../b c", "nodes": ["node-1"], "meta": {"ticket": "OPS-7"}}`).is(http.StatusAccepted)
	location, err := answer.Location()
	testenv.Check(t, err)
	path, check := strings.TrimPrefix(location.String(), r.url), "/v1/nodes/node-1/check?drainId="+answer.field("drainId")
	c.get(path+"?wait=100ms").is(http.StatusAccepted, "RUNNING", `"ended":false`, `"complete":false`, "PAUSED")
	c.get(check).is(http.StatusOK, `"safe":false`, "has not ended")
	c.get("/v1/status?openOnly=true").is(http.StatusOK, "node-1", `"pauses"`)

	c.post("/v1/resume", "{}").is(http.StatusOK)
	c.get(path+"?wait=5m").is(http.StatusOK, `"ended":true`, `"complete":true`, "OPS-7")
	c.get(check).is(http.StatusOK, `"safe":true`)
	c.get("/v1/nodes/node-1/check?drain_id=other").is(http.StatusOK, `"safe":false`)
	c.get("/v1/nodes/node-1").is(http.StatusOK, `"timeline"`)
	c.post("/v1/restore", `{"nodes": ["node-1"]}`).is(http.StatusOK)
	c.get(path).is(http.StatusConflict, "REVOKED", `"complete":false`)

	// The second node waits for an hour, and is then cancelled.
	c.post("/v1/drains", `{"id": "two", "nodes": ["node-2", "node-3"], "spacing": "1h"}`).is(http.StatusAccepted)
	testenv.Await(t, "the first ending", func() bool {
		return strings.Contains(c.get("/v1/requests/two").is(http.StatusAccepted).body, "PHASE_COMPLETE")
	})
	c.post("/v1/cancel", `{"nodes": ["node-3"]}`).is(http.StatusOK)
	c.get("/v1/requests/two?wait=1m").is(http.StatusConflict, "STATE_CANCELLED", `"ended":true`, `"complete":false`, "node-3: cancelled")

	c.post("/v1/drains", `{"id": "late", "nodes": ["node-4"], "deadline": "1ms", "on_deadline": "fail"}`).is(http.StatusAccepted)
	c.get("/v1/requests/late?wait=1m").is(http.StatusConflict, "STATE_FAILED", `"complete":false`)

	// A later drain that completes does not change what became of an earlier request for its node.
	c.post("/v1/restore", `{"all": true}`).is(http.StatusOK)
	c.post("/v1/drains", `{"id": "again", "nodes": ["node-1", "node-4"]}`).is(http.StatusAccepted)
	c.get("/v1/requests/again?wait=1m").is(http.StatusOK)
	c.get("/v1/requests/late?wait=1m").is(http.StatusConflict, "STATE_FAILED")
	c.get(path+"?wait=1m").is(http.StatusConflict, "REVOKED")
}

func TestARepeatedRequestChangesNothing(t *testing.T) {
	r := newEbb(t)
	c := r.role("operator").with("Idempotency-Key", `"k1"`)
	first := c.post("/v1/drains", `{"nodes": ["node-1"]}`).is(http.StatusAccepted, `"requestId":"k1"`)
	c.get("/v1/requests/k1?wait=1m").is(http.StatusOK)
	restore := c.with("Idempotency-Key", "k2")
	restore.post("/v1/restore", `{"nodes": ["node-1"]}`).is(http.StatusOK)

	c.post("/v1/drains", `{"id": "k1", "nodes": ["node-1"]}`).is(http.StatusAccepted, first.body)
	c.post("/v1/drains", `{"nodes": ["node-2"]}`).is(http.StatusConflict, "other nodes")
	c.post("/v1/drains", `{"nodes": ["node-1"], "now": true}`).is(http.StatusConflict, "or options")
	c.post("/v1/pause", `{}`).is(http.StatusConflict, "another kind")
	c.post("/v1/drains", `{"id": "k3", "nodes": ["node-1"]}`).is(http.StatusBadRequest, "differ")
	restore.post("/v1/restore", `{"nodes": ["node-2"]}`).is(http.StatusConflict, "other nodes")
	if status := c.get("/v1/status").is(http.StatusOK, first.field("drainId"), `"revoked":true`); strings.Contains(status.body, "node-2") {
		t.Errorf("another drain was made: %s", status.body)
	}
}

func TestARollCanBeFollowedAndCancelled(t *testing.T) {
	r := newEbb(t)
	ebb, err := client.New(t.Context(), r.connect())
	testenv.Check(t, err)
	step := &ebbv1.StepSpec{Name: "exec", Point: ebbv1.StepPoint_STEP_POINT_EMPTY}
	_, err = ebb.Roll(t.Context(), &ebbv1.RollRequest{Id: "december", All: true, Steps: []*ebbv1.StepSpec{step}})
	testenv.Check(t, err)
	c := r.role("operator")
	c.get("/v1/requests/december").is(http.StatusAccepted, "STATE_RUNNING", `"queued":4`)
	c.get("/v1/rolls/december").is(http.StatusOK, "ROLL_STATE_RUNNING")
	// The roll starts no node, since nobody runs its step. The node has both a drain and a part in the roll to cancel.
	c.post("/v1/pause", "").is(http.StatusOK)
	c.post("/v1/drains", `{"nodes": ["node-1"]}`).is(http.StatusAccepted)
	c.post("/v1/cancel", `{"nodes": ["node-1"]}`).is(http.StatusOK)
	c.post("/v1/cancel", `{"requestId": "december"}`).is(http.StatusOK)
	c.get("/v1/requests/december?wait=1m").is(http.StatusConflict, "REQUEST_STATE_CANCELLED")
	c.get("/v1/rolls/december/report").is(http.StatusOK, "node-4", "ROLL_PHASE_CANCELLED")
}

func TestACordonStaysUntilARestore(t *testing.T) {
	c := newEbb(t).role("operator")
	cordon := c.with("Idempotency-Key", "disk")
	first := cordon.post("/v1/cordon", `{"nodes": ["node-1"], "message": "disk errors"}`).is(http.StatusOK, "REQUEST_KIND_CORDON", "ROLE_OPERATOR")
	c.get("/v1/nodes/node-1").is(http.StatusOK, `"cordons"`, "disk errors")
	cordon.post("/v1/cordon", `{"nodes": ["node-1"]}`).is(http.StatusOK, first.body)
	cordon.post("/v1/cordon", `{"nodes": ["node-2"]}`).is(http.StatusConflict, "other nodes")
	c.post("/v1/restore", `{"nodes": ["node-1"]}`).is(http.StatusOK)
	testenv.Await(t, "the cordon to go", func() bool { return !strings.Contains(c.get("/v1/status").is(http.StatusOK).body, `"cordons"`) })
}

func TestBadInputIsNamed(t *testing.T) {
	c := newEbb(t).role("operator")
	for _, bad := range []struct {
		line, body string
		status     int
		says       string
	}{
		{"POST /v1/drains", `{"id": "r", "nodes": ["n9"]}`, 422, `unknown node \"n9\"`},
		{"GET /v1/requests/r", "", 409, "REJECTED"},
		{"POST /v1/plan", `{"nodes": ["n9"]}`, 422, "unknown node"},
		{"POST /v1/restore", `{"nodes": ["n9"]}`, 422, "unknown node"},
		{"POST /v1/cordon", `{"nodes": ["n9"]}`, 422, "unknown node"},
		{"POST /v1/cordon", `{}`, 400, "node"},
		{"POST /v1/cordon", `{"nodes": ["node-1"], "selector": "zone"}`, 400, "either"},
		{"POST /v1/drains", ``, 400, "node"},
		{"POST /v1/cancel", `{}`, 400, "node"},
		{"POST /v1/drains", `{"nodes": ["node-1"]`, 400, "bad JSON at byte"},
		{"POST /v1/drains", `{"nodes": "node-1"}`, 400, "must be a list"},
		{"POST /v1/drains", `{"nodes": ["node-1"], "dryRun": true}`, 400, "dryRun"},
		{"POST /v1/drains?dryRun=true", `{"nodes": ["node-1"]}`, 400, "dryRun"},
		{"POST /v1/drains?now=true", `{"nodes": ["node-1"]}`, 400, "no query parameter"},
		{"POST /v1/plan", `{"nodes": ["node-1"], "now": true, "deadline": "1m"}`, 400, "contradict"},
		{"POST /v1/pause", "{\x00}\x00", 400, "UTF-8"},
		{"POST /v1/pause", "name=incident", 400, "bad JSON"},
		{"POST /v1/drains", strings.Repeat(" ", 1<<20+1), 413, "1048576 bytes"},
		{"GET /v1/drains", "", 405, "only POST"},
		{"GET /v1/nodes/n9/check", "", 404, `"safe":false`},
		{"GET /v1/nodes/n9", "", 404, "unknown node"},
		{"GET /v1/nodes/%FF", "", 400, "UTF-8"},
		{"GET /v1/nodes/node-1/check?drain=d", "", 400, `no query parameter \"drain\"`},
		{"GET /v1/nodes/node-1/check?drainId=", "", 400, "drainId is empty"},
		{"GET /v1/nodes/node-1/check?drainId=a&drain_id=b", "", 400, "more than once"},
		{"GET /v1/status?openOnly=maybe", "", 400, "must be a bool"},
		{"GET /v1/requests/none?wait=30s", "", 404, "no drain request"},
		{"GET /v1/requests/r?wait=30", "", 400, "must be a duration"},
		{"GET /v1/requests/r?wait=6m", "", 400, "from 0s to 5m"},
		{"GET /v1/rolls/none", "", 404, "no roll"},
		{"GET /v1/rolls/none/report", "", 404, "no roll"},
		{"GET /v1/events?subject=drain.done", "", 400, "not the subject"},
		{"GET /v1/events?after=yesterday", "", 400, "neither the id"},
		{"GET /v1/drain", "", 404, "no route"},
	} {
		method, path, _ := strings.Cut(bad.line, " ")
		c.send(method, path, bad.body).is(bad.status, bad.says)
	}
	if status := c.get("/v1/status").is(http.StatusOK); regexp.MustCompile(`"drains"|"pauses"|"cordons"`).MatchString(status.body) {
		t.Errorf("bad input has changed something: %s", status.body)
	}
}

// The API knows this refusal by its wording. Without that, a query would get the 404 of an unknown node.
func TestANameThatTwoNodesHaveIsNotReportedAsUnknown(t *testing.T) {
	r := newEbb(t)
	c := r.role("observer")
	r.fleet.Twin("node-1")
	testenv.Await(t, "the second node", func() bool { return c.get("/v1/nodes/node-1").StatusCode != http.StatusOK })
	c.get("/v1/nodes/node-1").is(http.StatusUnprocessableEntity)
	c.get("/v1/nodes/node-1/check").is(http.StatusUnprocessableEntity, `"safe":false`)
}

func TestWithNoCoordinatorADrainIsNotStored(t *testing.T) {
	r := newRig(t, "")
	var calls sync.WaitGroup
	calls.Go(func() {
		r.as("").post("/v1/drains", `{"nodes": ["node-1"]}`).is(http.StatusServiceUnavailable, "no coordinator", "not stored")
	})
	calls.Go(func() {
		r.as("").post("/v1/pause", `{"id": "p"}`).is(http.StatusGatewayTimeout, "is stored", `"requestId":"p"`)
	})
	r.as("").get("/v1/nodes/node-1/check").is(http.StatusServiceUnavailable, `"safe":false`)
	calls.Wait()
	js, err := streams.Open(t.Context(), r.connect(), 0)
	testenv.Check(t, err)
	requests, err := streams.Info(t.Context(), js, wire.Requests)
	if testenv.Check(t, err); requests.State.Msgs != 1 {
		t.Errorf("%d requests are stored, want only the pause", requests.State.Msgs)
	}
}

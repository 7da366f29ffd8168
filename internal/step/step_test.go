package step

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/webhook"
	"github.com/ebb/ebb/internal/words"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

var grant = &ebbv1.StepGrant{
	Run: &ebbv1.StepRun{GateId: "gate-1", NodeId: "id-1", Step: "switchover", Number: 2}, NodeName: "n1; exit 9", NodeAddress: "10.0.0.1", DrainId: "drain-1",
	Request: &ebbv1.RequestRef{Id: "r1", Message: "patch", RequestedBy: "ops", Meta: map[string]string{"ticket": "7"}},
	Alloc:   &ebbv1.AllocRef{Id: "a1", Name: "db-0", Job: "default/db"},
}

// run returns a result as one line.
func run(ctx context.Context, action Action, timeout time.Duration) string {
	r := Step{Name: "switchover", At: ebbv1.StepPoint_STEP_POINT_MOVE, Timeout: timeout, Action: action}.Run(ctx, grant)
	return fmt.Sprintf("%s|%s|%s|%s", words.Enum(r.Outcome), r.Message, r.Output, r.RetryAfter.AsDuration())
}

func serve(t *testing.T, handle http.HandlerFunc) webhook.Target {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return webhook.Target{URL: webhook.Value{Text: server.URL + "/SECRET"}}
}

func answer(t *testing.T, status int, body string) webhook.Target {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Retry-After", "7")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, strings.ReplaceAll(body, "PATH", r.URL.Path))
	})
}

func TestACommandGetsItsGateAndOnlyTheVariablesThatItAsksFor(t *testing.T) {
	t.Setenv("NOMAD_TOKEN", "of the cluster")
	t.Setenv("EBB_PASSWORD", "of NATS")
	t.Setenv("PGPASSWORD", "asked for")
	text := `echo "$EBB_NODE,$EBB_STEP,$EBB_STEP_AT,$EBB_IDEMPOTENCY_KEY,$EBB_REQUEST,$EBB_WORKLOAD,$EBB_ALLOC,$NOMAD_TOKEN,$EBB_PASSWORD,$PGPASSWORD"; exit 75`
	want := `not_yet|answered "not yet"|n1; exit 9,switchover,move,gate-1,r1,default/db,db-0,,,asked for` + "\n|0s"
	if got := run(t.Context(), Command{text, []string{"PGPASSWORD"}}, time.Minute); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := run(t.Context(), Command{"true", []string{"NOT_SET"}}, time.Minute); !strings.HasPrefix(got, "not_yet|cannot be started: the environment variable NOT_SET") {
		t.Errorf("without its variable: %s", got)
	}
}

func TestACommandThatIsCutShortHasNotPassed(t *testing.T) {
	if got := run(t.Context(), Command{Text: "sleep 60"}, 100*time.Millisecond); !strings.HasPrefix(got, "unknown|did not end within 0.1s") {
		t.Errorf("at its timeout: %s", got)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if got := run(ctx, Command{Text: "trap 'exit 0' TERM; sleep 60 & wait"}, time.Minute); !strings.HasPrefix(got, "unknown|was interrupted") {
		t.Errorf("when it is interrupted: %s", got)
	}
}

func TestTheCallHasTheGateAndItsKey(t *testing.T) {
	requests := make(chan string, 1)
	target := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- fmt.Sprint(r.Method, " ", r.Header.Get("Idempotency-Key"), " ", string(body))
	})
	if got := run(t.Context(), HTTP{target}, time.Minute); got != "done|||0s" {
		t.Fatal(got)
	}
	want := `POST gate-1 {"idempotency_key":"gate-1","step":"switchover","at":"move","drain_id":"drain-1",` +
		`"node":{"id":"id-1","name":"n1; exit 9","address":"10.0.0.1","provider_id":""},` +
		`"request":{"id":"r1","message":"patch","requested_by":"ops","meta":{"ticket":"7"}},"workload":{"name":"default/db","alloc":"db-0","alloc_id":"a1"}}`
	if got := <-requests; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTheReplyDecidesAnHTTPStep(t *testing.T) {
	for status, want := range map[int]string{
		202: "done|||0s",
		429: `not_yet|answered 429 Too Many Requests: \x1b[1m at [hidden]||7s`,
		503: `not_yet|answered 503 Service Unavailable: \x1b[1m at [hidden]||7s`,
		409: `failed|answered 409 Conflict: \x1b[1m at [hidden]||0s`,
		302: "failed|answered 302 Found",
		0:   "not_yet|could not call its server: no answer from 127.0.0.1:",
	} {
		if got := run(t.Context(), HTTP{answer(t, status, "\x1b[1m\nat PATH")}, time.Minute); !strings.HasPrefix(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("%d: got %q, want %q", status, got, want)
		}
	}
}

// The real server is in the end-to-end tests. These are the answers of a proxy, a wrong URL or a store that is partly down.
func TestOnlyACompleteAndEmptyAnswerPassesAPrometheusStep(t *testing.T) {
	const empty, unusable = `"status":"success","data":{"resultType":"vector","result":[]}`, "not_yet|has no usable answer from Prometheus: "
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{200, "{" + empty + "}", "done"},
		{200, `{"warnings":["store 2 is down"],` + empty + "}", "not_yet|has an answer from Prometheus that may be incomplete: store 2 is down"},
		{200, `{"status":"success","data":{"resultType":"matrix","result":[{"metric":{"a":"\u001b"},"values":[[1,"0"]]}]}}`, `not_yet|found 1 result: {a="\x1b"}`},
		{200, `{"status":"success","data":{"resultType":"scalar","result":[1,"0"]}}`, unusable + "the result is not a list of series"},
		{200, `{"status":"success","data":{"resultType":"vector"}}`, unusable},
		{200, `{"status":"success"}`, unusable},
		{200, `{"status":"error","error":"too busy","data":{"resultType":"vector","result":[]}}`, unusable + "too busy"},
		{200, "{" + empty + strings.Repeat(" ", maxAnswerBytes) + "}", unusable + "it is over the limit of 4 MiB"},
		{200, "{}", unusable},
		{200, "<html>Sign in</html>", unusable},
		{204, "", unusable},
		{302, "{" + empty + "}", unusable},
		{404, "no page at PATH", unusable + "client error: 404: no page at [hidden]/api/v1/query"},
		{0, "", unusable + "no answer from 127.0.0.1:"},
	} {
		got := run(t.Context(), Prometheus{Target: answer(t, c.status, c.body), Query: "up == 0"}, time.Minute)
		if !strings.HasPrefix(got, c.want) || strings.Contains(got, "SECRET") {
			t.Errorf("%d %.100s: got %q, want %q", c.status, c.body, got, c.want)
		}
	}
}

func TestAlertsAreChosenByName(t *testing.T) {
	var series []string
	for _, name := range []string{"Watchdog", "DiskSlow", "DiskFull"} {
		series = append(series, `{"metric":{"alertname":"`+name+`"},"value":[1,"1"]}`)
	}
	target := answer(t, 200, `{"status":"success","data":{"resultType":"vector","result":[`+strings.Join(series, ",")+`]}}`)
	for want, filter := range map[string]*AlertFilter{
		"not_yet|found 3 alerts: DiskFull, DiskSlow, Watchdog|": {},
		"not_yet|found 1 alert: DiskFull|":                      {Only: regexp.MustCompile("Disk"), Ignore: regexp.MustCompile("Slow")},
		"done|":                                                 {Ignore: regexp.MustCompile("Disk|Watchdog")},
	} {
		if got := run(t.Context(), Prometheus{target, AlertsQuery(nil, false), filter}, time.Minute); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAVariableInAQueryMatchesOnlyItsValue(t *testing.T) {
	values := map[string]string{"EBB_NODE": `a.b"'\` + "\n$EBB_NODE", "EBB_NODE_ADDRESS": ""}
	for query, want := range map[Query]string{
		`up{a="$EBB_NODE"}`:                     `up{a="a.b\x22\x27\\\n$EBB_NODE"}`,
		`up{a =~ '${EBB_NODE}:.*$', b!="\"$1"}`: `up{a =~ 'a\\.b\x22\x27\\\\\n\\$EBB_NODE:.*$', b!="\"$1"}`,
		"up # it's $this\n{a!~\"x\"}":           "up # it's $this\n{a!~\"x\"}",
		`up{a="$EBB_NODE_ADDRESS"}`:             "$EBB_NODE_ADDRESS has no value",
		"up{a=`$EBB_NODE`}":                     `a variable must be in single or double quotes, as in up{node="$EBB_NODE"}`,
	} {
		got, err := query.expand(values)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
}

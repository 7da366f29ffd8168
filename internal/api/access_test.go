package api_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

func TestALoginMayDoWhatItMayOnNATS(t *testing.T) {
	r := newEbb(t)
	const drain = `{"nodes": ["node-1"]}`
	for _, path := range []string{"/v1/status", "/v1/events", "/", "/events"} {
		if r.as("").get(path).is(http.StatusUnauthorized, "a login is needed").Header.Get("WWW-Authenticate") == "" {
			t.Errorf("%s does not make a browser ask for a login", path)
		}
		r.as(basic("observer", r.password("requester"))).get(path).is(http.StatusUnauthorized, "does not take this login")
	}
	// These calls share a connection, on which NATS reports all their refusals.
	var calls sync.WaitGroup
	for path, role := range map[string]string{"drains": "requester", "cancel": "operator", "cordon": "operator", "restore": "operator"} {
		calls.Go(func() { r.role("observer").post("/v1/"+path, drain).is(http.StatusForbidden, "needs the role "+role) })
	}
	calls.Wait()
	r.role("requester").post("/v1/pause", "").is(http.StatusForbidden, "drain.pause")
	r.role("requester").post("/v1/cordon", drain).is(http.StatusForbidden, "node.cordon")
	r.role("requester").post("/v1/drains", drain).is(http.StatusAccepted, `"caller":{"role":"ROLE_REQUESTER"}`)
	r.role("observer").get("/").is(http.StatusOK, "<title>ebb")
	r.role("observer").follow("/events").await(`"cluster"`)

	alice, _ := r.issue(ebbv1.Role_ROLE_OPERATOR, "alice")
	r.as(basic("bob", alice)).post("/v1/resume", "").is(http.StatusOK, `"caller":{"role":"ROLE_OPERATOR","name":"alice"}`)
	r.as(basic("", alice)).follow("/events").await(`"cluster"`)

	key, _ := r.issue(ebbv1.Role_ROLE_NODE, "node-2")
	node := r.as("Bearer " + key)
	node.post("/v1/drains", drain).is(http.StatusForbidden, "may not act on")
	node.post("/v1/drains", `{"selector": "zone"}`).is(http.StatusForbidden, "its own node")
	node.post("/v1/drains", `{"nodes": ["node-2"], "update": true}`).is(http.StatusForbidden, "update")
	node.post("/v1/drains", `{"nodes": ["node-2"], "holdUntil": "restored"}`).is(http.StatusForbidden, "hold_until")
	node.post("/v1/cancel", drain).is(http.StatusForbidden)
	node.post("/v1/cordon", `{"nodes": ["node-2"]}`).is(http.StatusForbidden, "needs the role operator")
	for _, path := range []string{"/v1/nodes/node-1", "/v1/nodes/node-1/check", "/v1/events", "/v1/rolls/r", "/", "/events"} {
		node.get(path).is(http.StatusForbidden)
	}
	node.post("/v1/drains", `{"id": "own", "nodes": ["node-2"]}`).is(http.StatusAccepted, `"name":"node-2"`)
	node.get("/v1/requests/own?wait=1m").is(http.StatusOK, `"requestId":"own@node-2"`)
	node.get("/v1/nodes/node-2/check").is(http.StatusOK, `"safe":true`)
}

func TestARevokedLoginStopsWorking(t *testing.T) {
	r := newEbb(t)
	key, revoke := r.issue(ebbv1.Role_ROLE_OPERATOR, "alice")
	alice := r.as("Bearer " + key)
	alice.post("/v1/pause", "").is(http.StatusOK)
	alice.post("/v1/drains", `{"id": "held", "nodes": ["node-1"]}`).is(http.StatusAccepted)
	events, page := alice.follow("/v1/events"), alice.follow("/events")
	page.await("node-1")
	var waiting sync.WaitGroup
	waiting.Go(func() { alice.get("/v1/requests/held?wait=5m").is(http.StatusUnauthorized, "revoked") })

	revoke()
	events.await("stream.ended", "ended this login's connection")
	events.awaitEnd()
	page.await("revoked")
	page.awaitEnd()
	waiting.Wait()
	alice.post("/v1/resume", "").is(http.StatusUnauthorized)
	r.role("observer").get("/v1/status").is(http.StatusOK, `"pauses"`)
}

func TestFailedLoginsAreLimitedAndNotLogged(t *testing.T) {
	r := newEbb(t)
	key, revoke := r.issue(ebbv1.Role_ROLE_OPERATOR, "alice")
	revoke()
	const secret = "s3cr3t"
	for _, authorization := range []string{
		basic("operator", secret), basic(secret, ""), basic(key, "x"), basic("alice", key), basic("alice", key[:50]), "Bearer " + key, "Bearer " + secret, secret,
	} {
		if body := r.as(authorization).get("/v1/status").is(http.StatusUnauthorized).body; strings.Contains(body, secret) || strings.Contains(body, key[:50]) {
			t.Errorf("the reply has the secret: %s", body)
		}
	}
	guess := r.as(basic("operator", "guess"))
	for tries := 0; guess.get("/v1/status").StatusCode != http.StatusTooManyRequests; tries++ {
		if tries > 100 {
			t.Fatal("failed logins are not limited")
		}
	}
	// A login that this address has been using goes on working, and so does a new one from elsewhere.
	r.role("observer").get("/v1/status").is(http.StatusOK)
	if status := r.role("operator").from("192.0.2.1:1", "/v1/status"); status != http.StatusOK {
		t.Errorf("another address got %d", status)
	}
	log := r.log.String()
	if !strings.Contains(log, `"from":"127.0.0.1/32"`) || strings.Contains(log, secret) || strings.Contains(log, key[:50]) || strings.Contains(log, r.password("observer")) {
		t.Errorf("the log lacks the refusals, or has a secret:\n%s", log)
	}
}

// from returns the status of a GET that the handler takes to have come from this address. It opens no socket.
func (c caller) from(address, path string) int {
	request, recorder := httptest.NewRequestWithContext(c.Context(), http.MethodGet, "http://localhost"+path, nil), httptest.NewRecorder()
	request.Header, request.RemoteAddr = c.header, address
	c.handler.ServeHTTP(recorder, request)
	return recorder.Code
}

func TestWithoutLoginsOnlyLoopbackIsAnswered(t *testing.T) {
	c := newRig(t, "").withServices().as("")
	c.get("/").is(http.StatusOK)
	for _, host := range []string{"localhost:8080", "[::1]:8080", "127.0.0.1"} {
		c.with("Host", host).get("/v1/status").is(http.StatusOK)
	}
	// NATS would take any password, so a password must not lift the rule.
	for _, c := range []caller{c, c.as(basic("operator", "any"))} {
		c.with("Host", "localhost.example.org").post("/v1/pause", "").is(http.StatusForbidden, "only under the name localhost")
		c.with("X-Forwarded-For", "127.0.0.1").post("/v1/pause", "").is(http.StatusForbidden, "through a proxy")
		c.with("Forwarded", "for=192.0.2.1").get("/v1/openapi.json").is(http.StatusForbidden, "through a proxy")
		for address, want := range map[string]int{"192.0.2.1:1": http.StatusForbidden, "[2001:db8::1]:1": http.StatusForbidden, "[::1]:1": http.StatusOK} {
			if got := c.from(address, "/v1/status"); got != want {
				t.Errorf("from %s: got %d, want %d", address, got, want)
			}
		}
	}
}

func TestCrossSiteRequestsAreRefused(t *testing.T) {
	c := newEbb(t).role("operator").with("Host", "ebb.example.org")
	for _, other := range []caller{c.with("Sec-Fetch-Site", "cross-site"), c.with("Sec-Fetch-Site", "same-site"), c.with("Origin", "https://example.net")} {
		other.post("/v1/pause", "").is(http.StatusForbidden, "cross-site")
		other.get("/v1/status").is(http.StatusForbidden, "cross-site")
		other.send(http.MethodOptions, "/v1/pause", "").is(http.StatusForbidden)
	}
	c.with("Sec-Fetch-Site", "same-origin").with("X-Forwarded-For", "192.0.2.1").post("/v1/pause", `{"name": "own"}`).is(http.StatusOK)
	if status := c.with("Origin", "https://ebb.example.org").get("/v1/status").is(http.StatusOK, `"own"`); strings.Count(status.body, `"caller"`) != 1 {
		t.Errorf("another site has set a pause: %s", status.body)
	}
}

func TestCallsAndStreamsAreLimited(t *testing.T) {
	r := newEbb(t)
	var last *eventStream
	for range 64 {
		last = r.role("observer").follow("/v1/events")
	}
	r.role("operator").get("/v1/events").is(http.StatusServiceUnavailable, "64 streams")
	last.close()
	testenv.Await(t, "the stream's slot", func() bool {
		response := r.role("operator").open(http.MethodGet, "/v1/events", "")
		testenv.Check(t, response.Body.Close())
		return response.StatusCode == http.StatusOK
	})

	// These calls are invalid, and so are quick enough to exceed the rate on a busy machine.
	flood := r.role("requester")
	calls := 0
	for ; flood.from("192.0.2.1:1", "/v1/status?bad") == http.StatusBadRequest && calls < 10_000; calls++ { //nolint:revive // The condition makes the calls.
	}
	if calls < 200 || calls == 10_000 {
		t.Errorf("the limit was reached after %d calls", calls)
	}
	flood.get("/v1/status").is(http.StatusOK)
}

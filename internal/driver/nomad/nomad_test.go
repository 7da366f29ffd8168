package nomad

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/ebb/ebb/internal/driver"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

const password = "hunter2"

// reply is what the fake Nomad says. Its status is 200 unless it is set.
type reply struct {
	status                int
	index, nextPage, body string
}

// replies has a reply for each path, and for a later page under "path#token". All else is 404.
type replies map[string]reply

// servers is the members of a cluster whose servers have these versions. An older one has left, and another is in another region.
func servers(versions ...string) reply {
	members := []string{`{"Status":"left","Tags":{"region":"eu","build":"1.0.0"}}`, `{"Status":"alive","Tags":{"region":"us","build":"1.0.0"}}`}
	for _, version := range versions {
		members = append(members, `{"Status":"alive","Tags":{"region":"eu","build":"`+version+`"}}`)
	}
	return reply{body: `{"ServerRegion":"eu","Members":` + array(members...) + `}`}
}

// serve starts a fake Nomad that is empty and has no ACLs, apart from the replies in overrides. NOMAD_ADDR includes a password.
func serve(t *testing.T, overrides replies) (*Driver, *httptest.Server) {
	t.Helper()
	all := replies{
		"/v1/acl/token/self": {body: `{"AccessorID":"acls-disabled"}`}, "/v1/namespaces": {body: `[{"Name":"default"}]`},
		"/v1/nodes": {body: `[]`}, "/v1/jobs": {body: `[]`}, "/v1/allocations": {body: `[]`}, "/v1/deployments": {body: `[]`},
		"/v1/agent/members": servers("1.11.3"),
	}
	maps.Copy(all, overrides)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r, known := all[strings.TrimSuffix(request.URL.Path+"#"+request.URL.Query().Get("next_token"), "#")]
		if !known {
			r.status = http.StatusNotFound
		}
		w.Header().Set("X-Nomad-Index", "0"+r.index)
		w.Header().Set("X-Nomad-LastContact", "0")
		w.Header().Set("X-Nomad-NextToken", r.nextPage)
		w.WriteHeader(max(r.status, http.StatusOK))
		_, _ = io.WriteString(w, r.body)
	}))
	t.Cleanup(server.Close)
	d, err := driverAt(t, strings.Replace(server.URL, "://", "://ops:"+password+"@", 1))
	if err != nil {
		t.Fatal(err)
	}
	return d, server
}

// driverAt takes nothing from the environment of whoever runs the tests.
func driverAt(t *testing.T, address string) (*Driver, error) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NOMAD_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("NOMAD_ADDR", address)
	return FromEnv(rate.NewLimiter(rate.Inf, 1))
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q does not say %q", err, part)
		}
	}
	if strings.Contains(err.Error(), password) {
		t.Errorf("%q shows the password", err)
	}
}

// watchExpectingError returns the error of a watch that must fail before it reports anything.
func watchExpectingError(t *testing.T, d *Driver) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return d.Watch(ctx, func(r driver.Report) {
		t.Errorf("the watch reported %v", r)
		cancel()
	})
}

func TestADeniedEventStreamFailsTheWatch(t *testing.T) {
	d, server := serve(t, replies{"/v1/event/stream": {body: ""}})
	wantError(t, watchExpectingError(t, d), server.URL, "token is denied")
}

func TestAStreamThatEndsEndsTheWatch(t *testing.T) {
	d, server := serve(t, replies{"/v1/event/stream": {body: "{}\n"}})
	wantError(t, d.Watch(t.Context(), func(driver.Report) {}), server.URL, "lost the event stream")
}

func TestATokenThatSeesPartOfTheClusterIsRefused(t *testing.T) {
	d, server := serve(t, replies{
		"/v1/acl/token/self":      {body: `{"AccessorID":"t1","Type":"client"}`},
		"/v1/acl/policies":        {body: `[{"Name":"nodes"}]`},
		"/v1/acl/policy/nodes":    {body: `{"RulesJSON":{"Node":{"Policy":"write"}}}`},
		"/v1/event/stream":        {body: "{}\n"},
		"/v1/node/n1":             {body: `{"ID":"n1"}`},
		"/v1/node/n1/allocations": {body: `[]`},
	})
	wantError(t, watchExpectingError(t, d), server.URL, "lacks list-jobs, read-job")
	_, err := d.Inspect(t.Context(), &ebbv1.Node{Id: "n1"})
	wantError(t, err, server.URL, "lacks list-jobs, read-job")
}

func TestAnErrorNamesTheAddressAndSaysWhetherTheCallMayHaveTakenEffect(t *testing.T) {
	for status, refused := range map[int]bool{401: true, 403: true, 404: false, 429: false, 500: false} {
		d, server := serve(t, replies{"/v1/node/n1/eligibility": {status: status, body: "no"}})
		err := d.SetCordon(t.Context(), &ebbv1.Node{Id: "n1"}, "d1", true)
		wantError(t, err, server.URL, "eligibility")
		if errors.Is(err, driver.ErrRefused) != refused || errors.Is(err, driver.ErrUnreachable) {
			t.Errorf("%d gives %q, want refused to be %t and unreachable false", status, err, refused)
		}
	}
}

func TestANomadThatIsNotThereIsUnreachable(t *testing.T) {
	d, server := serve(t, nil)
	server.Close()
	equal(t, "the address", d.Address(), server.URL)
	for _, err := range []error{watchExpectingError(t, d), d.Stop(t.Context(), driver.Stop{Alloc: &ebbv1.Alloc{Id: "a1"}, Job: &ebbv1.Job{}})} {
		wantError(t, err, "cannot reach Nomad at "+server.URL)
		if !errors.Is(err, driver.ErrUnreachable) {
			t.Errorf("%q is not ErrUnreachable", err)
		}
	}
}

func TestAnInvalidAddressIsNotShownInTheError(t *testing.T) {
	for _, address := range []string{"ops:" + password + "@127.0.0.1:0", "http://ops:" + password + "%zz@127.0.0.1:0", "127.0.0.1:0"} {
		_, err := driverAt(t, address)
		wantError(t, err, "NOMAD_ADDR must be a URL")
	}
}

func TestStoppingAnAllocThatIsGoneIsNoError(t *testing.T) {
	d, _ := serve(t, replies{"/v1/allocation/there/stop": {status: 500, body: "no leader"}})
	if err := d.Stop(t.Context(), driver.Stop{Alloc: &ebbv1.Alloc{Id: "gone"}, Job: &ebbv1.Job{}}); err != nil {
		t.Error(err)
	}
	wantError(t, d.Stop(t.Context(), driver.Stop{Alloc: &ebbv1.Alloc{Id: "there"}, Job: &ebbv1.Job{}}), "500 no leader")
}

func TestTheOldestServerOfTheRegionMustBeSupported(t *testing.T) {
	d, server := serve(t, replies{"/v1/agent/members": servers("1.11.3", "1.8.4+ent")})
	err := watchExpectingError(t, d)
	if wantError(t, err, "ebb needs Nomad 1.9 or later", server.URL, "version 1.8.4"); !errors.Is(err, driver.ErrRefused) {
		t.Errorf("%q is not ErrRefused", err)
	}
	d, _ = serve(t, replies{"/v1/agent/members": servers("2.0.0-dev", "1.9.0")})
	if err := d.client.checkVersion(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestAPageTokenThatRepeatsFailsTheRead(t *testing.T) {
	d, server := serve(t, replies{
		"/v1/nodes": {nextPage: "a", body: `[]`}, "/v1/nodes#a": {nextPage: "b", body: `[]`}, "/v1/nodes#b": {nextPage: "a", body: `[]`},
	})
	wantError(t, list(t.Context(), d.client, "/v1/nodes", nil, new(uint64), func(*node) error { return nil }), server.URL, `repeats the page token "a"`)
}

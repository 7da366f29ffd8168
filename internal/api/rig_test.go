package api_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/api"
	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/login"
	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/page"
	"github.com/ebb/ebb/internal/testenv"
	"github.com/ebb/ebb/internal/weblogin"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/bridge"
	"github.com/ebb/ebb/services/coordinator"
	"github.com/ebb/ebb/services/deadline"
	"github.com/ebb/ebb/services/jobwatcher"
	"github.com/ebb/ebb/services/nodewatcher"
)

// rig is the API and the page on an embedded NATS server. It checks every reply of the API against the OpenAPI document.
type rig struct {
	*testing.T
	nats     *natsd.Server
	secrets  string
	handler  http.Handler
	url      string
	document *openapi3.T
	// routes finds the path in the document that a request belongs to.
	routes *http.ServeMux
	log    logBuffer
	// fleet is set by withServices.
	fleet *sim.Fleet
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// newRig starts none of ebb's services. NATS has no logins if secrets is empty.
func newRig(t *testing.T, secrets string) *rig {
	t.Parallel()
	r := &rig{T: t, secrets: secrets, routes: http.NewServeMux()}
	log := zerolog.New(&r.log)
	var err error
	r.nats, err = natsd.Start(natsd.Config{Dir: t.TempDir(), Secrets: secrets}, log)
	testenv.Check(t, err)
	t.Cleanup(r.nats.Stop)
	logins, mux := weblogin.NewPool(log), http.NewServeMux()
	logins.Start(t.Context(), weblogin.Server{Own: r.connect(), Transport: []nats.Option{r.nats.InProcessWithoutLogin()}})
	mux.Handle(api.Prefix, api.Handler(logins))
	mux.Handle("/", page.Handler([]string{"127.0.0.1"}, logins, api.WhyReadOnly))
	// The prefix stands for that of a reverse proxy.
	server := httptest.NewServer(http.StripPrefix("/ebb", mux))
	t.Cleanup(server.Close)
	r.handler, r.url = mux, server.URL+"/ebb"

	r.document, err = openapi3.NewLoader().LoadFromData([]byte(r.as("").get("/v1/openapi.json").is(http.StatusOK).body))
	testenv.Check(t, err)
	for path, item := range r.document.Paths.Map() {
		for method := range item.Operations() {
			r.routes.Handle(method+" /ebb"+path, http.NotFoundHandler())
		}
	}
	// A client has to accept fields that a later release adds, but this release must send none that it does not describe.
	for _, schema := range r.document.Components.Schemas {
		schema.Value.WithoutAdditionalProperties()
	}
	return r
}

// newEbb returns a rig with logins, whose services drain node-1 to node-4 of a simulated cluster.
func newEbb(t *testing.T) *rig { return newRig(t, t.TempDir()).withServices() }

func (r *rig) connect() *nats.Conn {
	nc, err := nats.Connect("", r.nats.InProcess(), nats.Timeout(time.Minute))
	testenv.Check(r, err)
	r.Cleanup(nc.Close)
	return nc
}

func (r *rig) withServices() *rig {
	cluster := bridge.Simulator(bridge.SimulatorConfig{Nodes: 4, AllocsPerNode: 1, StartDelay: 20 * time.Millisecond})
	r.fleet = driver.Link(cluster).Driver().(*sim.Fleet)
	for _, run := range []func(context.Context, *nats.Conn) error{
		func(ctx context.Context, nc *nats.Conn) error {
			return bridge.Run(ctx, bridge.Config{NATS: nc, Cluster: cluster})
		},
		func(ctx context.Context, nc *nats.Conn) error {
			return coordinator.Run(ctx, coordinator.Config{NATS: nc})
		},
		func(ctx context.Context, nc *nats.Conn) error {
			return nodewatcher.Run(ctx, nodewatcher.Config{NATS: nc})
		},
		func(ctx context.Context, nc *nats.Conn) error {
			return jobwatcher.Run(ctx, jobwatcher.Config{NATS: nc})
		},
		func(ctx context.Context, nc *nats.Conn) error { return deadline.Run(ctx, deadline.Config{NATS: nc}) },
	} {
		nc := r.connect()
		var running sync.WaitGroup
		running.Go(func() {
			if err := run(r.Context(), nc); err != nil {
				r.Error(err)
			}
		})
		r.Cleanup(running.Wait)
	}
	testenv.Await(r, "the mirror", func() bool {
		return strings.Contains(r.role("observer").get("/v1/nodes/node-4/check").body, "not been drained")
	})
	return r
}

// caller sends requests with these headers.
type caller struct {
	*rig
	header http.Header
}

func (r *rig) as(authorization string) caller {
	return caller{r, http.Header{}}.with("Authorization", authorization)
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func (r *rig) password(role string) string {
	password, err := natsd.ReadPassword(r.secrets + "/" + role)
	testenv.Check(r, err)
	return password
}

func (r *rig) role(name string) caller {
	if r.secrets == "" {
		return r.as("")
	}
	return r.as(basic(name, r.password(name)))
}

// issue returns the private key of a new login, and a function that revokes it.
func (r *rig) issue(role ebbv1.Role, name string) (key string, revoke func()) {
	dir := login.DirOf(r.secrets, "")
	issued, err := dir.Add(&ebbv1.Caller{Role: role, Name: name}, time.Now(), func(file []byte) error {
		key = string(regexp.MustCompile(`(?m)^SU\w+`).Find(file))
		return nil
	})
	testenv.Check(r, err)
	return key, func() { testenv.Check(r, dir.Revoke(issued.ID)) }
}

func (c caller) with(name, value string) caller {
	c.header = c.header.Clone()
	c.header.Set(name, value)
	return c
}

func (c caller) open(method, path, body string) *http.Response {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), testenv.Timeout)
	c.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	testenv.Check(c, err)
	request.Header, request.Host = c.header, cmp.Or(c.header.Get("Host"), request.Host)
	response, err := http.DefaultClient.Do(request)
	testenv.Check(c, err)
	return response
}

type reply struct {
	t *testing.T
	*http.Response
	body string
}

func (c caller) get(path string) reply {
	c.Helper()
	return c.send(http.MethodGet, path, "")
}

func (c caller) post(path, body string) reply {
	c.Helper()
	return c.send(http.MethodPost, path, body)
}

func (c caller) send(method, path, body string) reply {
	c.Helper()
	response := c.open(method, path, body)
	data, err := io.ReadAll(response.Body)
	testenv.Check(c, cmp.Or(err, response.Body.Close()))
	if _, pattern := c.routes.Handler(response.Request); pattern != "" {
		c.validate(strings.TrimPrefix(pattern, method+" /ebb"), response, data)
	}
	return reply{c.T, response, string(data)}
}

func (r *rig) validate(path string, response *http.Response, data []byte) {
	r.Helper()
	route := &routers.Route{Spec: r.document, Operation: r.document.Paths.Value(path).GetOperation(response.Request.Method)}
	err := openapi3filter.ValidateResponse(r.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: response.Request, Route: route},
		Status:                 response.StatusCode, Header: response.Header, Body: io.NopCloser(bytes.NewReader(data)),
	})
	if err != nil {
		r.Errorf("the reply of %s does not fit the document: %v", path, err)
	}
}

// is checks the status, and that the body has all of the texts.
func (r reply) is(status int, texts ...string) reply {
	r.t.Helper()
	if r.StatusCode != status {
		r.t.Errorf("%s %s: got %d, want %d: %s", r.Request.Method, r.Request.URL, r.StatusCode, status, r.body)
	}
	for _, text := range texts {
		if !strings.Contains(r.body, text) {
			r.t.Errorf("%s %s: the reply lacks %s: %s", r.Request.Method, r.Request.URL, text, r.body)
		}
	}
	return r
}

// field returns the first string in the body that has this name.
func (r reply) field(name string) string {
	r.t.Helper()
	match := regexp.MustCompile(`"` + name + `":"([^"]*)"`).FindStringSubmatch(r.body)
	if match == nil {
		r.t.Fatalf("the reply has no %s: %s", name, r.body)
	}
	return match[1]
}

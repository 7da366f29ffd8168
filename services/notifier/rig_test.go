package notifier_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/notifier"
)

// rig is a NATS server with ebb's streams, in whose log the test stores events itself.
type rig struct {
	*testing.T
	server *natsd.Server
	js     jetstream.JetStream
	stored uint64
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{T: t}
	var err error
	r.server, err = natsd.Start(natsd.Config{Dir: t.TempDir()}, zerolog.Nop())
	r.must(err)
	t.Cleanup(r.server.Stop)
	r.js, err = streams.Open(t.Context(), r.connect(), 0)
	r.must(err)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) connect() *nats.Conn {
	nc, err := nats.Connect("", r.server.InProcess())
	r.must(err)
	r.Cleanup(nc.Close)
	return nc
}

// await waits until got returns a text that contains want, or an empty text if want is empty.
func (r *rig) await(want string, got func() string) {
	r.Helper()
	for start, tick := time.Now(), time.Tick(10*time.Millisecond); ; <-tick {
		if text := got(); strings.Contains(text, want) && (want != "" || text == "") {
			return
		} else if time.Since(start) > 30*time.Second {
			r.Fatalf("got %q, want %q", text, want)
		}
	}
}

// emit stores an ending for each node, and waits until EBB_EVENTS has them.
func (r *rig) emit(subject string, nodes ...string) {
	r.Helper()
	for _, node := range nodes {
		data, err := proto.Marshal(&ebbv1.DrainEnded{Node: &ebbv1.NodeRef{Name: node}, EndedAt: timestamppb.Now()})
		r.must(err)
		r.stored++
		_, err = r.js.Publish(r.Context(), wire.EventSubject(subject, r.stored), data)
		r.must(err)
	}
	r.await("true", func() string {
		info, err := streams.Info(r.Context(), r.js, wire.Events)
		r.must(err)
		return fmt.Sprint(info.State.LastSeq == r.stored)
	})
}

// note returns what ebb status would show.
func (r *rig) note() string {
	return streams.UnreadyReason(r.Context(), r.js.Conn(), streams.TargetsNote)
}

// process is a running notifier.
type process struct {
	*rig
	nc       *nats.Conn
	path     string
	reloads  chan os.Signal
	ready    chan struct{}
	registry *prometheus.Registry
	stop     func()
}

func (r *rig) start(policy string, args ...any) *process {
	r.Helper()
	p := &process{
		rig: r, nc: r.connect(), path: filepath.Join(r.TempDir(), "policy.yaml"),
		reloads: make(chan os.Signal), ready: make(chan struct{}, 100), registry: prometheus.NewRegistry(),
	}
	r.must(os.WriteFile(p.path, fmt.Appendf(nil, policy, args...), 0o600))
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() {
		err := notifier.Run(ctx, notifier.Config{NATS: p.nc, PolicyFile: p.path, Reload: p.reloads, Metrics: p.registry, Ready: func(err error) {
			if err == nil {
				p.ready <- struct{}{}
			}
		}})
		if err != nil {
			r.Error(err)
			close(p.ready)
		}
	})
	p.stop = func() { cancel(); running.Wait() }
	r.Cleanup(p.stop)
	<-p.ready
	return p
}

func (p *process) reload(policy string, args ...any) {
	p.must(os.WriteFile(p.path, fmt.Appendf(nil, policy, args...), 0o600))
	p.reloads <- syscall.SIGHUP
	<-p.ready
}

// metrics returns each sample as its name, the values of its labels and its own value.
func (p *process) metrics() (text string) {
	families, err := p.registry.Gather()
	p.must(err)
	for _, family := range families {
		for _, m := range family.Metric {
			text += family.GetName()
			for _, label := range m.Label {
				text += " " + label.GetValue()
			}
			text += fmt.Sprintln("", m.GetGauge().GetValue()+m.GetCounter().GetValue())
		}
	}
	return text
}

// target is a server that takes notices.
type target struct {
	url string
	// refusal, unless 0, is the status of every reply. Otherwise only the notices of the node "poison" are refused.
	refusal atomic.Int32

	mu sync.Mutex
	// taken has the node of each notice that was accepted, and ids the ids that came with each node.
	taken []string
	ids   map[string][]string
}

func (r *rig) newTarget(refusal int32) *target {
	t := &target{ids: map[string][]string{}}
	t.refusal.Store(refusal)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var event struct{ ID, Subject string }
		if err := json.NewDecoder(request.Body).Decode(&event); err != nil || event.ID != request.Header.Get("Webhook-Id") {
			r.Errorf("a notice has the id %q, and its header another: %v", event.ID, err)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.ids[event.Subject] = append(t.ids[event.Subject], event.ID)
		if refusal := int(t.refusal.Load()); refusal != 0 {
			http.Error(w, "cannot POST "+request.URL.Path, refusal)
		} else if event.Subject == "poison" {
			http.Error(w, "too long", http.StatusRequestEntityTooLarge)
		} else {
			t.taken = append(t.taken, event.Subject)
		}
	}))
	r.Cleanup(server.Close)
	t.url = server.URL + "/SECRET"
	return t
}

func (t *target) nodes() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return fmt.Sprint(t.taken)
}

func (t *target) idsOf(node string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.ids[node])
}

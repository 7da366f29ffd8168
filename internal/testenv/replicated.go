package testenv

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/internal/store/streams"
	"github.com/ebb/ebb/internal/wire"
)

// Replicas is how many NATS servers a Replicated has, and each keeps every stream.
const Replicas = 3

// Replicated is an installation with three NATS servers and two of each service, all of them processes.
type Replicated struct {
	*Ebb
	// Members has the processes of "nats" and of each service.
	Members map[string][]*Member

	servers []string
	// routes has the proxy by which each NATS server connects to each other one.
	routes map[[2]string]*Proxy
	// clients has the test's own connections.
	clients []*nats.Conn
	js      jetstream.JetStream
}

// Member is a process that can be started again.
type Member struct {
	*Service
	Name string
	// Link is the proxy between a service and NATS.
	Link  *Proxy
	start func() *Service
}

// NewReplicated starts an installation for a cluster, and returns once every process is ready.
func NewReplicated(tb testing.TB, c Cluster) *Replicated {
	tb.Helper()
	r := &Replicated{Ebb: NewEbb(tb), Members: map[string][]*Member{}, routes: map[[2]string]*Proxy{}}
	r.Env = []string{"EBB_SECRETS=" + Secrets, fmt.Sprint("EBB_REPLICAS=", Replicas)}
	var peers []string
	for range Replicas {
		// The servers tell each other where their peers' connections come from, which is 127.0.0.1.
		// They listen for peers on another loopback address, so that they cannot use that to get around the proxies.
		r.servers, peers = append(r.servers, loopback(FreePort(tb))), append(peers, fmt.Sprint("127.0.0.2:", FreePort(tb)))
	}
	for i, listen := range r.servers {
		name, routes := serverName(i), slices.Clone(peers)
		for j, peer := range peers {
			if j != i {
				route := NewProxy(tb, peer)
				r.routes[[2]string{name, serverName(j)}], routes[j] = route, route.Addresses[0]
			}
		}
		r.add("nats", nil, func() *Service {
			return r.Serve(nil, "nats", "--name", name, "--data", name, "--listen", listen, "--peer-listen", peers[i], "--peers", strings.Join(routes, ","))
		})
	}
	// The services need the passwords that the servers make.
	for _, server := range r.Members["nats"] {
		server.Ready()
	}
	for _, service := range slices.Repeat([]string{"bridge", "coordinator", "nodewatcher", "jobwatcher", "deadline"}, 2) {
		link := NewProxy(tb, r.servers...)
		e := r.With("NATS_URL=" + strings.Join(link.Addresses, ","))
		r.add(service, link, func() *Service {
			if service == "bridge" {
				return c.StartBridge(e)
			}
			return e.Serve(nil, service)
		})
	}
	var err error
	r.js, err = jetstream.New(r.Connect(natsd.OwnUser))
	Check(tb, err)
	r.AwaitHealthy()
	return r
}

func serverName(index int) string { return fmt.Sprint("nats-", index+1) }

// Routes returns the proxies between one NATS server and the others. Its clients do not go through these.
func (r *Replicated) Routes(server *Member) (routes []*Proxy) {
	for ends, route := range r.routes {
		if slices.Contains(ends[:], server.Name) {
			routes = append(routes, route)
		}
	}
	return routes
}

func (r *Replicated) add(service string, link *Proxy, start func() *Service) {
	m := &Member{Name: fmt.Sprint(service, "-", len(r.Members[service])+1), Link: link, start: start}
	r.Members[service] = append(r.Members[service], m)
	m.Start()
}

// Start starts or restarts the member. Its log is kept among the test's artifacts.
func (m *Member) Start() {
	if m.Service != nil {
		m.HideOutput()
	}
	s := m.start()
	m.Service = s
	path := filepath.Join(s.tb.ArtifactDir(), fmt.Sprint(m.Name, ".", s.PID(), ".log"))
	s.tb.Cleanup(func() { Check(s.tb, os.WriteFile(path, []byte(s.Stderr()), 0o600)) })
}

// HoldsLease reports whether the member is the holder that a lease names.
func (m *Member) HoldsLease(holder string) bool {
	return strings.Contains(holder, fmt.Sprint("/", m.PID(), "/"))
}

// Connect connects a user to whichever server answers, with the same options as ebb's own connections.
func (r *Replicated) Connect(user string) *nats.Conn {
	r.tb.Helper()
	servers := strings.Join(r.servers, ",")
	nc, err := nats.Connect(servers, append(streams.Persistent(servers), r.As(user))...)
	Check(r.tb, err)
	r.tb.Cleanup(nc.Close)
	r.clients = append(r.clients, nc)
	return nc
}

// MoveClients moves the test's own connections away from a server. ebb's processes are left to notice for themselves.
func (r *Replicated) MoveClients(server *Member) {
	r.tb.Helper()
	for _, nc := range r.clients {
		Await(r.tb, "a connection to another server", func() bool {
			name := nc.ConnectedServerName()
			if name == server.Name {
				Check(r.tb, nc.ForceReconnect())
			}
			return name != "" && name != server.Name
		})
	}
}

// replication is nil unless the stream has a leader, and every server has caught up with it.
func (r *Replicated) replication(stream wire.Stream) *jetstream.ClusterInfo {
	ctx, cancel := context.WithTimeout(r.tb.Context(), time.Second)
	defer cancel()
	info, err := streams.Info(ctx, r.js, stream)
	if err != nil || info.Cluster == nil || info.Cluster.Leader == "" || len(info.Cluster.Replicas) != Replicas-1 ||
		slices.ContainsFunc(info.Cluster.Replicas, func(peer *jetstream.PeerInfo) bool { return !peer.Current }) {
		return nil
	}
	return info.Cluster
}

// StreamLeader waits until every server has the stream, and returns the one that leads it.
func (r *Replicated) StreamLeader(stream wire.Stream) *Member {
	r.tb.Helper()
	var info *jetstream.ClusterInfo
	Await(r.tb, "every server to have "+string(stream), func() bool {
		info = r.replication(stream)
		return info != nil
	})
	servers := r.Members["nats"]
	return servers[slices.IndexFunc(servers, func(m *Member) bool { return m.Name == info.Leader })]
}

// AwaitHealthy waits until every stream is on every server, and every process is ready.
func (r *Replicated) AwaitHealthy() {
	r.tb.Helper()
	for _, stream := range []wire.Stream{wire.Requests, wire.Allocs, wire.Nodes, wire.Mirror, wire.Log, wire.Events} {
		r.StreamLeader(stream)
	}
	for _, members := range r.Members {
		for _, m := range members {
			m.Ready()
		}
	}
}

package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"k8s.io/apimachinery/pkg/util/version"
)

// Nomad is a real Nomad cluster on loopback: one server, and a raw_exec client for each of Nodes.
type Nomad struct {
	tb  testing.TB
	dir string
	// API has a management token.
	API *api.Client
	// Env has the variables with which ebb connects to the cluster. If ACLs are on, its token has the documented policy.
	Env []string
	// Agents controls the processes of the server and the clients.
	Agents *NomadAgents

	rootToken string
	nodeIDs   map[string]string
	history   *History
}

// NomadOptions configures a Nomad cluster.
type NomadOptions struct {
	ACLs, TLS bool
	// Nodes is the number of nodes, which are named from n1 on. The default is len(Nodes).
	Nodes int
	// Timed keeps one event stream open, so that the history gets each event once and without delay. The history then misses namespaces that are
	// created later.
	Timed bool
	// Config has more HCL for "server" or for the agents of some of Nodes, which overrides the usual.
	Config map[string]string
}

// NewNomad starts a cluster, and returns once every client is ready.
func NewNomad(tb testing.TB, options NomadOptions) *Nomad {
	tb.Helper()
	n, names := startNomadServer(tb, options), nodeNames(options.Nodes)
	for _, name := range names {
		n.Agents.configure(name, FreePort(tb), fmt.Sprintf(clientConfig, n.Agents.rpc)+aclConfig(options.ACLs))
		writeFile(tb, filepath.Join(n.dir, name, "more.hcl"), options.Config[name])
		n.Agents.Start(name)
	}
	for _, name := range names {
		n.Agents.processes[name].Await("a ready node", func() bool { return n.ready(name) })
	}
	n.record(options.Timed)
	return n
}

func aclConfig(enabled bool) string { return fmt.Sprintf("acl { enabled = %t }\n", enabled) }

// startNomadServer returns a cluster that has no clients yet.
func startNomadServer(tb testing.TB, options NomadOptions) *Nomad {
	tb.Helper()
	n := &Nomad{tb: tb, dir: shortDir(tb), nodeIDs: map[string]string{}, history: newHistory(tb)}
	n.Agents = &NomadAgents{tb: tb, dir: n.dir, rpc: FreePort(tb), processes: map[string]*Process{}}
	tb.Cleanup(func() { cleanUpNomad(tb, n.dir) })
	port, server := FreePort(tb), serverConfig
	config := &api.Config{Address: "http://" + loopback(port), TLSConfig: &api.TLSConfig{}}
	if options.TLS {
		server += tlsConfig
		n.useTLS(config)
	}
	n.Env = append(n.Env, "NOMAD_ADDR="+config.Address)
	var err error
	n.API, err = api.NewClient(config)
	Check(tb, err)

	n.Agents.configure("server", port, server+aclConfig(options.ACLs))
	writeFile(tb, filepath.Join(n.dir, "server", "more.hcl"), options.Config["server"])
	n.startServer()
	if options.ACLs {
		root, _, err := n.API.ACLTokens().Bootstrap(nil)
		Check(tb, err)
		n.rootToken = root.SecretID
		n.API.SetSecretID(n.rootToken)
		n.Env = append(n.Env, "NOMAD_TOKEN="+n.Token("ebb", n.Policy()))
	}
	return n
}

func (n *Nomad) useTLS(config *api.Config) {
	for _, args := range []string{"tls ca create", "tls cert create -server", "tls cert create -cli"} {
		Start(n.tb, n.dir, nil, "nomad", strings.Fields(args)...).Exits(0)
	}
	config.Address = strings.Replace(config.Address, "http", "https", 1)
	config.TLSConfig = &api.TLSConfig{
		CACert: n.dir + "/nomad-agent-ca.pem", ClientCert: n.dir + "/global-cli-nomad.pem", ClientKey: n.dir + "/global-cli-nomad-key.pem",
	}
	tls := config.TLSConfig
	n.Env = append(n.Env, "NOMAD_CACERT="+tls.CACert, "NOMAD_CLIENT_CERT="+tls.ClientCert, "NOMAD_CLIENT_KEY="+tls.ClientKey)
}

func (n *Nomad) startServer() {
	n.Agents.Start("server")
	n.Agents.processes["server"].Await("a leader", func() bool {
		leader, _ := n.API.Status().Leader()
		return leader != ""
	})
}

func (n *Nomad) ready(name string) bool {
	nodes, _, _ := n.API.Nodes().List(nil)
	for _, node := range nodes {
		if driver := node.Drivers["raw_exec"]; node.Name == name && node.Status == api.NodeStatusReady && driver != nil && driver.Healthy {
			n.nodeIDs[name] = node.ID
			return true
		}
	}
	return false
}

// OlderThan reports whether the server is older than a version.
func (n *Nomad) OlderThan(text string) bool {
	n.tb.Helper()
	servers, err := n.API.Agent().Members()
	Check(n.tb, err)
	return version.MustParseGeneric(servers.Members[0].Tags["build"]).LessThan(version.MustParseGeneric(text))
}

// Policy is the rules of the documented policy for this version.
func (n *Nomad) Policy() string {
	n.tb.Helper()
	file := "ebb-policy.hcl"
	if n.OlderThan("1.11.2") {
		file = "ebb-policy-before-1.11.2.hcl"
	}
	rules, err := os.ReadFile(Source("deploy/nomad/" + file))
	Check(n.tb, err)
	return string(rules)
}

// Token is the secret of a new token with a policy of these rules. A policy of the same name is replaced.
func (n *Nomad) Token(policy, rules string) string {
	n.tb.Helper()
	_, err := n.API.ACLPolicies().Upsert(&api.ACLPolicy{Name: policy, Rules: rules}, nil)
	Check(n.tb, err)
	token, _, err := n.API.ACLTokens().Create(&api.ACLToken{Name: policy, Type: "client", Policies: []string{policy}}, nil)
	Check(n.tb, err)
	return token.SecretID
}

// Command starts the nomad command with a management token. It does not support TLS.
func (n *Nomad) Command(args ...string) *Process {
	n.tb.Helper()
	return Start(n.tb, n.dir, []string{"NOMAD_ADDR=" + n.API.Address(), "NOMAD_TOKEN=" + n.rootToken}, "nomad", args...)
}

// NodeID is the id of one of Nodes.
func (n *Nomad) NodeID(name string) string { return n.nodeIDs[name] }

// Node reads one of Nodes.
func (n *Nomad) Node(name string) *api.Node {
	n.tb.Helper()
	node, _, err := n.API.Nodes().Info(n.nodeIDs[name], nil)
	Check(n.tb, err)
	return node
}

// SetMeta sets a key of a node's meta, and returns once the server has it.
func (n *Nomad) SetMeta(node, key, value string) {
	n.tb.Helper()
	_, err := n.API.Nodes().Meta().Apply(&api.NodeMetaApplyRequest{NodeID: n.nodeIDs[node], Meta: map[string]*string{key: &value}}, nil)
	Check(n.tb, err)
	Await(n.tb, "the new meta of "+node, func() bool { return n.Node(node).Meta[key] == value })
}

// StartBridge implements Cluster.
func (n *Nomad) StartBridge(e *Ebb) *Service { return e.Serve(n.Env, "bridge", "--cluster", "nomad") }

// Cordon implements Cluster.
func (n *Nomad) Cordon(node string, cordoned bool) {
	n.tb.Helper()
	_, err := n.API.Nodes().ToggleEligibility(n.nodeIDs[node], !cordoned, nil)
	Check(n.tb, err)
}

// SetSick implements Cluster.
func (n *Nomad) SetSick(node string, sick bool) {
	n.tb.Helper()
	n.SetMeta(node, "ebb.condition.Sick", status(sick))
}

// Reboot implements Cluster. Nomad cannot tell a restart of the agent from one of the machine.
func (n *Nomad) Reboot(node string) { n.Agents.Restart(node) }

// AgentAddress is the address of a node's own agent.
func (n *Nomad) AgentAddress(node string) string { return "http://" + n.Node(node).HTTPAddr }

// Outage implements Cluster.
func (n *Nomad) Outage(during func()) {
	n.tb.Helper()
	n.Agents.Kill("server")
	during()
	n.startServer()
}

// Inspect implements Cluster.
func (n *Nomad) Inspect(node string) (cordoned bool, workloads []string) {
	n.tb.Helper()
	allocs, _, err := n.API.Nodes().Allocations(n.nodeIDs[node], nil)
	Check(n.tb, err)
	for _, a := range allocs {
		if nomadState(a) != Exited {
			workloads = append(workloads, a.JobID)
		}
	}
	return n.Node(node).SchedulingEligibility != api.NodeSchedulingEligible, sorted(workloads)
}

// History implements Cluster.
func (n *Nomad) History() *History { return n.history }

package testenv

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
)

// NomadAgents manages the agent processes of a Nomad cluster, by name: "server", or one of Nodes.
type NomadAgents struct {
	tb        testing.TB
	dir       string
	rpc       int
	processes map[string]*Process
}

// Left to its defaults, an agent calls cloud metadata addresses, Consul, Docker and an update service.
const (
	agentConfig = `
name                 = %[1]q
data_dir             = "%[2]s/%[1]s/data"
bind_addr            = "127.0.0.1"
disable_update_check = true
ports { http = %[3]d, rpc = %[4]d, serf = %[5]d }
advertise { http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }
consul {
  address          = "unix://%[2]s/none.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`
	serverConfig = `
server {
  enabled           = true
  bootstrap_expect  = 1
  event_buffer_size = 10000
}
`
	clientConfig = `
plugin "raw_exec" { config { enabled = true } }
client {
  enabled                  = true
  servers                  = ["127.0.0.1:%d"]
  network_interface        = "lo"
  preferred_address_family = "ipv4"
  cpu_total_compute        = 4000
  memory_total_mb          = 4096
  gc_disk_usage_threshold  = 99
  # The default range overlaps with the ports that FreePort gives to other tests.
  min_dynamic_port         = 18000
  max_dynamic_port         = 19999
  options {
    "driver.allowlist"     = "raw_exec"
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
  }
}
`
	tlsConfig = `
tls {
  http                = true
  verify_https_client = true
  ca_file             = "../nomad-agent-ca.pem"
  cert_file           = "../global-server-nomad.pem"
  key_file            = "../global-server-nomad-key.pem"
}
`
)

func (a *NomadAgents) configure(name string, port int, role string) {
	writeFile(a.tb, filepath.Join(a.dir, name, "agent.hcl"), fmt.Sprintf(agentConfig, name, a.dir, port, a.rpc, FreePort(a.tb))+role)
}

// Start starts an agent that is not running.
func (a *NomadAgents) Start(name string) {
	// The Docker plugin dials its socket even when it is not allowed.
	env := []string{"DOCKER_HOST=unix://" + a.dir + "/none.sock"}
	a.processes[name] = Start(a.tb, filepath.Join(a.dir, name), env, "nomad", "agent", "-config", ".")
}

// Kill ends an agent with SIGKILL.
func (a *NomadAgents) Kill(name string) { a.processes[name].Kill() }

// Restart restarts a node's agent.
func (a *NomadAgents) Restart(node string) {
	a.Kill(node)
	a.Start(node)
}

// Freeze suspends a node's agent while during runs. during must return within 10s, or Nomad may mark the node as down.
func (a *NomadAgents) Freeze(name string, during func()) {
	a.processes[name].Signal(syscall.SIGSTOP)
	defer a.processes[name].Signal(syscall.SIGCONT)
	during()
}

// AllocDir is the directory of an alloc on its node.
func (a *NomadAgents) AllocDir(alloc *api.AllocationListStub) string {
	return filepath.Join(a.dir, alloc.NodeName, "data", "alloc", alloc.ID)
}

//go:build realcluster && realkubelet

package testenv

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	withoutKubernetes = "systemd.mask=kubelet.service systemd.mask=kube-proxy.service systemd.mask=containerd.service"
	// guestAgentConfig has an agent listen on an address of the bridge. The server also listens on loopback, for the test.
	guestAgentConfig = `
bind_addr = "0.0.0.0"
advertise { http = %[1]q, rpc = %[1]q, serf = %[1]q }
`
	// Under emulation, it takes too long to link all of /usr into the default chroot, and to start the sandbox for each template.
	guestClientConfig = `
client {
  network_interface = "eth0"
  memory_total_mb   = 900
  options { "driver.allowlist" = "raw_exec,exec" }
  chroot_env { "/usr/local/bin" = "/usr/local/bin" }
  template { disable_file_sandbox = true }
}
`
	// As in the unit of Nomad's packages, tasks outlive the agent.
	nomadUnit = `[Unit]
After=testenv-network.service
[Service]
Environment=DOCKER_HOST=unix:///none.sock
ExecStart=/usr/local/sbin/nomad agent -config /etc/nomad.d
KillMode=process
KillSignal=SIGINT
[Install]
WantedBy=multi-user.target
`
	installNomad = `cd ` + SharedMount + ` && install nomad /usr/local/sbin && install ebb web /usr/local/bin && cp -r "$(uname -n)" /etc/nomad.d &&
cp nomad.service /etc/systemd/system && systemctl enable --now nomad`
)

// NewGuestNomad starts a Nomad cluster with ACLs, whose three clients are guests. They have the programs ebb and web in /usr/local/bin.
// Agents controls only the server. A process can have one cluster of guests at a time.
func NewGuestNomad(tb testing.TB) (*Nomad, []*Guest) {
	tb.Helper()
	createBridge(tb, len(Nodes))
	n := startNomadServer(tb, NomadOptions{ACLs: true, Config: map[string]string{"server": fmt.Sprintf(guestAgentConfig, bridgeAddress)}})
	guests, mount := startGuests(tb, n.dir, Nodes, withoutKubernetes), filepath.Join(n.dir, mountDir)
	nomad, err := exec.LookPath("nomad")
	Check(tb, err)
	Start(tb, mount, nil, "cp", nomad, filepath.Join(EbbImage(tb).root, "ebb"), filepath.Join(programImage(tb, webImage).root, webImage), ".").Exits(0)
	writeFile(tb, filepath.Join(mount, "nomad.service"), nomadUnit)
	var installs []*Process
	for _, g := range guests {
		client := strings.Replace(fmt.Sprintf(clientConfig, n.Agents.rpc), "127.0.0.1", bridgeAddress, 1)
		writeFile(tb, filepath.Join(mount, g.Name, "agent.hcl"), fmt.Sprintf(agentConfig, g.Name, "/var/lib", 4646, 4647, 4648)+client+aclConfig(true))
		writeFile(tb, filepath.Join(mount, g.Name, "more.hcl"), fmt.Sprintf(guestAgentConfig, g.Address)+guestClientConfig)
		g.AwaitBoot("")
		installs = append(installs, g.Start(installNomad))
	}
	for i, g := range guests {
		g.Await("Nomad to be installed", installs[i].Exited)
		installs[i].Exits(0).HideOutput()
		g.Await("a ready node", func() bool { return n.ready(g.Name) })
	}
	n.record(true)
	return n, guests
}

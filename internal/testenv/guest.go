//go:build realcluster && realkubelet

package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// guestImageVariable names the directory that e2e/guest/build has filled.
const guestImageVariable = "TESTENV_GUEST_IMAGE"

// SharedMount is where every guest mounts the same directory of the host.
const SharedMount = "/mnt/testenv"

// The flags on the second line make emulation faster. With fixed addresses, QEMU translates a program's code once, and not for each process.
const kernelFlags = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 " +
	"norandmaps nokaslr mitigations=off init_on_alloc=0 cryptomgr.notests apparmor=0 audit=0"

// Guest is a QEMU virtual machine that runs systemd, containerd, the kubelet and kube-proxy.
// Its disk is writable, and lasts until the test ends.
type Guest struct {
	tb   testing.TB
	dir  string
	qemu *Process
	// Name is the guest's host name, and the name of its node.
	Name string
	// Address is the guest's IP address, which the test can reach.
	Address string
}

// startGuests boots a guest for each name, with more flags for its kernel. It does not wait for them.
func startGuests(tb testing.TB, dir string, names []string, moreFlags string) (guests []*Guest) {
	tb.Helper()
	Start(tb, dir, nil, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", sshKey).Exits(0).HideOutput()
	copyToMount(tb, dir, sshKey+".pub")
	for i, name := range names {
		writeFile(tb, filepath.Join(dir, mountDir, name+"-network"), guestRoutes(i+1, len(names)))
		writeFile(tb, filepath.Join(dir, mountDir, name+"-cni.json"), cniConfig(i+1))
		guests = append(guests, startGuest(tb, dir, name, i+1, moreFlags))
	}
	return guests
}

func copyToMount(tb testing.TB, dir, name string) {
	content, err := os.ReadFile(filepath.Join(dir, name))
	Check(tb, err)
	writeFile(tb, filepath.Join(dir, mountDir, name), string(content))
}

// startGuest boots a guest from a copy-on-write disk in dir. The guest mounts dir/mount at SharedMount, and accepts the SSH key in dir.
func startGuest(tb testing.TB, dir, name string, number int, moreFlags string) *Guest {
	tb.Helper()
	image := os.Getenv(guestImageVariable)
	if image == "" {
		tb.Fatalf("%s is not set: run e2e/real-kubelet", guestImageVariable)
	}
	g := &Guest{tb: tb, dir: dir, Name: name, Address: guestAddress(number)}
	disk := name + ".qcow2"
	Start(tb, dir, nil, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", filepath.Join(image, "disk"), disk).Exits(0).HideOutput()
	g.qemu = Start(tb, dir, nil, "nice", "qemu-system-x86_64", "-name", name,
		"-nodefaults", "-display", "none", "-serial", "stdio", "-accel", "tcg", "-smp", "1", "-m", "1G",
		"-kernel", filepath.Join(image, "kernel"), "-initrd", filepath.Join(image, "initrd"),
		"-append", kernelFlags+" systemd.hostname="+name+" "+moreFlags,
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file="+disk,
		"-device", "virtio-rng-pci",
		"-virtfs", "local,mount_tag=testenv,security_model=none,path="+mountDir,
		"-netdev", "tap,id=testenv,script=no,downscript=no,ifname="+tapName(number),
		"-device", fmt.Sprintf("virtio-net-pci,netdev=testenv,romfile=,mac=52:54:00:00:00:%02x", number))
	return g
}

// SSH returns the arguments of ssh that log in to any guest, up to the address.
func (g *Guest) SSH() []string {
	return []string{
		"-F", "none", "-i", filepath.Join(g.dir, sshKey), "-o", "BatchMode=yes", "-o", "LogLevel=error",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
		// An emulated guest on a busy machine can take over a minute to answer.
		"-o", "ConnectTimeout=100", "-o", "ServerAliveInterval=30", "-l", "root",
	}
}

// SharedPath is where the test finds a file that the guests have under SharedMount.
func (g *Guest) SharedPath(name string) string { return filepath.Join(g.dir, mountDir, name) }

// Start starts a shell command in the guest, as root.
func (g *Guest) Start(command string) *Process {
	g.tb.Helper()
	return Start(g.tb, g.dir, nil, "ssh", append(g.SSH(), g.Address, command)...)
}

// Run runs a shell command in the guest, which must succeed, and returns its output without the last newline.
func (g *Guest) Run(command string) string {
	g.tb.Helper()
	return strings.TrimSuffix(g.Start(command).Exits(0).HideOutput().Stdout(), "\n")
}

const printBootID = "cat /proc/sys/kernel/random/boot_id"

// BootID is the id of the guest's current boot.
func (g *Guest) BootID() string {
	g.tb.Helper()
	return g.Run(printBootID)
}

// Reboots counts the times that the guest's kernel has said on the console that it restarts the machine.
func (g *Guest) Reboots() int { return strings.Count(g.qemu.Stdout(), "reboot: Restarting system") }

// Reboot has systemd reboot the guest, and returns once the next boot has started its services.
// The node may not be Ready yet.
func (g *Guest) Reboot() {
	g.tb.Helper()
	before := g.BootID()
	// The shutdown may close the connection before the command returns, so its exit status says nothing.
	Await(g.tb, "systemctl reboot to return", g.Start("systemctl reboot").Exited)
	g.AwaitBoot(before)
}

// AwaitBoot waits until a boot other than the one with this id has started its services.
func (g *Guest) AwaitBoot(previous string) {
	g.tb.Helper()
	g.Await("a new boot", func() bool {
		id := g.tryBootID()
		return id != "" && id != previous
	})
	startup := g.Start("systemctl is-system-running --wait || { systemctl --failed; exit 1; }")
	g.Await("its services", startup.Exited)
	startup.Exits(0).HideOutput()
}

// bootTimeout replaces Timeout during a boot, which takes minutes under emulation on a busy machine.
const bootTimeout = 10 * time.Minute

// Await is like the package's Await, with time enough for a boot.
func (g *Guest) Await(what string, done func() bool) {
	g.tb.Helper()
	tick, limit := time.NewTicker(time.Second), time.After(bootTimeout)
	defer tick.Stop()
	for !done() {
		select {
		case <-tick.C:
		case <-g.qemu.exited:
			g.tb.Fatalf("%s: QEMU exited before %s", g.Name, what)
		case <-limit:
			g.tb.Fatalf("%s: gave up waiting for %s", g.Name, what)
		}
	}
}

// tryBootID is empty if the guest does not answer.
func (g *Guest) tryBootID() string {
	ssh := g.Start(printBootID).HideOutput()
	Await(g.tb, "ssh to return", ssh.Exited)
	return strings.TrimSpace(ssh.Stdout())
}

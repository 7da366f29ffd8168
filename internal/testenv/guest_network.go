//go:build realcluster && realkubelet

package testenv

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
)

// The guests and the control plane share a bridge. Guest i has the address 198.18.0.i, and its pods have 198.18.i.0/24.
const (
	bridgeName    = "testenv"
	bridgeAddress = "198.18.0.254"
)

// HostAddress is the address at which guests reach a server of the test.
const HostAddress = bridgeAddress

func guestAddress(number int) string { return fmt.Sprint("198.18.0.", number) }

func podSubnet(number int) string { return fmt.Sprintf("198.18.%d.0/24", number) }

func tapName(number int) string { return fmt.Sprint("tap", number) }

// createBridge makes the bridge, with a tap device for each guest. It changes only a network namespace
// that has nothing but loopback, so the guests can reach nothing but the test.
func createBridge(tb testing.TB, guests int) {
	tb.Helper()
	interfaces, err := net.Interfaces()
	Check(tb, err)
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			tb.Fatalf("the interface %s is up: guests need an empty network namespace, which e2e/real-kubelet makes, and one test at a time", i.Name)
		}
	}
	// Without an address of its own, a bridge would change its MAC address as ports are added.
	commands := []string{
		"link set lo up",
		"link add " + bridgeName + " address 52:54:00:00:00:fe up type bridge",
		"address add " + bridgeAddress + "/24 dev " + bridgeName,
	}
	devices := []string{bridgeName}
	for number := 1; number <= guests; number++ {
		tap := tapName(number)
		commands, devices = append(commands, "tuntap add "+tap+" mode tap", "link set "+tap+" master "+bridgeName+" up"), append(devices, tap)
		// The API server needs a route by which to answer pods.
		commands = append(commands, "route add "+podSubnet(number)+" via "+guestAddress(number))
	}
	for _, command := range commands {
		Start(tb, "", nil, "ip", strings.Fields(command)...).Exits(0).HideOutput()
	}
	tb.Cleanup(func() {
		for _, device := range devices {
			// The test's own context has ended by now.
			Check(tb, exec.CommandContext(context.Background(), "ip", "link", "delete", device).Run())
		}
	})
}

// guestRoutes returns the input for ip -batch that sets up the network of one guest.
func guestRoutes(number, guests int) string {
	var b strings.Builder
	fmt.Fprintf(&b, "link set eth0 up\naddress add %s/24 dev eth0\nroute add default via %s\n", guestAddress(number), bridgeAddress)
	for other := 1; other <= guests; other++ {
		if other != number {
			fmt.Fprintf(&b, "route add %s via %s\n", podSubnet(other), guestAddress(other))
		}
	}
	return b.String()
}

// cniConfig gives a guest's pods addresses from its subnet. A reboot clears /run, and so frees them.
func cniConfig(number int) string {
	return fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "testenv", "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
 "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": %q}}]}`, podSubnet(number))
}

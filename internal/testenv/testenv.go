// Package testenv starts what the end-to-end tests run against: ebb's own processes, and real
// clusters on loopback. Whatever it starts ends with the test, and whatever it cannot do fails the test.
package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// Timeout bounds every wait. It is there to end a test that hangs, not to measure speed.
const Timeout = 2 * time.Minute

const pollInterval = 20 * time.Millisecond

// Await polls done until it returns true, and fails the test after Timeout.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	tick, limit := time.NewTicker(pollInterval), time.After(Timeout)
	defer tick.Stop()
	for !done() {
		select {
		case <-tick.C:
		case <-limit:
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Check fails the test on an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Ports are taken from below the kernel's ephemeral range, so that no outgoing connection takes a port before its server listens.
var nextPort = func() *atomic.Int32 {
	var port atomic.Int32
	port.Store(20000 + 500*rand.Int32N(20))
	return &port
}()

// FreePort is a loopback port that nothing listens on, and that no other test of this process gets.
func FreePort(tb testing.TB) int {
	tb.Helper()
	for {
		port := int(nextPort.Add(1))
		if listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", loopback(port)); err == nil {
			Check(tb, listener.Close())
			return port
		}
	}
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// Source returns the absolute path of a file in this repository, for a test in or below e2e.
func Source(path string) string {
	dir, _ := os.Getwd()
	root := dir[:strings.LastIndex(dir+"/", "/e2e/")]
	return filepath.Join(root, path)
}

func writeFile(tb testing.TB, path, content string) {
	tb.Helper()
	Check(tb, os.MkdirAll(filepath.Dir(path), 0o700))
	Check(tb, os.WriteFile(path, []byte(content), 0o600))
}

// shortDir is like TempDir, but its path is short enough to hold a Unix socket.
func shortDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "ebb-e2e-") //nolint:usetesting // Its path has the test's name.
	Check(tb, err)
	tb.Cleanup(func() { Check(tb, os.RemoveAll(dir)) })
	return dir
}

//go:build packaging

package testenv

import (
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

// Docker is a private engine in a network namespace with no outside connectivity. It needs root.
type Docker struct {
	tb     testing.TB
	dir    string
	engine *Process
}

// WithDocker calls use with an engine that has no images.
func WithDocker(tb testing.TB, use func(*Docker)) {
	tb.Helper()
	d := &Docker{tb: tb, dir: shortDir(tb)}
	d.engine = Start(tb, d.dir, nil, "unshare", "--net", "sh", "-c",
		`ip link set lo up && exec dockerd --data-root "$0/data" --exec-root "$0/exec" --pidfile "$0/pid" -H "unix://$0/sock"`, d.dir)
	d.engine.Says("API listen on")
	defer d.stop()
	use(d)
}

// Run starts a program against the engine, in its namespace, where the published ports are.
func (d *Docker) Run(env []string, program string, args ...string) *Process {
	d.tb.Helper()
	env = append([]string{"DOCKER_HOST=unix://" + d.dir + "/sock", "HOME=" + d.dir}, env...)
	return Start(d.tb, d.dir, env, "nsenter", append([]string{"--net", "--target", strconv.Itoa(d.engine.PID()), program}, args...)...)
}

// stop removes the containers and shuts the engine down. Killing the engine would leave its mounts behind.
func (d *Docker) stop() {
	d.tb.Helper()
	d.Run(nil, "sh", "-c", "docker ps -aq | xargs -r docker rm -f").Exits(0).HideOutput()
	d.engine.Signal(syscall.SIGTERM).Exits(0)
	// The engine leaves its namespace mounted.
	_ = syscall.Unmount(filepath.Join(d.dir, "exec", "netns", "default"), 0)
}

package testenv

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// cleanUpNomad removes what outlives Nomad's agents: the executors and tasks, which are the processes whose working directory is under dir,
// and their mounts and cgroups. It needs Linux.
func cleanUpNomad(tb testing.TB, dir string) {
	Await(tb, "Nomad's tasks to end", func() bool {
		links, _ := filepath.Glob("/proc/[0-9]*/cwd")
		none := true
		for _, link := range links {
			if cwd, _ := os.Readlink(link); strings.HasPrefix(cwd, dir+"/") {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
				if process, err := os.FindProcess(pid); err == nil {
					_ = process.Kill()
				}
				none = false
			}
		}
		return none
	})
	glob := func(patterns ...string) (paths []string) {
		for _, pattern := range patterns {
			matches, _ := filepath.Glob(pattern)
			paths = append(paths, matches...)
		}
		return paths
	}
	for _, alloc := range glob(dir + "/*/data/alloc/*") {
		// Only a client that runs as root has mounted these.
		if mounts := glob(alloc+"/*/secrets", alloc+"/*/private"); len(mounts) > 0 {
			_ = exec.CommandContext(context.Background(), "umount", mounts...).Run()
		}
		name := filepath.Base(alloc) + ".*"
		for _, cgroup := range glob("/sys/fs/cgroup/*/nomad/"+name, "/sys/fs/cgroup/*/nomad/*/"+name, "/sys/fs/cgroup/nomad.slice/*/"+name) {
			_ = os.Remove(cgroup)
		}
	}
}

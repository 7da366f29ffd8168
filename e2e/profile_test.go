package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

var (
	profileDir  = flag.String("profiles", "", "where the Scale benchmarks write profiles of each process, for each drain that they time")
	profileTime = flag.Duration("profile-time", 5*time.Second, "how long each of those profiles of the CPU runs")
)

// profile starts to profile every process, if -profiles is set. It returns what waits for the files.
func (g *largeStack) profile() (wait func()) {
	var running sync.WaitGroup
	for name, service := range g.services {
		if *profileDir == "" {
			break
		}
		running.Go(func() {
			for _, kind := range []string{fmt.Sprint("profile?seconds=", int(profileTime.Seconds())), "heap"} {
				_, body := service.Get("/debug/pprof/" + kind)
				file, _, _ := strings.Cut(kind, "?")
				if err := os.WriteFile(filepath.Join(*profileDir, name+"."+file), []byte(body), 0o600); err != nil {
					g.Error(err)
				}
			}
		})
	}
	return running.Wait
}

// cpuSeconds is how much CPU time all processes have used so far.
func (g *largeStack) cpuSeconds() (total float64) {
	for name := range g.services {
		total += g.monitor.metric(name, "process_cpu_seconds_total")
	}
	return total
}

//go:build realcluster && realkubelet

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testenv"
)

// shopJob has a port of its own on a node, so its two copies leave one node free.
const shopJob = `job "shop" {
  group "shop" {
    count          = 2
    shutdown_delay = "10s"
    update { min_healthy_time = "1s" }
    migrate { min_healthy_time = "1s" }
    network {
      port "http" { static = 8080 }
    }
    service {
      provider = "nomad"
      port     = "http"
      check {
        type     = "tcp"
        interval = "2s"
        timeout  = "2s"
      }
    }
    task "web" {
      driver = "raw_exec"
      config { command = "/usr/local/bin/web" }
      resources { memory = 32 }
    }
  }
}`

// healthyShops returns the URLs of the copies that Nomad reports as healthy and not stopping.
func healthyShops(history *testenv.History, guests []*testenv.Guest) (urls []string) {
	latest := map[string]testenv.Change{}
	for _, c := range history.Changes() {
		latest[c.Alloc] = c
	}
	for _, c := range latest {
		if c.Workload == "shop" && c.State == testenv.Healthy {
			urls = append(urls, fmt.Sprintf("http://%s:%d", guests[slices.Index(testenv.Nodes, c.Node)].Address, testenv.WebPort))
		}
	}
	return urls
}

func TestNomadOnGuests(t *testing.T) {
	nomad, guests := testenv.NewGuestNomad(t)
	j, history, jobFile := nomadJobs{t, nomad, "/usr/local/bin/ebb"}, nomad.History(), filepath.Join(t.TempDir(), "shop.hcl")
	defer j.showOnFailure()
	write(t, jobFile, []byte(shopJob))
	j.Command("job", "run", "-detach", jobFile).Exits(0).HideOutput()
	j.run("exec", "--period=5s")
	awaitJobs := func() {
		guests[0].Await("healthy jobs", func() bool { return history.Healthy("shop") == 2 && history.Healthy("ebb") == 1 })
	}
	awaitJobs()
	traffic := testenv.StartBalancedTraffic(t, func() []string { return healthyShops(history, guests) })

	judge := newRebootJudge(t, nomad, guests, "ebb-agent")
	for _, g := range guests {
		g.Run(touchSentinel)
	}
	judge.awaitReboot()
	judge.awaitReboot()
	j.Command("alloc", "signal", "-s", "KILL", j.server().ID).Exits(0)
	judge.awaitReboot()
	judge.wantEachOnce()
	awaitJobs()
	wantNoFailures(t, traffic)
	equal(t, "whether ebb has stopped its own alloc", len(history.Stops("ebb")) > 0, true)
	// Only an ebb that has kept its state through its moves knows of all the reboots.
	report := j.ebb("report", "ebb-agent")
	t.Log(report)
	equal(t, "whether the report has all three nodes", strings.Contains(report, "3 of 3"), true)
}

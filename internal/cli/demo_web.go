package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	"github.com/ebb/ebb/internal/page"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/bridge"
)

// patchTime is how long a drained node of the demo stays out of service.
const patchTime = 4 * time.Second

// sizeForWeb makes the fleet large and slow enough to watch, unless flags have sized it.
func sizeForWeb(flags *pflag.FlagSet, sim *bridge.SimulatorConfig) {
	if !flags.Changed("sim-nodes") {
		sim.Nodes = 18
	}
	if !flags.Changed("sim-start-delay") {
		sim.StartDelay = 4 * time.Second
	}
}

// keepRolling serves the page, and patches the fleet again and again until ctx ends.
func (c *client) keepRolling(ctx context.Context, address string) error {
	hosts := pageHosts(address, nil)
	if len(hosts) == 0 {
		return exitf(exitUsage, "--http %q is not a loopback HOST:PORT, such as 127.0.0.1:8080", address)
	}
	url, err := c.stack.serveHTTP(ctx, address, page.Handler(hosts, c.stack.askOverview))
	if err != nil {
		return err
	}
	if err := c.stack.connectPage(ctx); err != nil {
		return err
	}
	if err := c.runLocally(ctx, allServices...); err != nil {
		return err
	}
	c.result("A simulated fleet is being patched, zone by zone. Watch it at %s, and end it with Ctrl-C.", url)
	for round := 0; ; {
		status, err := c.status(ctx, &ebbv1.StatusQuery{})
		if err != nil {
			return err
		}
		requests, busy := patched(status.Drains)
		if !busy {
			round++
			requests = append(requests, &ebbv1.DrainRequest{
				Id: fmt.Sprint("patch-", round), Selector: "pool=default", Concurrency: 3, OneAtATimeBy: "zone",
				HoldUntil: ebbv1.HoldUntil_HOLD_UNTIL_RESTORED, Message: "kernel patch", RequestedBy: "ebb demo",
			})
		}
		for _, r := range requests {
			if _, err := c.bus.Publish(ctx, r); err != nil {
				return err
			}
		}
		if !pause(ctx, patchTime/4) {
			return gaveUp(ctx, "")
		}
	}
}

// patched restores the nodes that have been out for long enough, and reports whether the round goes on.
func patched(drains []*ebbv1.DrainStatus) (restores []proto.Message, busy bool) {
	for _, d := range drains {
		busy = busy || d.Ending == nil || d.Cordoned
		if d.Ending != nil && d.Cordoned && time.Since(d.Ending.EndedAt.AsTime()) >= patchTime {
			restores = append(restores, &ebbv1.RestoreRequest{Id: "restore-" + d.DrainId, Nodes: []string{d.Node.Id}})
		}
	}
	return restores, busy
}

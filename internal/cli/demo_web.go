package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ebb/ebb/internal/driver"
	"github.com/ebb/ebb/internal/driver/sim"
	"github.com/ebb/ebb/internal/retry"
	"github.com/ebb/ebb/internal/weblogin"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// patchForever serves the page, and patches the fleet again and again until ctx ends.
func (c *connection) patchForever(ctx context.Context, address string, stepTime time.Duration) error {
	hosts := pageHosts(address, nil)
	if len(hosts) == 0 {
		return exitf(exitUsage, "--http %q is not a loopback HOST:PORT, such as 127.0.0.1:8080", address)
	}
	logins := weblogin.NewPool(c.local.stack.log)
	url, err := c.local.stack.serveHTTP(ctx, address, pageAndAPI(hosts, logins, true))
	if err != nil {
		return err
	}
	if err := c.local.stack.acceptLogins(ctx, logins); err != nil {
		return err
	}
	if err := c.local.start(ctx, allServices...); err != nil {
		return err
	}
	c.result("A simulated fleet is being patched, zone by zone. Watch it at %s, and end it with Ctrl-C.", url)
	fleet, _ := driver.Link(c.local.stack.cluster).Driver().(*sim.Fleet)
	if _, err := c.awaitDemoNode(ctx, "node-1"); err != nil {
		return err
	}
	addDatabase(fleet, stepTime)
	for round := 1; ; round++ {
		if err := c.drainDatabase(ctx, fmt.Sprint("disk-", round)); err != nil {
			return err
		}
		job := c.demoRoll(fmt.Sprint("patch-", round), stepTime)
		job.request.All, job.request.Drain.Selector = false, "pool"
		err := c.roll(ctx, ctx, job)
		// A viewer may cancel the roll, which then ends with an exit code and no message.
		if exit, ended := errors.AsType[*exitError](err); err != nil && (!ended || exit.message != "" || ctx.Err() != nil) {
			return err
		}
	}
}

// databaseNode is outside the demo's rolls. It runs a job whose budget allows no move, so that the page has a blocked drain to explain.
const databaseNode = "db-1"

func addDatabase(fleet *sim.Fleet, startDelay time.Duration) {
	fleet.AddNodes(databaseNode)
	fleet.Label(databaseNode, "zone", "a")
	fleet.Run(sim.Job{Name: "ledger", StartDelay: startDelay}, databaseNode)
	fleet.Edit("ledger", func(job *sim.Job) { job.MaxParallel = 0 })
}

// drainDatabase requests the drain that is blocked, unless it is still under way.
func (c *connection) drainDatabase(ctx context.Context, id string) error {
	status, err := c.awaitDemoNode(ctx, databaseNode)
	if err == nil && len(status.Drains) == 0 {
		_, err = c.ebb.Drain(ctx, &ebbv1.DrainRequest{Id: id, Nodes: []string{databaseNode}, NoDeadline: true, Message: "replace a disk", RequestedBy: "ebb demo"})
	}
	return err
}

// awaitDemoNode waits until the mirror has a node, and returns the status of its open drain.
func (c *connection) awaitDemoNode(ctx context.Context, name string) (*ebbv1.StatusReply, error) {
	for {
		status, err := c.ebb.Status(ctx, &ebbv1.StatusQuery{Node: name, OpenOnly: true})
		if err == nil || !retry.Sleep(ctx, pollInterval) {
			return status, err
		}
	}
}
